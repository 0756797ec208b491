"""Takes a call's arguments through autograd: directly, which is quicker, or as an operator."""

from typing import Any

import torch
from torch import Tensor

from attnjit._arguments import place_arguments
from attnjit._library import attention_operator, input_gradients, pack, save_arguments
from attnjit._passes import run_forward
from attnjit._tensors import any_requires_grad, needs_dispatcher, refuse_transforms


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, wants_lse: bool, names: tuple[str, ...], *values: Any
    ) -> tuple[Tensor, Tensor | None]:
        arguments = dict(zip(names, values, strict=True))
        run_forward(arguments, wants_lse, True, keeps_summary=True)
        context.input_names = names
        save_arguments(context, arguments)
        return arguments["out"], arguments.get("lse")

    @staticmethod
    def backward(
        context: Any, grad_out: Tensor | None, grad_lse: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        needed = context.needs_input_grad[2:]
        return None, None, *input_gradients(context, needed, grad_out, grad_lse)


def forward(arguments: dict[str, Any], wants_lse: bool) -> tuple[Tensor, Any]:
    """The output, and the LSE if it is wanted."""
    refuse_transforms(arguments.values())
    if needs_dispatcher(arguments["q"], arguments.values()):
        packed = pack(arguments)
        trains = torch.is_grad_enabled() and any(x.requires_grad for x in packed[0])
        return attention_operator(*packed, trains)[:2]  # type: ignore[no-any-return]
    place_arguments(arguments)
    if torch.is_grad_enabled() and any_requires_grad(*arguments.values()):
        return _Attention.apply(wants_lse, tuple(arguments), *arguments.values())  # type: ignore[no-any-return,no-untyped-call]
    run_forward(arguments, wants_lse, False)
    return arguments["out"], arguments.get("lse")
