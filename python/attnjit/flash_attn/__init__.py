"""Stands in for FlashAttention-2's `flash_attn`, and also takes later versions' keywords.

`attnjit.flash_attn.cute` has FlashAttention-4's own form of the calls.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from attnjit._stand_in import InputError, number_of, require_tensors
from attnjit.flash_attn import _call, cute
from attnjit.flash_attn._custom import (
    BlockSparseTensorsTorch,
    compute_block_sparsity,
    fast_sampling,
)
from attnjit.flash_attn._kvcache import flash_attn_with_kvcache

if TYPE_CHECKING:
    from torch import Tensor
    from typing_extensions import Unpack

__all__ = [
    "BlockSparseTensorsTorch",
    "compute_block_sparsity",
    "cute",
    "fast_sampling",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    given: dict[str, Any],
    dropout_p: float,
    alibi_slopes: Tensor | None,
    return_attn_probs: bool,
    return_softmax_lse: bool = False,
) -> Any:
    dropout_p = number_of("dropout_p", dropout_p)
    if return_attn_probs and dropout_p:
        raise NotImplementedError(
            "return_attn_probs is not supported with dropout; attnjit.dropout_mask shows its mask"
        )
    wants_lse = return_attn_probs or return_softmax_lse
    out, lse = _call.attend(
        q, k, v, given, wants_lse, version=2, dropout=dropout_p, alibi_slopes=alibi_slopes
    )
    if return_attn_probs:
        return out, lse, None
    return (out, lse) if return_softmax_lse else out


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: _call.Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    **extras: Unpack[_call.Extras],
) -> Any:
    """Attention on [batch, length, heads, size], with masks aligned bottom-right.

    Returns:
        The output; with `return_attn_probs`, that, the LSE and None.
    """
    _call.require_keywords(extras, _call.EXTRAS)
    given: dict[str, Any] = {"softmax_scale": softmax_scale, "causal": causal, **extras}
    given.update({"window_size": window_size, "softcap": softcap})
    return _attend(q, k, v, given, dropout_p, alibi_slopes, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: _call.Length = None,
    max_seqlen_k: _call.Length = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: _call.Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    *,
    return_softmax_lse: bool = False,
    **extras: Unpack[_call.VarlenExtras],
) -> Any:
    """Likewise on packed [total, heads, size]. With `block_table`, k and v are pools of pages.

    Returns:
        As `flash_attn_func`; with `return_softmax_lse`, the output and the LSE.
    """
    _call.require_keywords(extras, _call.VARLEN_EXTRAS)
    given: dict[str, Any] = {"softmax_scale": softmax_scale, "causal": causal, **extras}
    given.update({"window_size": window_size, "softcap": softcap, "cu_seqlens_q": cu_seqlens_q})
    if block_table is None:
        given["cu_seqlens_k"] = cu_seqlens_k
    else:
        given["page_table"] = block_table
        if given.get("seqused_k") is None:
            if cu_seqlens_k is None:
                raise InputError("expected seqused_k or cu_seqlens_k with a block_table")
            given["seqused_k"] = cu_seqlens_k.diff()
    return _attend(q, k, v, given, dropout_p, alibi_slopes, return_attn_probs, return_softmax_lse)


def _unstack(name: str, stacked: Tensor, outer_axes: tuple[str, ...]) -> tuple[Tensor, ...]:
    """Views of the tensors in `qkv` or `kv`, one for each letter of that name."""
    require_tensors(**{name: stacked})
    axis = len(outer_axes)
    if stacked.dim() != axis + 3 or stacked.shape[axis] != len(name):
        raise InputError(
            f"{name}: expected the shape [{', '.join(outer_axes)}, {len(name)}, heads, size], "
            f"found {list(stacked.shape)}"
        )
    return stacked.unbind(axis)


def flash_attn_qkvpacked_func(qkv: Tensor, *arguments: Any, **keywords: Any) -> Any:
    """`flash_attn_func` on a [batch, length, 3, heads, size] tensor."""
    q, k, v = _unstack("qkv", qkv, ("batch", "length"))
    return flash_attn_func(q, k, v, *arguments, **keywords)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *arguments: Any, **keywords: Any) -> Any:
    """`flash_attn_func` with k and v in a [batch, length, 2, heads, size] tensor."""
    k, v = _unstack("kv", kv, ("batch", "length"))
    return flash_attn_func(q, k, v, *arguments, **keywords)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: _call.Length = None,
    *arguments: Any,
    **keywords: Any,
) -> Any:
    """`flash_attn_varlen_func` on a [total, 3, heads, size] tensor, with one set of offsets."""
    q, k, v = _unstack("qkv", qkv, ("total",))
    return flash_attn_varlen_func(
        q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *arguments, **keywords
    )


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *arguments: Any, **keywords: Any) -> Any:
    """`flash_attn_varlen_func` with k and v in a [total, 2, heads, size] tensor."""
    k, v = _unstack("kv", kv, ("total",))
    return flash_attn_varlen_func(q, k, v, *arguments, **keywords)
