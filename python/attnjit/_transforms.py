"""Both passes under torch.func's transforms.

A transform takes one layer off the tensors and calls the pass again, until they are plain. vmap
folds its axis into the batch where that means the same, and otherwise makes a call for each entry.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor

from attnjit._axes import axes_of, has_functions, tensors_of
from attnjit._flops import register_flop_formulas
from attnjit._library import attention_operator, backward, input_gradients, save_arguments
from attnjit._packing import pack
from attnjit._tensors import NO_JVP, NO_SECOND_DERIVATIVE

_RESULTS = ("out", "statistics")

Results = tuple[Tensor, ...]


class _Call:
    """All but the tensors, in an object that transforms do not look into."""

    def __init__(self, arguments: dict[str, Any], wanted: Sequence[str]) -> None:
        self.names = tuple(tensors_of(arguments))
        self.options = {name: x for name, x in arguments.items() if name not in self.names}
        self.wanted = tuple(wanted)  # the tensors whose gradients the backward gives

    def arguments(self, tensors: Sequence[Tensor]) -> dict[str, Any]:
        return dict(zip(self.names, tensors, strict=True)) | self.options


def _folded(call: _Call, stacks: dict[str, Tensor], mapped: set[str]) -> list[Tensor] | None:
    """The tensors of one call with a larger batch. The stacks have vmap's axis first."""
    # A dropout mask goes by the sequence's index too, and both passes must draw the same one.
    if has_functions(call.options) or call.options.get("dropout"):
        return None
    count, batch = stacks["q"].shape[:2]
    folded = []
    for name, stack in stacks.items():
        axes = axes_of(name, stack.dim() - 1, stacks["q"].dim() - 1)
        if axes is None:
            return None
        full = stack[(slice(None), *[None] * (axes.rank + 1 - stack.dim()))]
        is_shared = axes.batch is None or (axes.broadcasts and full.shape[1] == 1)
        if is_shared and name not in mapped and name not in call.wanted and count:
            folded.append(stack[0])
        elif axes.batch is not None and full.shape[1] == batch:
            folded.append(full.flatten(0, 1))
        else:
            return None
    return folded


def _laid_out(call: _Call, tensors: Iterable[Tensor]) -> list[Tensor]:
    """Lists and the forward's results cannot have the gaps or repeats that a stack's views may."""
    named = zip(call.names, tensors, strict=True)
    return [x.contiguous() if x.dim() == 1 or name in _RESULTS else x for name, x in named]


def _map(
    run: Callable[..., Results],
    count: int,
    call: _Call,
    tensors: Sequence[Tensor],
    mapped_axes: Sequence[int | None],
) -> tuple[Results, int]:
    given = list(zip(call.names, tensors, mapped_axes, strict=True))
    stacks = {
        name: x.expand(count, *x.shape) if axis is None else x.movedim(axis, 0)
        for name, x, axis in given
    }
    folded = _folded(call, stacks, {name for name, _, axis in given if axis is not None})
    if folded is None:
        if not count:
            raise ValueError("expected one entry or more for vmap, which cannot fold this call")
        entries = [
            run(call, *_laid_out(call, (x[index] for x in stacks.values())))
            for index in range(count)
        ]
        return tuple(map(torch.stack, zip(*entries, strict=True))), 0
    results = run(call, *_laid_out(call, folded))
    if call.wanted:
        shapes = (stacks[name].shape for name in call.wanted)
        return tuple(map(Tensor.reshape, results, shapes)), 0
    return tuple(torch.unflatten(x, 0, stacks["q"].shape[:2]) for x in results), 0


class _Forward(torch.autograd.Function):
    @staticmethod
    def forward(call: _Call, *tensors: Tensor) -> Results:
        arguments = call.arguments(tensors)
        trains = arguments.pop("trains")
        register_flop_formulas()
        return attention_operator(*pack(arguments), trains)[: 3 if trains else 2]  # type: ignore[no-any-return]

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Results) -> None:
        call, *tensors = inputs
        arguments = call.arguments(tensors)
        if arguments.pop("trains"):
            context.input_names = call.names
            context.mark_non_differentiable(output[2])
            save_arguments(context, arguments | {"out": output[0], "statistics": output[2]})

    @staticmethod
    def backward(context: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        needed = context.needs_input_grad[1:]
        return None, *input_gradients(context, needed, grads[0], grads[1], transformed_backward)

    @staticmethod
    def jvp(*_: Any) -> NoReturn:
        raise NotImplementedError(NO_JVP)

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], call: _Call, *tensors: Tensor) -> tuple[Results, int]:
        return _map(_Forward.apply, info.batch_size, call, tensors, axes[1:])


class _Backward(torch.autograd.Function):
    """torch.func always records the backward, so only differentiating it can be refused."""

    @staticmethod
    def forward(call: _Call, *tensors: Tensor) -> Results:
        return tuple(backward(call.arguments(tensors), call.wanted))

    @staticmethod
    def setup_context(*_: Any) -> None:
        pass

    @staticmethod
    def backward(*_: Any) -> NoReturn:
        raise NotImplementedError(NO_SECOND_DERIVATIVE)

    @staticmethod
    def jvp(*_: Any) -> NoReturn:
        raise NotImplementedError(NO_SECOND_DERIVATIVE)

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], call: _Call, *tensors: Tensor) -> tuple[Results, int]:
        return _map(_Backward.apply, info.batch_size, call, tensors, axes[1:])


def _requires_grad(x: Tensor) -> bool:
    """In any of its layers."""
    return x.requires_grad or (is_functorch_wrapped_tensor(x) and _requires_grad(get_unwrapped(x)))


def transformed_forward(arguments: dict[str, Any]) -> tuple[Tensor, Tensor]:
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.graph_break("attnjit runs eagerly under torch.func's transforms")
    tensors = tensors_of(arguments).values()
    trains = torch.is_grad_enabled() and any(map(_requires_grad, tensors))
    return _Forward.apply(_Call(arguments | {"trains": trains}, ()), *tensors)[:2]  # type: ignore[no-any-return,no-untyped-call]


def transformed_backward(arguments: dict[str, Any], names: Sequence[str]) -> Results:
    # A mask's summary is that of one batch size.
    arguments = {name: x for name, x in arguments.items() if name != "mask_summary"}
    return _Backward.apply(_Call(arguments, names), *tensors_of(arguments).values())  # type: ignore[no-any-return,no-untyped-call]
