"""Takes a call's entries through autograd: directly, which is quicker, or as an operator."""

from typing import Any

import torch
from torch import Tensor

from attnjit._library import attention_operator, input_gradients, pack, save_entries
from attnjit._options import place_entries
from attnjit._passes import run_forward
from attnjit._tensors import any_requires_grad, needs_dispatcher, refuse_transforms


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, wants_lse: bool, names: tuple[str, ...], *values: Any
    ) -> tuple[Tensor, Tensor | None]:
        entries = dict(zip(names, values, strict=True))
        run_forward(entries, wants_lse, True)
        context.input_names = names
        save_entries(context, entries)
        return entries["out"], entries.get("lse")

    @staticmethod
    def backward(
        context: Any, grad_out: Tensor | None, grad_lse: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        needed = context.needs_input_grad[2:]
        return None, None, *input_gradients(context, needed, grad_out, grad_lse)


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
