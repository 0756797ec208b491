"""Stands in for the operator behind the fast path of MultiheadAttention and TransformerEncoder."""

from array import array
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import linear

from attnjit._stand_in import InputError, attend_for_library
from attnjit._tensors import uploaded

_KEY_PADDING = 1  # PyTorch's mask_type for [batch, keys]


def _shown(mask: Tensor) -> Tensor:
    """This operator hides a key wherever its mask is not zero. Expanded axes are read once."""
    return mask[tuple(slice(None if stride else 1) for stride in mask.stride())] == 0


def _rows(x: Tensor, width: int) -> Tensor:
    """The tokens of a strided nested tensor, as a batch of one."""
    return x.contiguous().values()[: x.numel()].view(1, -1, width)


def _starts(x: Tensor) -> Tensor:
    """On x's device, so that `attend` neither checks them nor uploads them twice."""
    starts = accumulate((length for length, _ in x._nested_tensor_size().tolist()), initial=0)
    return uploaded(torch.frombuffer(array("i", starts), dtype=torch.int32), x.device)


def native_multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, None]:
    """Self-attention with its projections, on [batch, length, width] or a nested tensor."""
    if need_weights:
        raise InputError("need_weights=True asks for the matrix of weights")
    if not (query is key is value and query.dim() == 3):
        raise InputError("expected self-attention on a batch")
    options, x = {}, query
    if query.is_nested:
        x = _rows(query, embed_dim)
        options["q_starts"] = options["kv_starts"] = _starts(query)
    if mask is not None:
        options["key_mask" if mask_type == _KEY_PADDING else "mask"] = _shown(mask)
    q, k, v = torch.unflatten(linear(x, qkv_weight, qkv_bias), 2, (3, num_head, -1)).unbind(2)
    attended = attend_for_library(q, k, v, options)[0].flatten(2)
    if not query.is_nested:
        return linear(attended, proj_weight, proj_bias), None
    # Nesting a finished result would take the host far longer, to check its layout.
    out = torch.empty_like(query, memory_format=torch.contiguous_format)
    torch.addmm(proj_bias, attended[0], proj_weight.t(), out=_rows(out, embed_dim)[0])
    return out, None
