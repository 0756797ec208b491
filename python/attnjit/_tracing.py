"""Turns a FlexAttention-style callable into CUDA C++, by calling it with symbols."""

from __future__ import annotations

import math
import sys
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import _get_sequence_nr, forward_ad  # type: ignore[attr-defined]

from attnjit._changing_numbers import Numbers
from attnjit._expressions import (
    INT32,
    INT64,
    LOOP_INDEX,
    Body,
    Value,
    as_float32,
    bounds_of,
    fits,
    kind_of,
    literal,
    result_type,
)
from attnjit._operations import OPERATIONS, needs_constant
from attnjit._tensors import has_tangents, in_custom_function, requires_grad

if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType

_POSITION = (0, 2**29 + 256)  # a tile may reach past the longest sequence
_READABLE = (torch.bool, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32)
_MOST_SCALARS = 16


def leaves(x: Any) -> list[Any]:
    """Of nested tuples and lists."""
    return [y for item in x for y in leaves(item)] if isinstance(x, (tuple, list)) else [x]


class Captures:
    """What the functions of one call read, by the names that their text has for it."""

    def __init__(self, device: torch.device, copies: bool = True, given_scalars: int = 0) -> None:
        self.device = device
        self.scalar_room = _MOST_SCALARS - given_scalars
        self._scalars: dict[object, str] = {}
        self.copies = copies
        self.arguments: dict[str, Any] = {}
        self._names: dict[int, tuple[str, Tensor]] = {}  # holding a tensor keeps its id its own

    def name_of(self, tensor: Tensor) -> str:
        if id(tensor) not in self._names:
            name = f"captured_{len(self._names)}"
            self._names[id(tensor)] = name, tensor
            self._add(name, tensor)
        return self._names[id(tensor)][0]

    def scalar(self, key: object, number: float) -> str | None:
        """Its name, or none if the kernel has no room for more."""
        if key not in self._scalars and self.scalar_room > 0:
            self.scalar_room -= 1
            self._scalars[key] = name = f"captured_number_{len(self._scalars)}"
            self.arguments[f"scalars.{name}"] = number
        return self._scalars.get(key)

    def _add(self, name: str, tensor: Tensor) -> None:
        if not self.copies and (tensor.dtype not in _READABLE or tensor.device != self.device):
            raise ValueError(
                f"expected captured tensors on {self.device}, in a type that kernels read, since a "
                f"copy would miss later changes; found {tensor.dtype} on {tensor.device}"
            )
        if tensor.dtype not in _READABLE:
            tensor = tensor.float() if tensor.is_floating_point() else tensor.int()
        # A number on the host needs no copy, which would wait for the stream.
        is_number = tensor.device != self.device and tensor.dim() == 0
        if is_number and not (requires_grad(tensor) or has_tangents((tensor,))):
            number = tensor.item()
            if self.scalar_room > 0 and (
                isinstance(number, float) or fits((number, number), INT32)
            ):
                self.scalar_room -= 1
                self.arguments[f"scalars.{name}"] = number
                return
        self.arguments[f"tensors.{name}"] = tensor.to(self.device) if self.copies else tensor


class _Trace:
    def __init__(self, role: str, captures: Captures) -> None:
        self.role = role
        self.captures = captures
        self.body = Body(role == "score_mod", self.operand)
        self._numbers = Numbers()
        self.differentiates = role == "score_mod" and torch.is_grad_enabled()

    def refuse(self, what: str, why: object = "") -> NoReturn:
        raise NotImplementedError(f"{self.role}: cannot trace {what}{f': {why}' if why else ''}")

    def value_of(self, x: Any) -> Any:
        """Leaves what is no number as it is."""
        if isinstance(x, Symbol):
            return x.value
        if isinstance(x, Tensor):
            x = _Indexed(self, x, ())
        if isinstance(x, _Indexed):
            return x.read()
        if isinstance(x, Integral):
            return literal(x if isinstance(x, bool) else int(x))
        return literal(float(x)) if isinstance(x, Real) else x

    def operand(self, x: Any, operation: str = "") -> Any:
        """Likewise, but a Python number that keeps changing becomes a scalar."""
        value = self.value_of(x)
        if isinstance(x, (Traced, bool)) or not isinstance(x, Real):
            return value
        number = int(x) if isinstance(x, Integral) else as_float32(float(x))
        if not math.isfinite(number) or needs_constant(operation, number):
            return value
        if not (history := self._numbers.changing(number)):
            return value
        key = history, repr(number)
        if isinstance(number, float) or history.bounds != INT64:
            name = self.captures.scalar(key, number)
            return Value(name, value.kind, history.bounds) if name else value
        high = self.captures.scalar((key, "high"), number >> 32)
        low = self.captures.scalar((key, "low"), (number + 2**31) % 2**32 - 2**31)
        if not (high and low):
            return value
        joined = f"(long long)((unsigned long long)({high}) << 32 | unsigned({low}))"
        return self.body.emit(joined, "int", bounds=INT64)

    def apply(self, name: str, *arguments: Any, **options: Any) -> Symbol:
        if name not in OPERATIONS or options.pop("inplace", False):
            self.refuse(name, "in place" if name in OPERATIONS else "")
        if "input" in options and not arguments:
            arguments = (options.pop("input"),)
        operands = [self.operand(x, name) for x in arguments]
        named = {key: self.operand(x, name) for key, x in options.items()}
        try:
            result = OPERATIONS[name](self.body, *operands, **named)
        except (TypeError, KeyError, AttributeError) as error:
            self.refuse(f"{name} with these arguments", error)
        return self._symbol(result, *operands, *named.values())

    def _symbol(self, result: Value, *operands: Any) -> Symbol:
        values = [x for x in operands if isinstance(x, Value)]
        return Symbol(
            self, self.body.cast(result, result.dtype or result_type(result.kind, values))
        )

    def watch_autograd(self, name: str) -> None:
        """Kernels differentiate the forward as it is written, and would miss a rule of its own."""
        if self.differentiates and not torch.is_grad_enabled():
            self.refuse(f"{name} inside no_grad or a custom autograd.Function")

    def index(self, given: Any, size: Value) -> Value:
        """Negative ones count from the end."""
        x = self.operand(given)
        if not isinstance(x, Value) or x.kind != "int":
            self.refuse(f"the index {given!r}", "expected an integer")
        if x.bounds[0] >= 0:
            return x
        from_end = self.body.arithmetic("+", x, size)
        return self.body.select(self.body.compare("<", x, literal(0)), from_end, x, x.bounds)


