"""The passes as functions that can be mapped and differentiated, in either mode.

Let F = <jvp(x; t), g>, for inputs x, their tangents t, and gradients g of the results. Then dF/dg
is the JVP, dF/dt the backward, and dF/dx the double backward. So the derivatives of each pass are
other passes. They are total derivatives: nothing flows through the results that a pass reads.

A transform of torch.func takes one layer off the tensors and calls the pass again, until they are
plain.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from attnjit._axes import primal_of, tensors_of
from attnjit._flops import register_flop_formulas
from attnjit._library import (
    attention_operator,
    backward,
    double_backward,
    input_gradients,
    jvp,
    require_gradients,
    result_gradients,
    save_arguments,
    saved_arguments,
)
from attnjit._packing import pack
from attnjit._tensors import has_tangents, needs_gradient, uncompiled
from attnjit._vmap import Call, Results, map_pass

_MOVABLE = ("q", "k", "v", "bias", "sinks")
_RESULTS = ("out", "lse")
_GRADIENTS = ("grad_out", "grad_lse")
NO_THIRD = "attnjit has no third derivative"

Derivatives = tuple[Tensor | None, ...]


def _save(context: Any, call: Call, arguments: dict[str, Any]) -> None:
    context.input_names, context.wanted = call.names, call.wanted
    save_arguments(context, arguments)
    context.save_for_forward(*(arguments[name] for name in context.saved_names))


@contextmanager
def _primals(context: Any) -> Iterator[dict[str, Any]]:
    """The saved arguments, for a `jvp` method.

    PyTorch turns forward mode off in it, which would silently drop an outer transform's tangents.
    """
    with forward_ad._set_fwd_grad_enabled(True):
        arguments = saved_arguments(context)
        floats = ((name, x) for name, x in tensors_of(arguments).items() if x.is_floating_point())
        yield arguments | {name: forward_ad.unpack_dual(x).primal for name, x in floats}  # type: ignore[no-untyped-call]


def _is_reached(node: Any) -> bool:
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except RuntimeError:  # for a leaf whose gradient torch.autograd.grad was asked for
        return True


def _needed(context: Any) -> list[str]:
    """The inputs whose gradients this backward wants. needs_input_grad tells what any might."""
    edges = zip(context.input_names, context.next_functions, strict=True)
    return [name for name, (node, _) in edges if name not in _RESULTS and _is_reached(node)]


def _given(names: Sequence[str], values: Derivatives) -> dict[str, Tensor]:
    return {name: x for name, x in zip(names, values, strict=True) if x is not None}


def _for_inputs(context: Any, found: Mapping[str, Tensor]) -> Derivatives:
    return None, *map(found.get, context.input_names)


def _of_forward(arguments: dict[str, Any]) -> dict[str, Any]:
    """What the forward took, and those of its results that other passes read."""
    others = ("lse", *_GRADIENTS)
    own = {name: x for name, x in arguments.items() if primal_of(name) == name not in others}
    return own | {"out": own["out"].detach()}


def _require_movable(names: Iterable[str]) -> None:
    for name in names:
        if name not in _MOVABLE:
            raise NotImplementedError(f"{name} has no tangent or second derivative: detach it")


def _along(arguments: dict[str, Any], tangents: Mapping[str, Tensor]) -> dict[str, Any]:
    """The arguments of a JVP. A tangent need not have its tensor's type."""
    _require_movable(tangents)
    cast = {f"tangent_{name}": x.to(arguments[name].dtype) for name, x in tangents.items()}
    return _of_forward(arguments) | cast


def _second(
    moved: dict[str, Any], results: Results, gradients: Mapping[str, Any], names: Sequence[str]
) -> dict[str, Tensor]:
    """The double backward, given a JVP's arguments and results."""
    if not names:
        return {}
    require_gradients(names)
    arguments = moved | {name: gradients.get(name) for name in _GRADIENTS}
    arguments |= {f"tangent_{name}": x.detach() for name, x in zip(_RESULTS, results, strict=True)}
    return dict(zip(names, _DoubleBackward.run(arguments, names), strict=True))


def _dense(call: Call, tensors: Sequence[Tensor]) -> dict[str, Any]:
    """The arguments, once no transform's layer hides how their tensors lie in memory."""
    # Autograd's zero tensors have none.
    arguments = call.arguments([x.clone() if torch._is_zerotensor(x) else x for x in tensors])
    # A sum's gradient repeats one element. A copy costs less than the kernels that take that.
    for name in "tangent_q", "tangent_k", "tangent_v":
        if name in arguments and arguments[name].stride(-1) != 1:
            arguments[name] = arguments[name].contiguous()
    return arguments


class _Pass(torch.autograd.Function):
    @classmethod
    def run(cls, arguments: dict[str, Any], wanted: Sequence[str] = ()) -> Results:
        return cls.apply(Call(arguments, wanted), *tensors_of(arguments).values())  # type: ignore[no-any-return,no-untyped-call]

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Results) -> None:
        call, *tensors = inputs
        _save(context, call, call.arguments(tensors))

    @classmethod
    def vmap(
        cls, info: Any, axes: Sequence[Any], call: Call, *tensors: Tensor
    ) -> tuple[Results, int]:
        return map_pass(cls.apply, info.batch_size, call, tensors, axes[1:])


