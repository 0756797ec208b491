"""Stands in for torch.nn.functional.scaled_dot_product_attention."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit._stand_in import (
    InputError,
    attend_for_library,
    fold_batch,
    outer_shape,
    require_broadcast,
    require_tensors,
    with_axes,
)


def _head_count(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool) -> int:
    heads, key_heads, value_heads = counts = q.shape[-3], k.shape[-3], v.shape[-3]
    if heads == key_heads == value_heads:
        return heads
    if enable_gqa and all(count and heads % count == 0 for count in counts):
        return heads
    most = max(counts)
    if enable_gqa or any(count != 1 and count != most for count in counts):
        wanted = "that divide the query's" if enable_gqa else "that broadcast, or enable_gqa=True"
        raise InputError(f"expected head counts {wanted}, found {list(counts)}")
    return most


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
    require_tensors(query=query, key=key, value=value)
    ranks = query.dim(), key.dim(), value.dim()
    if min(ranks) < 2:
        raise InputError(f"expected query, key and value to have 2 or more axes, found {ranks}")
    rank = max(ranks)
    q, k, v = (with_axes(x, max(rank, 4)) for x in (query, key, value))
    outer, heads = outer_shape((q, k, v), 3), _head_count(q, k, v, enable_gqa)

    options: dict[str, Any] = {"scale": scale, "dropout": dropout_p}
    if is_causal:
        options["causal"] = "top-left"
    if attn_mask is not None:
        options |= _mask_options(attn_mask, (*outer, heads, q.shape[-2], k.shape[-2]), is_causal)

    if k.shape[-3] != v.shape[-3]:
        k, v = (x.repeat_interleave(heads // x.shape[-3], -3) for x in (k, v))
    if rank > 4 or not q.shape[0] == k.shape[0] == v.shape[0] or q.shape[1] != heads:
        q = q.expand(*outer, heads, -1, -1).flatten(0, -4)
        k, v = (x.expand(*outer, -1, -1, -1).flatten(0, -4) for x in (k, v))
    out, _ = attend_for_library(
        q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), options, mirrors=True
    )
    out = out.transpose(1, 2)
    return out if rank == 4 else out.reshape((*outer, *out.shape[1:])[-rank:])