class Traced:
    """Sends Python's operators, a tensor's methods and PyTorch's functions to the trace."""

    _trace: _Trace

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        flat = leaves((*arguments, *options.values()))
        trace = next(x for x in flat if isinstance(x, Traced))._trace
        name = function.__name__.removeprefix("special_")
        library_name = getattr(function, "_qualified_op_name", f"aten::{name}")
        if library_name == "approx::tanh":  # attn-gym's, for which the exact one stands in
            return trace.apply(name, *arguments)
        if not library_name.startswith("aten::"):
            trace.refuse(library_name)
        trace.watch_autograd(name)
        if function is Tensor.where:
            return _Indexed(trace, arguments[0], ()).where(*arguments[1:], **options)
        if name == "__getitem__":
            return _Indexed(trace, arguments[0], ())[arguments[1]]
        return trace.apply(name[2:-2] if name.startswith("__") else name, *arguments, **options)

    def _apply(self, name: str, *arguments: Any, **options: Any) -> Symbol:
        self._trace.watch_autograd(name)
        return self._trace.apply(name, *arguments, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in OPERATIONS:
            self._trace.refuse(name)
        if name == "where":
            return lambda condition, other: self._apply(name, condition, self, other)
        return lambda *arguments, **options: self._apply(name, self, *arguments, **options)

    @property
    def device(self) -> torch.device:
        return self._trace.captures.device

    @property
    def dtype(self) -> Any:
        return self._trace.value_of(self).dtype

    def __bool__(self) -> bool:
        self._trace.refuse(
            "if, and, or, not, min or max on a traced value",
            "use torch.where, &, |, ~ or torch.clamp",
        )

    def __float__(self) -> float:
        self._trace.refuse("a traced value as a Python number", "use torch's functions, not math's")

    def __iter__(self) -> Any:
        length = self._trace.value_of(self).length
        if length is None:
            self._trace.refuse("a loop over a single value")
        return (self[i] for i in range(length))  # type: ignore[index]


def _add_operator(name: str) -> None:
    setattr(Traced, f"__{name}__", lambda self, *other: self._apply(name, self, *other))
    setattr(Traced, f"__r{name}__", lambda self, other: self._apply(name, other, self))


for _name in (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "neg", "pos", "abs"),
    *("and", "or", "xor", "invert", "lshift", "rshift", "eq", "ne", "lt", "le", "gt", "ge"),
):
    _add_operator(_name)


class Symbol(Traced):
    """A single value, or a vector."""

    def __init__(self, trace: _Trace, value: Value) -> None:
        self._trace = trace
        self.value = value

    def __repr__(self) -> str:
        return f"a traced {self.value.kind}"

    def __getitem__(self, index: Any) -> Symbol:
        if self.value.length is None:
            self._trace.refuse("an index into a single value")
        place = self._trace.index(index, self._trace.operand(self.value.length))
        return Symbol(self._trace, replace(self.value.at(place.text), length=place.length))


