"""Differentiable operators of torch.library, for PyTorch's compiler, tracers and dispatch modes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit._arguments import place_arguments
from attnjit._axes import tensors_of
from attnjit._flops import register_flop_formulas
from attnjit._packing import PACKED, pack, unpack
from attnjit._passes import add_outputs, empty_gradients, run_backward, run_forward
from attnjit._tensors import needs_dispatcher, savable

_DIFFERENTIABLE = ("q", "k", "v", "bias", "sinks", "tensors")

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


@backward_operator.register_fake
def _(*operands: Any) -> list[Tensor]:
    *packed, names = operands
    return empty_gradients(unpack(*packed), names.split())


def backward(arguments: dict[str, Any], names: Sequence[str]) -> list[Tensor]:
    """Runs the backward directly, unless something has to see it."""
    if needs_dispatcher(arguments["q"], arguments.values()):
        register_flop_formulas()
        return backward_operator(*pack(arguments), " ".join(names))  # type: ignore[no-any-return]
    return run_backward(place_arguments(arguments), names)


def _summarised_strides(arguments: dict[str, Any]) -> list[tuple[int, ...]]:
    """A summary's layout goes by these. A hook that copies saved tensors may change them."""
    if "mask_summary" not in arguments:
        return []
    masks = (arguments.get(name) for name in ("mask", "key_mask", "bias"))
    return [x.stride() for x in masks if x is not None]


def save_arguments(context: Any, arguments: dict[str, Any]) -> None:
    """The arguments hold the forward's results."""
    kept = {name: x for name, x in arguments.items() if name not in ("lse", "check")}
    tensors = tensors_of(kept)
    context.save_for_backward(*map(savable, tensors.values()))
    context.saved_names = tuple(tensors)
    context.options = {name: x for name, x in kept.items() if name not in tensors}
    context.summarised_strides = _summarised_strides(tensors)
    context.set_materialize_grads(False)


def input_gradients(
    context: Any,
    needed: Sequence[bool],
    grad_out: Tensor | None,
    grad_lse: Tensor | None,
    run: Backward,
) -> list[Tensor | None]:
    """One for each of the context's input_names."""
    arguments = context.options | dict(zip(context.saved_names, context.saved_tensors, strict=True))
    if _summarised_strides(arguments) != context.summarised_strides:
        del arguments["mask_summary"]
    names = [name for name, wanted in zip(context.input_names, needed, strict=True) if wanted]
    for name in names:
        if name.partition(".")[0] not in _DIFFERENTIABLE:
            raise NotImplementedError(f"{name} has no gradient: detach it")
    out = arguments["out"]
    if arguments["statistics"].dim() == 1:  # of a program that was traced without gradients
        inputs = {name: x for name, x in arguments.items() if name not in ("out", "statistics")}
        arguments["statistics"] = attention_operator(*pack(inputs), True)[2]
    # Autograd's zero tensors have no memory.
    if grad_lse is not None and torch._is_zerotensor(grad_lse):
        grad_lse = None
    if grad_out is None or torch._is_zerotensor(grad_out):
        grad_out = out.new_zeros(out.shape[-1]).expand_as(out)
    arguments |= {"grad_out": grad_out, "grad_lse": grad_lse}
    found = dict(zip(names, run(arguments, names), strict=True))
    return [found.get(name) for name in context.input_names]


register_flop_formulas()
