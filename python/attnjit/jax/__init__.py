"""Attention on JAX's arrays, with jit, grad, vmap and shard_map. It does not load PyTorch."""

import math
import operator
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from attnjit.jax._ffi import Call
from attnjit.jax._rules import Arrays, attend

__all__ = ["dot_product_attention", "triangle_attention"]

_MASKED_SCORE = -1e9
_ROUNDING_PRECISIONS = (None, "default", "high", "bfloat16", "tensorfloat32")

Window = int | tuple[int, int]


def _with_axes(name: str, given: ArrayLike, count: int) -> Array:
    """Puts axes of size one in front."""
    x = jnp.asarray(given)
    if x.ndim > count:
        raise ValueError(f"{name}: expected {count} axes or fewer, found the shape {x.shape}")
    return x[(None,) * (count - x.ndim)]


def _lengths(name: str, given: ArrayLike, batch: int) -> Array:
    x = jnp.asarray(given)
    if x.shape != (batch,) or x.dtype != jnp.int32:
        raise ValueError(f"{name}: expected int32[{batch}], found {x.dtype}{list(x.shape)}")
    return x


def _band(is_causal: bool, window: Window | None, queries: int, keys: int) -> dict[str, Any]:
    """JAX counts a window from the top left corner, and attnjit does so only in a causal call."""
    if window is None:
        return {"causal": "top-left"} if is_causal else {}
    left, right = map(operator.index, window if isinstance(window, tuple | list) else (window,) * 2)
    left, right = min(left, queries), min(right, 0 if is_causal else keys)
    if left + right < 0:
        raise ValueError(f"local_window_size: expected a window with a key in it, found {window}")
    return {"causal": "top-left", "diagonal": right, "window": (left + right, 0)}


def _attend(
    length_axis: int, inputs: Arrays, options: dict[str, Any], scale: Any, wants_lse: bool = False
) -> Arrays:
    dtype = inputs["q"].dtype
    if isinstance(scale, jax.core.Tracer):  # A kernel's scale is a number on the host.
        inputs["q"], scale = (inputs["q"] * scale).astype(dtype), 1
    if scale is not None:
        options["scale"] = float(scale)
        if not math.isfinite(options["scale"]):  # which JSON could not carry to C++
            raise ValueError(f"scale: expected a finite number, found {scale}")
    if "bias" in inputs and inputs["bias"].dtype != dtype:
        inputs["bias"] = inputs["bias"].astype(jnp.float32)
    if dtype == jnp.float32:
        options["tf32"] = jax.default_matmul_precision.value in _ROUNDING_PRECISIONS
    return attend(Call(length_axis, tuple(options.items())), wants_lse, inputs)  # type: ignore[no-any-return]


def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: Window | None = None,
    implementation: Literal["xla", "cudnn"] | None = None,
    return_residual: bool = False,
) -> Any:
    """`jax.nn`'s function of this name, on [batch, length, heads, size] with or without the batch.

    A query that sees no key gives zeros. `implementation` has no effect.

    Returns:
        The output. With `return_residual` also the LSE, as [batch, queries, heads] in the query's
        type, which has no gradient.

    Raises:
        ValueError: No kernel can take these inputs.
    """
    if implementation not in (None, "xla", "cudnn"):
        raise ValueError(f"implementation: expected 'xla' or 'cudnn', found {implementation!r}")
    given = {"q": query, "k": key, "v": value, "bias": bias, "mask": mask}
    inputs = {name: _with_axes(name, x, 4) for name, x in given.items() if x is not None}
    (batch, queries), keys = inputs["q"].shape[:2], inputs["k"].shape[1]
    if mask is not None and inputs["mask"].shape[1:3] == (1, 1):
        inputs["key_mask"] = inputs.pop("mask")[:, 0, 0]
    if key_value_seq_lengths is not None:
        lengths = _lengths("key_value_seq_lengths", key_value_seq_lengths, batch)
        inputs["kv_lengths"] = lengths.clip(0, keys)

    band = _band(is_causal, local_window_size, queries, keys)
    results = _attend(1, inputs, band, scale, bool(return_residual))
    out, missing_axes = results["out"], (0,) * (4 - jnp.ndim(query))
    if query_seq_lengths is not None:
        lengths = _lengths("query_seq_lengths", query_seq_lengths, batch)
        out = jnp.where((jnp.arange(queries) < lengths[:, None])[..., None, None], out, 0)
    if not return_residual:
        return out[missing_axes]
    lse = jax.lax.stop_gradient(results["lse"]).swapaxes(1, 2).astype(out.dtype)
    return out[missing_axes], lse[missing_axes]


def triangle_attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    bias: ArrayLike,
    mask: ArrayLike | None = None,
    scale: float | None = None,
) -> Array:
    """Attention within each of N rows that share a bias, on [B, N, H, S, D] with or without B.

    Args:
        bias: [B, 1, H, S, S], or any shape that broadcasts to the scores.
        mask: [B, N, 1, 1, S], read as booleans. A false key's scores are lowered by 1e9.
        scale: By default 1 / sqrt(D).

    Raises:
        ValueError: No kernel can take these inputs.
    """
    given = {"q": q, "k": k, "v": v, "bias": bias}
    inputs, options = {name: _with_axes(name, x, 5) for name, x in given.items()}, {}
    if mask is not None:
        keeps = _with_axes("mask", mask, 5)
        if keeps.shape[2:4] != (1, 1):
            raise ValueError(f"mask: expected the shape [B, N, 1, 1, S], found {list(keeps.shape)}")
        inputs["key_mask"], options["masked_score"] = keeps[:, :, 0, 0].astype(bool), _MASKED_SCORE
    return _attend(3, inputs, options, scale)["out"][(0,) * (5 - jnp.ndim(q))]
