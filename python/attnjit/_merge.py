"""Merges partial results by their LSE."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit import _core
from attnjit._library import refuse_tangents_of
from attnjit._tensors import (
    capsule,
    empty_like,
    needs_dispatcher,
    refuse_double_backward,
    refuse_transforms,
    savable,
    stream_of,
)


def _empty_results(
    outs: Sequence[Tensor], lses: Sequence[Tensor], dtype: torch.dtype | None
) -> tuple[Tensor, Tensor]:
    if len({x.device for x in (*outs, *lses)}) > 1:
        raise ValueError("expected all outs and lses on one device")
    return empty_like(outs[0], dtype), empty_like(lses[0])


def _run(
    outs: Sequence[Tensor], lses: Sequence[Tensor], dtype: torch.dtype | None
) -> tuple[Tensor, Tensor]:
    out, lse = _empty_results(outs, lses, dtype)
    pairs = [(capsule("a part", x), capsule("a part", y)) for x, y in zip(outs, lses, strict=True)]
    _core.merge(pairs, capsule("out", out), capsule("lse", lse), stream_of(out))
    return out, lse


def _save(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.save_for_backward(*map(savable, (*inputs[0], *inputs[1])))


def _gradients(context: Any, grad_out: Tensor, grad_lse: Tensor) -> tuple[Any, ...]:
    refuse_double_backward("merge")
    parts = context.saved_tensors
    outs, lses = parts[: len(parts) // 2], torch.stack(parts[len(parts) // 2 :])
    empty = lses == -torch.inf
    shares = lses.softmax(0).masked_fill(empty, 0)
    grad_out = grad_out.float()
    products = torch.stack([(grad_out * out).sum(-1).movedim(1, -1) for out in outs])
    products = products.reshape(lses.shape).masked_fill(empty, 0)
    grad_lses = shares * (products - (shares * products).sum(0) + grad_lse)
    row_shares = (x.movedim(-1, 1).reshape(*grad_out.shape[:-1], 1) for x in shares)
    grad_outs = [torch.where(x == 0, 0, x * grad_out).to(outs[0].dtype) for x in row_shares]
    return grad_outs, list(grad_lses.masked_fill(empty, 0)), None


merge_operator = torch.library.custom_op("attnjit::merge", _run, mutates_args=())
merge_operator.register_fake(_empty_results)
merge_operator.register_autograd(_gradients, setup_context=_save)
refuse_tangents_of(merge_operator)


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
    if len(outs) != len(lses) or len(outs) == 0:
        raise ValueError(
            f"expected as many outs as lses, and some; found {len(outs)} and {len(lses)}"
        )
    outs, lses = list(outs), list(lses)
    parts = outs + lses
    if not all(isinstance(x, Tensor) for x in parts):
        raise TypeError("expected outs and lses to hold PyTorch tensors")
    refuse_transforms("merge", parts)
    trains = torch.is_grad_enabled() and any(x.requires_grad for x in parts)
    if trains or needs_dispatcher(outs[0], parts):
        return merge_operator(outs, lses, dtype)  # type: ignore[no-any-return]
    return _run(outs, lses, dtype)
