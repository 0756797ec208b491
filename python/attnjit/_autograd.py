"""Takes a call's arguments through autograd: directly, which is quicker, or as an operator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.graph import increment_version

from attnjit._arguments import place_arguments
from attnjit._axes import tensors_of
from attnjit._derivatives import recorded_backward, recorded_forward
from attnjit._flops import register_flop_formulas
from attnjit._library import (
    attention_operator,
    backward,
    input_gradients,
    into_operator,
    save_arguments,
)
from attnjit._packing import pack, unpack
from attnjit._passes import add_outputs, run_forward
from attnjit._step_plan import StepPlan
from attnjit._tensors import (
    any_requires_grad,
    check_written,
    has_tangents,
    is_transformed,
    needs_dispatcher,
    refuse_double_backward,
    refuse_tangents,
    refuse_transforms,
)


def _run_backward(arguments: dict[str, Any], names: Sequence[str]) -> Sequence[Tensor]:
    """Something may map or differentiate the backward of a forward that ran outside it."""
    # The backward of to_local cuts the graph, so a second derivative would silently lack terms.
    if "sharded" in arguments:
        refuse_double_backward("a call on DTensors")
    if is_transformed() or torch.is_grad_enabled() or forward_ad._current_level >= 0:
        return recorded_backward(arguments, names)
    return backward(arguments, names)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, wants_lse: bool, names: tuple[str, ...], *values: Any
    ) -> tuple[Tensor, Tensor | None]:
        arguments = dict(zip(names, values, strict=True))
        run_forward(arguments, wants_lse, True, keeps_summary=True)
        context.input_names = names
        lse = arguments.pop("lse", None)
        save_arguments(context, arguments)
        return arguments["out"], lse

    @staticmethod
    def backward(
        context: Any, grad_out: Tensor | None, grad_lse: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        needed = context.needs_input_grad[2:]
        return None, None, *input_gradients(context, needed, grad_out, grad_lse, _run_backward)


def _save_operator(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    arguments = unpack(*inputs[:4])
    out, _, statistics = output
    ctx.input_names = list(tensors_of(arguments))
    ctx.mark_non_differentiable(statistics)
    save_arguments(ctx, arguments | {"out": out, "statistics": statistics})


def _operator_gradients(
    context: Any, grad_out: Tensor | None, grad_lse: Tensor | None, _: None
) -> tuple[Any, ...]:
    needed, *others = context.needs_input_grad
    # PyTorch takes an empty list of numbers for one of tensors.
    nothing: list[object] = [[] if other == [] else None for other in others]
    return input_gradients(context, needed, grad_out, grad_lse, _run_backward), *nothing


attention_operator.register_autograd(_operator_gradients, setup_context=_save_operator)


def _has_dtensor(arguments: dict[str, Any]) -> bool:
    """By name, since that class takes long to import."""
    return any(type(x).__name__ == "DTensor" for x in arguments.values())


def _dispatch(arguments: dict[str, Any], wants_lse: bool) -> tuple[Tensor, Any]:
    if _has_dtensor(arguments):
        from attnjit._sharding import sharded_forward

        return sharded_forward(arguments, lambda own: forward(own, wants_lse, None))
    register_flop_formulas()
    if (out := arguments.pop("out", None)) is not None:
        return out, into_operator(out, *pack(arguments))
    packed = pack(arguments)
    trains = torch.is_grad_enabled() and any(x.requires_grad for x in packed[0])
    return attention_operator(*packed, trains)[:2]  # type: ignore[no-any-return]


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
    refuse_transforms("a call with out", arguments.values())
    check_written("a call with out", arguments, ("out",))
    if needs_dispatcher(arguments["q"], arguments.values()):
        return _dispatch(arguments, wants_lse)
    increment_version(out)
    return _infer(place_arguments(arguments), wants_lse, plan)


def forward(
    arguments: dict[str, Any], wants_lse: bool, plan: StepPlan | None
) -> tuple[Tensor, Any]:
    """The output, and the LSE if it is wanted. Operators and calls that train take no plan."""
    if plan is not None and not isinstance(plan, StepPlan):
        raise TypeError(f"plan: expected a StepPlan, found {type(plan).__name__}")
    if arguments.get("out") is not None:
        return _forward_into(arguments, wants_lse, plan)
    if is_transformed() or has_tangents(arguments.values()):
        if _has_dtensor(arguments):
            refuse_tangents("a call on DTensors", arguments.values())
        return recorded_forward(arguments)
    if needs_dispatcher(arguments["q"], arguments.values()):
        return _dispatch(arguments, wants_lse)
    place_arguments(arguments)
    if torch.is_grad_enabled() and any_requires_grad(*arguments.values()):
        return _Attention.apply(wants_lse, tuple(arguments), *arguments.values())  # type: ignore[no-any-return,no-untyped-call]
    return _infer(arguments, wants_lse, plan)
