"""Differentiable operators of torch.library, for PyTorch's compiler, tracers and dispatch modes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._library.autograd import make_autograd_impl
from torch._library.custom_ops import CustomOpDef

from attnjit._arguments import place_arguments
from attnjit._flops import register_flop_formulas
from attnjit._packing import PACKED, pack, unpack
from attnjit._passes import (
    add_outputs,
    empty_gradients,
    empty_tangents,
    run_backward,
    run_double_backward,
    run_forward,
    run_jvp,
)
from attnjit._tensors import needs_dispatcher, refuse_tangents, savable

_DIFFERENTIABLE = ("q", "k", "v", "bias", "sinks", "tensors")

_kernels = torch.library.Library("attnjit", "IMPL")  # type: ignore[no-untyped-call]

Backward = Callable[[dict[str, Any], Sequence[str]], Sequence[Tensor]]


def refuse_meta(arguments: dict[str, Any], lead: str) -> None:
    """One such tensor would send a real call to an operator's fake, which computes nothing."""
    for name, x in arguments.items():
        if isinstance(x, Tensor) and x.is_meta and not arguments[lead].is_meta:
            raise ValueError(f"{name}: expected a tensor on {lead}'s device, found one on 'meta'")


def _results(arguments: dict[str, Any]) -> tuple[Tensor, Tensor, Tensor]:
    statistics = (
        arguments["statistics"] if "statistics" in arguments else arguments["lse"].new_empty(0)
    )
    return arguments["out"], arguments["lse"], statistics