class _Indexed(Traced):
    """A captured tensor, and the indices of its first axes."""

    def __init__(self, trace: _Trace, tensor: Tensor, indices: tuple[Any, ...]) -> None:
        self._trace = trace
        self._tensor = tensor
        self._indices = indices

    def __getitem__(self, key: Any) -> Traced:
        if any(getattr(self._trace.value_of(x), "length", None) for x in self._indices):
            self._refuse_axes()
        tensor, indices = (
            self._tensor,
            [*self._indices, *(key if isinstance(key, tuple) else (key,))],
        )
        if any(x is Ellipsis for x in indices):
            place = [x is Ellipsis for x in indices].index(True)
            indices[place : place + 1] = [slice(None)] * (tensor.dim() + 1 - len(indices))
        if len(indices) > tensor.dim():
            raise IndexError(f"too many indices for a tensor of {tensor.dim()} axes")
        sliced = [axis for axis, x in enumerate(indices) if isinstance(x, slice)]
        if sliced:  # PyTorch takes the slices, whose axes then move behind the indexed ones
            tensor = tensor[tuple(x if isinstance(x, slice) else slice(None) for x in indices)]
            tensor = tensor.movedim(sliced, list(range(len(indices) - len(sliced), len(indices))))
        indexed = _Indexed(
            self._trace, tensor, tuple(x for x in indices if not isinstance(x, slice))
        )
        return (
            indexed if len(indexed._indices) < tensor.dim() else Symbol(self._trace, indexed.read())
        )

    def _refuse_axes(self) -> NoReturn:
        shape = list(self._tensor.shape)
        self._trace.refuse(f"a value with several axes, from a tensor of the shape {shape}")

    def read(self) -> Value:
        trace, tensor = self._trace, self._tensor
        try:
            kind = kind_of(tensor.dtype)
        except TypeError as error:
            trace.refuse("a captured tensor", error)
        name = trace.captures.name_of(tensor)
        places = [
            trace.index(x, Value(f"{name}.size({axis})", "int", (0, INT32[1])))
            for axis, x in enumerate(self._indices)
        ]
        unindexed = tensor.shape[len(places) :]
        if len(unindexed) + any(place.length for place in places) > 1:
            self._refuse_axes()
        for size in unindexed:
            places.append(literal(0) if size == 1 else Value(LOOP_INDEX, "int", (0, size), size))
        form = name + "[{}]" * len(places) if places or kind != "bool" else f"bool({name})"
        element = trace.body.emit(form, kind, *places, bounds=bounds_of(tensor.dtype))
        return replace(element, dtype=tensor.dtype)


def _call(function: Callable[..., Any], trace: _Trace) -> Any:
    arguments = [Value(name, "int", (0, INT32[1]), dtype=torch.int64) for name in ("b", "h")]
    arguments += [Value(name, "int", _POSITION, dtype=torch.int64) for name in ("q_idx", "kv_idx")]
    if trace.role == "score_mod":
        arguments.insert(0, Value("score", "float", has_score=True, dtype=torch.float32))
    return function(*(Symbol(trace, value) for value in arguments))


def _has_own_derivative(method: CodeType) -> bool:
    """Of a Function's forward, unless that is attn-gym's tanh, whose derivative is the usual."""
    is_tanh = method.co_names == ("torch", "ops", "approx", "tanh")
    return method.co_name != "setup_context" and not is_tanh


def _call_watched(function: Callable[..., Any], trace: _Trace) -> Any:
    """Refuses an autograd.Function even if it only returns a symbol, which no symbol notices."""
    found: list[str] = []
    within: set[FrameType] = set()  # a Function's methods, and all that they call

    def watch(frame: FrameType, _event: str, _argument: object) -> None:
        if not in_custom_function():
            return
        within.add(frame)
        if frame.f_back not in within and _has_own_derivative(frame.f_code):
            given = leaves(list(frame.f_locals.values()))
            if any(isinstance(x, Traced) for x in given):
                found.append(f"{frame.f_code.co_filename}:{frame.f_code.co_firstlineno}")

    previous = sys.gettrace()
    sys.settrace(watch)
    try:
        with forward_ad._set_fwd_grad_enabled(True):  # The caller may be such a forward itself.
            returned = _call(function, trace)
    finally:
        sys.settrace(previous)
    if found:
        trace.refuse(f"the custom autograd.Function at {found[0]}", "its backward would not run")
    return returned


def _result_of(function: Callable[..., Any], trace: _Trace) -> Any:
    if not trace.differentiates:
        return _call(function, trace)
    if not trace.captures.copies:  # A second call would be recorded too.
        return _call_watched(function, trace)
    # Watching is slow. Every autograd.Function makes a node, and few callables do otherwise.
    nodes = _get_sequence_nr()
    returned = _call(function, trace)
    if _get_sequence_nr() != nodes:
        _call_watched(function, _Trace(trace.role, Captures(trace.captures.device)))
    return returned


def trace_function(role: str, function: Callable[..., Any], captures: Captures) -> str:
    """`role` is "mask_mod" or "score_mod"."""
    trace = _Trace(role, captures)
    returned = _result_of(function, trace)
    result = trace.value_of(returned)
    if not isinstance(result, Value) or result.length is not None:
        raise TypeError(
            f"{role}: expected a single value as the result, found {type(returned).__name__}"
        )
    if role == "mask_mod" and result.kind != "bool":
        raise TypeError(f"mask_mod: expected a boolean as the result, found {returned!r}")
    return trace.body.text(result)