class _Forward(_Pass):
    @staticmethod
    def forward(call: Call, *tensors: Tensor) -> Results:
        arguments = call.arguments(tensors)
        trains = arguments.pop("trains")
        register_flop_formulas()
        return attention_operator(*pack(arguments), trains)[: 3 if trains else 2]  # type: ignore[no-any-return]

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Results) -> None:
        call, *tensors = inputs
        arguments = call.arguments(tensors)
        if arguments.pop("trains"):
            out, lse, statistics = output
            context.mark_non_differentiable(statistics)
            if forward_ad._current_level >= 0:  # The backward's JVP reads its tangent.
                arguments["lse"] = lse
            _save(context, call, arguments | {"out": out, "statistics": statistics})

    @staticmethod
    def backward(context: Any, *grads: Tensor | None) -> Derivatives:
        needed = context.needs_input_grad[1:]
        return None, *input_gradients(context, needed, grads[0], grads[1], recorded_backward)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Tensor | None) -> Derivatives:
        with _primals(context) as arguments:
            return *_Jvp.run(_along(arguments, _given(context.input_names, tangents))), None


class _Backward(_Pass):
    @staticmethod
    def forward(call: Call, *tensors: Tensor) -> Results:
        return tuple(backward(_dense(call, tensors) | {"lse": None}, call.wanted))

    @staticmethod
    def backward(context: Any, *grads: Tensor | None) -> Derivatives:
        tangents, needed = _given(context.wanted, grads), _needed(context)
        if not (tangents and needed):
            return _for_inputs(context, {})
        arguments = saved_arguments(context)
        moved = _along(arguments, tangents)
        results = _Jvp.run(moved)
        found = _second(moved, results, arguments, [x for x in needed if x not in _GRADIENTS])
        return _for_inputs(context, found | dict(zip(_GRADIENTS, results, strict=True)))

    @staticmethod
    def jvp(context: Any, _: None, *given: Tensor | None) -> Derivatives:
        """The Hessian is symmetric, so the double backward serves this mode too."""
        tangents = _given(context.input_names, given)
        results = tuple(tangents.pop(name) for name in _RESULTS if name in tangents)
        changes = {name: tangents.pop(name) for name in _GRADIENTS if name in tangents}
        parts = []
        with _primals(context) as arguments:
            if tangents:
                moved = _along(arguments, tangents)
                results = results if len(results) == len(_RESULTS) else _Jvp.run(moved)
                parts.append(tuple(_second(moved, results, arguments, context.wanted).values()))
            if changes:
                cast = {name: x.to(arguments[name].dtype) for name, x in changes.items()}
                own = _of_forward(arguments)
                own |= result_gradients(own["out"], *map(cast.get, _GRADIENTS))
                parts.append(_Backward.run(own, context.wanted))
            return parts[0] if len(parts) == 1 else tuple(map(torch.add, *parts))


class _Jvp(_Pass):
    @staticmethod
    def forward(call: Call, *tensors: Tensor) -> Results:
        return jvp(_dense(call, tensors))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Results) -> None:
        call, *tensors = inputs
        results = {"tangent_out": output[0], "tangent_lse": output[1]}
        _save(context, call, call.arguments(tensors) | results)

    @staticmethod
    def backward(context: Any, grad_out: Tensor | None, grad_lse: Tensor | None) -> Derivatives:
        if grad_out is None and grad_lse is None:
            return _for_inputs(context, {})
        moved, needed = saved_arguments(context), _needed(context)
        results = moved.pop("tangent_out"), moved.pop("tangent_lse")
        gradients = result_gradients(moved["out"], grad_out, grad_lse)
        found = _second(moved, results, gradients, [x for x in needed if primal_of(x) == x])
        if names := [x for x in needed if primal_of(x) != x]:
            first = _Backward.run(_of_forward(moved) | gradients, [primal_of(x) for x in names])
            found.update(zip(names, first, strict=True))
        return _for_inputs(context, found)

    @staticmethod
    def jvp(*_: Any) -> NoReturn:
        raise NotImplementedError(
            "attnjit has no forward-mode derivative of a forward-mode derivative (jvp of jvp); "
            "take one of the two in reverse mode"
        )


class _DoubleBackward(_Pass):
    @staticmethod
    def forward(call: Call, *tensors: Tensor) -> Results:
        return tuple(double_backward(_dense(call, tensors), call.wanted))

    @staticmethod
    def backward(context: Any, *grads: Tensor | None) -> Derivatives:
        """It is linear in the tangents, and torch.autograd.functional.hvp asks for those alone."""
        tangents, needed = _given(context.wanted, grads), _needed(context)
        if not (tangents and needed):
            return _for_inputs(context, {})
        if any(primal_of(x) == x for x in needed):
            raise NotImplementedError(NO_THIRD)
        arguments = saved_arguments(context)
        moved = _along(arguments, tangents)
        found = _second(moved, _Jvp.run(moved), arguments, [primal_of(x) for x in needed])
        return _for_inputs(context, dict(zip(needed, found.values(), strict=True)))

    @staticmethod
    def jvp(*_: Any) -> NoReturn:
        raise NotImplementedError(NO_THIRD)


@uncompiled
def recorded_forward(arguments: dict[str, Any]) -> tuple[Tensor, Tensor]:
    tensors = tensors_of(arguments)
    if moving := [name for name, x in tensors.items() if has_tangents((x,))]:
        _require_movable(moving)
    trains = bool(moving) or needs_gradient(*tensors.values())
    out, lse, *_ = _Forward.run(arguments | {"trains": trains})
    return out, lse


@uncompiled
def recorded_backward(arguments: dict[str, Any], names: Sequence[str]) -> Results:
    # A mask's summary is that of one batch size, which vmap changes.
    return _Backward.run(
        {name: x for name, x in arguments.items() if name != "mask_summary"}, names
    )
