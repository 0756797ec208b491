"""Takes a call's arguments through autograd: directly, which is quicker, or as an operator."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from attnjit._arguments import place_arguments
from attnjit._library import (
    attention_operator,
    input_gradients,
    into_operator,
    pack,
    save_arguments,
)
from attnjit._passes import add_outputs, run_forward
from attnjit._step_plan import StepPlan
from attnjit._tensors import any_requires_grad, check_written, needs_dispatcher, refuse_transforms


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


def _infer(arguments: dict[str, Any], wants_lse: bool, plan: StepPlan | None) -> tuple[Tensor, Any]:
    if plan is None:
        run_forward(arguments, wants_lse, False)
    else:
        add_outputs(arguments, wants_lse, False)
        plan._forward(arguments)
    return arguments["out"], arguments.get("lse")


def _forward_into(
    arguments: dict[str, Any], wants_lse: bool, plan: StepPlan | None
) -> tuple[Tensor, Any]:
    out = arguments["out"]
    if not isinstance(out, Tensor):
        raise TypeError(f"out: expected a PyTorch tensor, found {type(out).__name__}")
    check_written("a call with out", arguments, ("out",))
    if needs_dispatcher(arguments["q"], arguments.values()):
        del arguments["out"]
        return out, into_operator(out, *pack(arguments))
    increment_version(out)
    return _infer(place_arguments(arguments), wants_lse, plan)


def forward(
    arguments: dict[str, Any], wants_lse: bool, plan: StepPlan | None
) -> tuple[Tensor, Any]:
    """The output, and the LSE if it is wanted. Operators and calls that train take no plan."""
    if plan is not None and not isinstance(plan, StepPlan):
        raise TypeError(f"plan: expected a StepPlan, found {type(plan).__name__}")
    refuse_transforms(arguments.values())
    if arguments.get("out") is not None:
        return _forward_into(arguments, wants_lse, plan)
    if needs_dispatcher(arguments["q"], arguments.values()):
        packed = pack(arguments)
        trains = torch.is_grad_enabled() and any(x.requires_grad for x in packed[0])
        return attention_operator(*packed, trains)[:2]  # type: ignore[no-any-return]
    place_arguments(arguments)
    if torch.is_grad_enabled() and any_requires_grad(*arguments.values()):
        return _Attention.apply(wants_lse, tuple(arguments), *arguments.values())  # type: ignore[no-any-return,no-untyped-call]
    return _infer(arguments, wants_lse, plan)
