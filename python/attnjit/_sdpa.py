"""Stands in for torch.nn.functional.scaled_dot_product_attention."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled
from torch.autograd import forward_ad

from attnjit import _core
from attnjit._eight_bit import switch
from attnjit._jagged import attend_jagged
from attnjit._stand_in import (
    InputError,
    attend_for_library,
    common_rank,
    fold_batch,
    number_of,
    outer_shape,
    require_broadcast,
    require_tensors,
    with_axes,
)
from attnjit._tensors import FLOATS, capsule, is_transformed, needs_dispatcher, stream_of


def _head_count(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool) -> int:
    counts = q.shape[-3], k.shape[-3], v.shape[-3]
    heads = counts[0] if enable_gqa else max(counts)
    for count in counts:
        if count != heads and count != 1 and not (enable_gqa and count and heads % count == 0):
            wanted = "divide the query's" if enable_gqa else "broadcast, or enable_gqa=True"
            raise InputError(f"expected head counts that {wanted}, found {list(counts)}")
    return heads


def _broadcast(
    query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool
) -> tuple[Tensor, Tensor, Tensor, tuple[int, ...]]:
    """[batch, heads, length, size] tensors, and the result's axes before its last two."""
    rank = common_rank(query, key, value)
    q, k, v = (with_axes(x, max(rank, 4)) for x in (query, key, value))
    outer, heads = outer_shape((q, k, v), 3), _head_count(q, k, v, enable_gqa)
    if k.shape[-3] != v.shape[-3]:
        k, v = (x.repeat_interleave(heads // x.shape[-3], -3) for x in (k, v))
    q = q.expand(*outer, heads, -1, -1).flatten(0, -4)
    k, v = (x.expand(*outer, -1, -1, -1).flatten(0, -4) for x in (k, v))
    return q, k, v, (*outer, heads)


def _mask_options(mask: Tensor, scores: Sequence[int], is_causal: bool) -> dict[str, Any]:
    if type(mask).__name__ == "CausalBias":  # whose elements mean nothing
        given: Any = mask
        if is_causal or (given.seq_len_q, given.seq_len_kv) != tuple(scores[-2:]):
            raise InputError(
                f"attn_mask: expected a CausalBias of the lengths {list(scores[-2:])}, "
                "without is_causal"
            )
        return {"causal": "top-left" if given.variant.name == "UPPER_LEFT" else "bottom-right"}
    require_tensors(attn_mask=mask)
    require_broadcast("attn_mask", mask, scores)
    mask = fold_batch(mask, scores[:-3], 3)
    if mask.dtype != torch.bool:
        return {"bias": mask}
    return {"key_mask": mask[:, 0, 0]} if mask.shape[1] == mask.shape[2] == 1 else {"mask": mask}


def _needs_only_a_launch(q: Tensor, k: Tensor, v: Tensor) -> bool:
    """Whether nothing has to trace, differentiate or cast this call."""
    return (
        type(q) is type(k) is type(v) is Tensor
        and not (
            (q.requires_grad or k.requires_grad or v.requires_grad) and torch.is_grad_enabled()
        )
        and not needs_dispatcher(q, ())
        and not (is_transformed() or forward_ad._current_level >= 0)
        and not (_is_any_autocast_enabled() or switch.is_on)
        and not (q.is_nested or k.is_nested or v.is_nested)
        and q.dtype in FLOATS
    )


def _launch(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
    """Skips the layers of `attend`, which cost the host more than the launch does."""
    out = torch.empty_like(q)
    options["q"] = capsule("q", q)
    options["k"] = capsule("k", k)
    options["v"] = capsule("v", v)
    options["out"] = capsule("out", out)
    options["heads_first"] = True
    try:
        _core.forward(options, q, stream_of(q))
    except ValueError as error:
        raise InputError(str(error)) from None
    return out


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """PyTorch's function of this name: attention on [..., heads, length, size]."""
    options: dict[str, Any] = {}  # without defaults, which every later step would have to read
    if scale is not None:
        options["scale"] = number_of("scale", scale)
    if type(dropout_p) is not float or dropout_p != 0:
        options["dropout"] = dropout_p = number_of("dropout_p", dropout_p)
    if is_causal:
        options["causal"] = "top-left"
    is_direct = attn_mask is None and dropout_p == 0 and _needs_only_a_launch(query, key, value)
    if not is_direct:
        if getattr(query, "is_nested", False):
            if attn_mask is not None:
                raise InputError("attn_mask: expected none with nested tensors")
            return attend_jagged(query, key, value, options, enable_gqa)
        require_tensors(query=query, key=key, value=value)
    q, k, v = query, key, value
    shape, key_shape, value_shape = q.shape, k.shape, v.shape
    # The usual call has nothing to broadcast, which would take as long as its launch.
    is_usual = (
        len(shape) == len(key_shape) == len(value_shape) == 4
        and shape[0] == key_shape[0] == value_shape[0]
        and (enable_gqa or shape[1] == key_shape[1])
        and key_shape[1] == value_shape[1]
    )
    if is_usual and is_direct and shape[3] == value_shape[3]:
        return _launch(q, k, v, options)
    if is_usual:
        leading: tuple[int, ...] = shape[0], shape[1]
    else:
        q, k, v, leading = _broadcast(q, k, v, enable_gqa)

    if attn_mask is not None:
        options.update(_mask_options(attn_mask, (*leading, shape[-2], key_shape[-2]), is_causal))
    out, _ = attend_for_library(q, k, v, options, mirrors=True, heads_first=True)
    if is_usual:
        return out
    return out.reshape((*leading, *out.shape[2:])[-common_rank(query, key, value) :])