@torch.library.custom_op(
    "attnjit::attention",
    mutates_args=(),
    schema=f"({PACKED}, bool trains) -> (Tensor, Tensor, Tensor)",
)
def attention_operator(*operands: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the LSE, and the statistics, which are empty unless it trains."""
    *packed, trains = operands
    arguments = place_arguments(unpack(*packed))
    run_forward(arguments, True, trains)
    return _results(arguments)


@attention_operator.register_fake
def _(*operands: Any) -> tuple[Tensor, Tensor, Tensor]:
    *packed, trains = operands
    arguments = unpack(*packed)
    refuse_meta(arguments, "q")
    add_outputs(arguments, True, trains)
    return _results(arguments)


@torch.library.custom_op(
    "attnjit::attention_into", mutates_args=("out",), schema=f"(Tensor(a!) out, {PACKED}) -> Tensor"
)
def into_operator(out: Tensor, *packed: Any) -> Tensor:
    """Writes the output to `out`, and returns the LSE."""
    arguments = place_arguments(unpack(*packed)) | {"out": out}
    run_forward(arguments, True, False)
    return arguments["lse"]


@into_operator.register_fake
def _(out: Tensor, *packed: Any) -> Tensor:
    arguments = unpack(*packed) | {"out": out}
    refuse_meta(arguments, "q")
    add_outputs(arguments, True, False)
    return arguments["lse"]


@torch.library.custom_op(
    "attnjit::attention_backward", mutates_args=(), schema=f"({PACKED}, str names) -> Tensor[]"
)
def backward_operator(*operands: Any) -> list[Tensor]:
    *packed, names = operands
    return run_backward(place_arguments(unpack(*packed)), names.split())


@torch.library.custom_op(
    "attnjit::attention_jvp", mutates_args=(), schema=f"({PACKED}) -> (Tensor, Tensor)"
)
def jvp_operator(*packed: Any) -> tuple[Tensor, Tensor]:
    return run_jvp(place_arguments(unpack(*packed)))


@jvp_operator.register_fake
def _(*packed: Any) -> tuple[Tensor, Tensor]:
    return empty_tangents(unpack(*packed))


@torch.library.custom_op(
    "attnjit::attention_double_backward",
    mutates_args=(),
    schema=f"({PACKED}, str names) -> Tensor[]",
)
def double_backward_operator(*operands: Any) -> list[Tensor]:
    *packed, names = operands
    return run_double_backward(place_arguments(unpack(*packed)), names.split())


@backward_operator.register_fake
@double_backward_operator.register_fake
def _(*operands: Any) -> list[Tensor]:
    *packed, names = operands
    return empty_gradients(unpack(*packed), names.split())


def refuse_tangents_of(operator: CustomOpDef) -> None:
    """The autograd kernel that torch.library writes drops them. A device's own comes before it."""
    written = make_autograd_impl(operator._opoverload, operator)
    what = f"{operator._qualname}, in compiled or exported code,"

    def kernel(keys: torch.DispatchKeySet, *operands: Any) -> Any:
        refuse_tangents(what, (x for each in operands if isinstance(each, list) for x in each))
        return written(keys, *operands)

    for key in "AutogradCPU", "AutogradCUDA":
        _kernels.impl(operator._opoverload, kernel, key, with_keyset=True)  # type: ignore[no-untyped-call]


def backward(arguments: dict[str, Any], names: Sequence[str]) -> list[Tensor]:
    """Runs the backward directly, unless something has to see it."""
    if needs_dispatcher(arguments["q"], arguments.values()):
        register_flop_formulas()
        return backward_operator(*pack(arguments), " ".join(names))  # type: ignore[no-any-return]
    return run_backward(place_arguments(arguments), names)


def jvp(arguments: dict[str, Any]) -> tuple[Tensor, Tensor]:
    if needs_dispatcher(arguments["q"], arguments.values()):
        register_flop_formulas()
        return jvp_operator(*pack(arguments))  # type: ignore[no-any-return]
    return run_jvp(place_arguments(arguments))


def double_backward(arguments: dict[str, Any], names: Sequence[str]) -> list[Tensor]:
    if needs_dispatcher(arguments["q"], arguments.values()):
        register_flop_formulas()
        return double_backward_operator(*pack(arguments), " ".join(names))  # type: ignore[no-any-return]
    return run_double_backward(place_arguments(arguments), names)


def _summarised_strides(arguments: dict[str, Any]) -> list[tuple[int, ...]]:
    """A summary's layout goes by these. A hook that copies saved tensors may change them."""
    masks = (arguments.get(name) for name in ("mask", "key_mask", "bias"))
    return [x.stride() for x in masks if x is not None]


def save_arguments(context: Any, arguments: dict[str, Any]) -> None:
    """The arguments hold the forward's results."""
    tensors, options = {}, {}
    for name, x in arguments.items():
        if isinstance(x, Tensor):
            tensors[name] = savable(x)
        elif name != "check":
            options[name] = x
    context.save_for_backward(*tensors.values())
    context.saved_names, context.options = tuple(tensors), options
    if "mask_summary" in arguments:
        context.summarised_strides = _summarised_strides(arguments)
    context.set_materialize_grads(False)


def saved_arguments(context: Any) -> dict[str, Any]:
    arguments: dict[str, Any] = context.options.copy()
    arguments.update(zip(context.saved_names, context.saved_tensors, strict=True))
    if "mask_summary" in arguments and _summarised_strides(arguments) != context.summarised_strides:
        del arguments["mask_summary"]
    return arguments


def require_gradients(names: Sequence[str]) -> None:
    for name in names:
        if name.partition(".")[0] not in _DIFFERENTIABLE:
            raise NotImplementedError(f"{name} has no gradient: detach it")


def result_gradients(
    out: Tensor, grad_out: Tensor | None, grad_lse: Tensor | None
) -> dict[str, Tensor | None]:
    """As arguments. Autograd's zero tensors have no memory."""
    if grad_lse is not None and torch._is_zerotensor(grad_lse):
        grad_lse = None
    if grad_out is None or torch._is_zerotensor(grad_out):
        grad_out = out.new_zeros(out.shape[-1]).expand_as(out)
    return {"grad_out": grad_out, "grad_lse": grad_lse}


def input_gradients(
    context: Any,
    needed: Sequence[bool],
    grad_out: Tensor | None,
    grad_lse: Tensor | None,
    run: Backward,
) -> list[Tensor | None]:
    """One for each of the context's input_names."""
    if grad_out is None and grad_lse is None:  # as a second derivative leaves them
        return [None] * len(needed)
    arguments = saved_arguments(context)
    names = [name for name, wanted in zip(context.input_names, needed, strict=True) if wanted]
    require_gradients(names)
    if arguments["statistics"].dim() == 1:  # of a program that was traced without gradients
        inputs = {name: x for name, x in arguments.items() if name not in ("out", "statistics")}
        arguments["statistics"] = attention_operator(*pack(inputs), True)[2]
    arguments |= result_gradients(arguments["out"], grad_out, grad_lse)
    found = dict(zip(names, run(arguments, names), strict=True))
    return [found.get(name) for name in context.input_names]


for _each in (
    attention_operator,
    into_operator,
    backward_operator,
    jvp_operator,
    double_backward_operator,
):
    refuse_tangents_of(_each)
register_flop_formulas()
