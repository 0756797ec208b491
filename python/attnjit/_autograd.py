"""Takes a call's entries through autograd: directly, which is quicker, or as an operator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit._library import attention_operator, backward, pack, unpack
from attnjit._options import place_entries
from attnjit._passes import run_forward
from attnjit._tensors import (
    any_requires_grad,
    needs_dispatcher,
    refuse_double_backward,
    refuse_transforms,
)

_DIFFERENTIABLE = ("q", "k", "v", "bias", "sinks", "tensors")


def _save(context: Any, entries: dict[str, Any]) -> None:
    """The entries hold the forward's results."""
    kept = {name: x for name, x in entries.items() if name not in ("lse", "check")}
    tensors = {name: x for name, x in kept.items() if isinstance(x, Tensor)}
    context.save_for_backward(*tensors.values())
    context.saved_names = tuple(tensors)
    context.options = {name: x for name, x in kept.items() if name not in tensors}
    context.set_materialize_grads(False)


def _gradients(
    context: Any, needed: Sequence[bool], grad_out: Tensor | None, grad_lse: Tensor | None
) -> list[Tensor | None]:
    """One for each of the context's input_names."""
    refuse_double_backward()
    entries = context.options | dict(zip(context.saved_names, context.saved_tensors, strict=True))
    names = [name for name, wanted in zip(context.input_names, needed, strict=True) if wanted]
    for name in names:
        if name.partition(".")[0] not in _DIFFERENTIABLE:
            raise NotImplementedError(f"{name} has no gradient: detach it")
    out = entries["out"]
    if entries["statistics"].dim() == 1:  # of a program that was traced without gradients
        inputs = {name: x for name, x in entries.items() if name not in ("out", "statistics")}
        entries["statistics"] = attention_operator(*pack(inputs), True)[2]
    # Autograd's zero tensors have no memory.
    if grad_lse is not None and torch._is_zerotensor(grad_lse):
        grad_lse = None
    if grad_out is None or torch._is_zerotensor(grad_out):
        grad_out = out.new_zeros(out.shape[-1]).expand_as(out)
    entries |= {"grad_out": grad_out, "grad_lse": grad_lse}
    found = dict(zip(names, backward(entries, names), strict=True))
    return [found.get(name) for name in context.input_names]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, wants_lse: bool, names: tuple[str, ...], *values: Any
    ) -> tuple[Tensor, Tensor | None]:
        entries = dict(zip(names, values, strict=True))
        run_forward(entries, wants_lse, True)
        context.input_names = names
        _save(context, entries)
        return entries["out"], entries.get("lse")

    @staticmethod
    def backward(
        context: Any, grad_out: Tensor | None, grad_lse: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        return None, None, *_gradients(context, context.needs_input_grad[2:], grad_out, grad_lse)


def _save_operator(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    entries = unpack(*inputs[:4])
    out, _, statistics = output
    ctx.input_names = [name for name, x in entries.items() if isinstance(x, Tensor)]
    ctx.mark_non_differentiable(statistics)
    _save(ctx, entries | {"out": out, "statistics": statistics})


def _operator_gradients(
    context: Any, grad_out: Tensor | None, grad_lse: Tensor | None, _: None
) -> tuple[Any, ...]:
    needed, *others = context.needs_input_grad
    # PyTorch takes an empty list of numbers for one of tensors.
    nothing: list[object] = [[] if other == [] else None for other in others]
    return _gradients(context, needed, grad_out, grad_lse), *nothing


attention_operator.register_autograd(_operator_gradients, setup_context=_save_operator)


def forward(entries: dict[str, Any], wants_lse: bool) -> tuple[Tensor, Any]:
    """The output, and the LSE if it is wanted."""
    refuse_transforms(entries.values())
    if needs_dispatcher(entries["q"], entries.values()):
        packed = pack(entries)
        trains = torch.is_grad_enabled() and any(x.requires_grad for x in packed[0])
        return attention_operator(*packed, trains)[:2]  # type: ignore[no-any-return]
    place_entries(entries)
    if torch.is_grad_enabled() and any_requires_grad(*entries.values()):
        return _Attention.apply(wants_lse, tuple(entries), *entries.values())  # type: ignore[no-any-return,no-untyped-call]
    run_forward(entries, wants_lse, False)
    return entries["out"], entries.get("lse")
