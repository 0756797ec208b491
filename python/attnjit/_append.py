"""Appends new keys and values to a KV cache."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from attnjit import _core
from attnjit._arguments import as_tensor
from attnjit._library import refuse_meta, refuse_tangents_of
from attnjit._packing import PACKED, pack, unpack
from attnjit._tensors import (
    capsules,
    check_written,
    empty_like,
    needs_dispatcher,
    refuse_transforms,
    stream_of,
)

_INDICES = ("slots", "page_table", "kv_lengths", "q_starts", "positions")


def _run(arguments: dict[str, Any]) -> None:
    _core.append_kv(capsules(arguments), stream_of(arguments["k_cache"]))


def _unpack_all(written: list[Tensor], names: str, *packed: Any) -> dict[str, Any]:
    return unpack(*packed) | dict(zip(names.split(), written, strict=True))


@torch.library.custom_op(
    "attnjit::append_kv",
    mutates_args=("written",),
    schema=f"(Tensor(a!)[] written, str names, {PACKED}) -> ()",
)
def append_operator(*operands: Any) -> None:
    _run(_unpack_all(*operands))


@append_operator.register_fake
def _(*operands: Any) -> None:
    refuse_meta(_unpack_all(*operands), "k_cache")


refuse_tangents_of(append_operator)


def _names_written(arguments: dict[str, Any]) -> list[str]:
    names = [name for name in ("k_cache", "v_cache", "q_out") if name in arguments]
    tokens = arguments["k_cache"].shape[:-1]
    scales = [name for name in ("k_scale", "v_scale") if name in arguments]
    return names + [name for name in scales if arguments[name].shape == tokens]


def append_kv(
    k: Tensor,
    v: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor | None,
    *,
    slots: Tensor | Sequence[int] | Sequence[Sequence[int]] | None = None,
    page_table: Tensor | Sequence[Sequence[int]] | None = None,
    kv_lengths: Tensor | Sequence[int] | None = None,
    q_starts: Tensor | Sequence[int] | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    rotary_interleaved: bool = False,
    positions: Tensor | Sequence[int] | Sequence[Sequence[int]] | None = None,
    q: Tensor | None = None,
    q_out: Tensor | None = None,
) -> Tensor | None:
    """Writes new keys and values to a KV cache, in one kernel on the current stream.

    A token whose slot, offsets, length or page is out of range is not written. There is no
    gradient, and autocast casts nothing.

    Args:
        k: [batch, new tokens, key heads, head size], in float16, bfloat16 or float32.
        v: [batch, new tokens, key heads, value size]; None for latent attention.
        k_cache: [sequences, keys, key heads, head size], or a pool of pages. It has k's type, or
            float8_e4m3fn, float8_e5m2 or int8, to which k / k_scale is rounded and saturated.
        v_cache: Likewise.
        slots: [batch, new tokens] in int32 or int64, or [new tokens] for a batch of one: where each
            goes, as page * page size + row. Without slots, kv_lengths are needed.
        page_table: As `attention` takes it.
        kv_lengths: The lengths after appending. A sequence's new tokens are its last ones.
        q_starts: Where the new tokens of packed sequences start; the batch size is then one.
        k_scale: In float32. With k_cache's shape without its last axis, it is written: each row's
            largest magnitude over the type's. Otherwise it broadcasts to [sequences, key heads].
        v_scale: Likewise.
        rotary_cos: [positions, pairs], in k's type or float32. The first 2 * pairs columns of k and
            q are rotated. They become NaN at a position that the table lacks.
        rotary_sin: Likewise.
        rotary_interleaved: Pairs neighbouring columns, instead of the two halves.
        positions: Like slots. By default, a token's position is its place in its sequence.
        q: [batch, queries, heads, head size]. Query i is rotated as new token i is.
        q_out: Where the rotated queries go, which must not overlap q. By default a new tensor.

    Returns:
        The rotated queries, if q is given.
    """
    given = {
        "k": k,
        "v": v,
        "k_cache": k_cache,
        "v_cache": v_cache,
        "slots": slots,
        "page_table": page_table,
        "kv_lengths": kv_lengths,
        "q_starts": q_starts,
        "k_scale": k_scale,
        "v_scale": v_scale,
        "rotary_cos": rotary_cos,
        "rotary_sin": rotary_sin,
        "positions": positions,
        "q": q,
        "q_out": q_out,
    }
    arguments: dict[str, Any] = {}
    for name, x in given.items():
        if isinstance(x, Tensor):
            arguments[name] = x
        elif x is not None and name in _INDICES:
            arguments[name] = as_tensor(name, x, torch.int32).to(k.device)
        elif x is not None or name in ("k", "k_cache"):
            raise TypeError(f"{name}: expected a PyTorch tensor, found {type(x).__name__}")
    if q is not None and q_out is None:
        q_out = arguments["q_out"] = empty_like(q)
    arguments["rotary_interleaved"] = rotary_interleaved
    refuse_transforms("append_kv", arguments.values())
    names = _names_written(arguments)
    check_written("append_kv", arguments, names)
    if needs_dispatcher(k_cache, arguments.values()):
        written = [arguments.pop(name) for name in names]
        append_operator(written, " ".join(names), *pack(arguments))
    else:
        _run(arguments)
        increment_version([arguments[name] for name in names])
    return q_out
