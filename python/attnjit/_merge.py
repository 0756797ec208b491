"""Merges partial results by their LSE."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit import _core
from attnjit._tensors import capsule, empty_like, refuse_double_backward, refuse_tracing, stream_of


class _Merge(torch.autograd.Function):
    """Takes all the outputs, and then all the LSEs."""

    @staticmethod
    def forward(context: Any, dtype: torch.dtype | None, *parts: Tensor) -> tuple[Tensor, Tensor]:
        count = len(parts) // 2
        out, lse = empty_like(parts[0], dtype), empty_like(parts[count])
        given = [capsule("a part", x) for x in parts]
        pairs = list(zip(given[:count], given[count:], strict=True))
        _core.merge(pairs, capsule("out", out), capsule("lse", lse), stream_of(out))
        context.save_for_backward(*parts)
        return out, lse

    @staticmethod
    def backward(context: Any, grad_out: Tensor, grad_lse: Tensor) -> tuple[Tensor | None, ...]:
        refuse_double_backward()
        parts = context.saved_tensors
        count = len(parts) // 2
        lses = torch.stack(parts[count:])
        empty = lses == -torch.inf
        shares = lses.softmax(0).masked_fill(empty, 0)
        grad_out = grad_out.float()
        products = torch.stack([(grad_out * out).sum(-1).movedim(1, -1) for out in parts[:count]])
        products = products.reshape(lses.shape).masked_fill(empty, 0)
        grad_lses = shares * (products - (shares * products).sum(0) + grad_lse)
        grad_lses = grad_lses.masked_fill(empty, 0)
        row_shares = (x.movedim(-1, 1).reshape(*grad_out.shape[:-1], 1) for x in shares)
        grad_outs = (torch.where(x == 0, 0, x * grad_out).to(parts[0].dtype) for x in row_shares)
        return None, *grad_outs, *grad_lses


def merge(
    outs: Tensor | Sequence[Tensor],
    lses: Tensor | Sequence[Tensor],
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Combines attention over parts of the keys into attention over all of them. Differentiable.

    Args:
        outs: Up to 32 outputs for the same queries, as a list or stacked; float16, bfloat16 or
            float32.
        lses: Their LSEs.
        dtype: The output's type; by default the parts'.

    Returns:
        The output and its LSE.
    """
    refuse_tracing()
    if len(outs) != len(lses) or len(outs) == 0:
        raise ValueError(
            f"expected as many outs as lses, and some; found {len(outs)} and {len(lses)}"
        )
    parts = (*outs, *lses)
    if not all(isinstance(x, Tensor) for x in parts):
        raise TypeError("expected outs and lses to hold PyTorch tensors")
    return _Merge.apply(dtype, *parts)  # type: ignore[no-any-return,no-untyped-call]
