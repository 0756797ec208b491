"""Stands in for FlashAttention-4's `flash_attn.cute`.

Its releases order the arguments after q, k and v differently, so here those are keywords only.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from attnjit.flash_attn import _call
from attnjit.flash_attn._custom import (
    BlockSparseTensorsTorch,
    compute_block_sparsity,
    fast_sampling,
)

if TYPE_CHECKING:
    from torch import Tensor
    from typing_extensions import Unpack

__all__ = [
    "BlockSparseTensorsTorch",
    "compute_block_sparsity",
    "fast_sampling",
    "flash_attn_func",
    "flash_attn_varlen_func",
]


def flash_attn_func(
    q: Tensor, k: Tensor, v: Tensor, *, return_lse: bool = False, **keywords: Unpack[_call.Keywords]
) -> tuple[Tensor, Tensor | None]:
    """The output and the LSE, of [batch, length, heads, size] tensors.

    A negative bound in `window_size` moves the window: (5, -2) shows the keys from five to two
    before a query's own. Without `return_lse`, the LSE is None unless q, k or v requires a
    gradient.
    """
    _call.require_keywords(keywords, _call.KEYWORDS)
    return flash_attn_varlen_func(q, k, v, return_lse=return_lse, **keywords)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_lse: bool = False,
    **keywords: Unpack[_call.VarlenKeywords],
) -> tuple[Tensor, Tensor | None]:
    """Likewise. Tensors that have offsets are [total, heads, size], and that LSE [heads, total]."""
    _call.require_keywords(keywords, _call.VARLEN_KEYWORDS)
    wants_lse = return_lse or any(getattr(x, "requires_grad", False) for x in (q, k, v))
    return _call.attend(q, k, v, dict(keywords), wants_lse, version=4)
