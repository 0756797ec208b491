"""Values in CUDA C++, with PyTorch's arithmetic on them.

A value is a bool, a float32 or an integer. Integers wrap as their PyTorch type does, and carry
bounds, so that most can be C++ ints and divide without a care for signs.
"""

from __future__ import annotations

import ctypes
import functools
import math
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import torch

if TYPE_CHECKING:
    from collections.abc import Callable

Kind = Literal["bool", "int", "float"]
Bounds = tuple[int, int]

INT32: Bounds = (-(2**31), 2**31 - 1)
INT64: Bounds = (-(2**63), 2**63 - 1)
LOOP_INDEX = "i"

_INTEGERS = {
    torch.uint8: "unsigned char",
    torch.int8: "signed char",
    torch.int16: "short",
    torch.int32: "int",
    torch.int64: "long long",
}


@dataclass(frozen=True)
class Value:
    text: str
    kind: Kind
    bounds: Bounds = (0, 1)
    length: int | None = None  # of a vector, whose text gives its element LOOP_INDEX
    has_score: bool = False  # in it
    factors: tuple[Value, ...] = ()  # of a product of floats
    dtype: torch.dtype | None = None  # which a Python number lacks, as does an unfinished result

    def at(self, index: str) -> Value:
        return replace(
            self, text=re.sub(rf"\b{LOOP_INDEX}\b", index, self.text), length=None, factors=()
        )


def fits(bounds: Bounds, limits: Bounds) -> bool:
    return limits[0] <= bounds[0] and bounds[1] <= limits[1]


def kind_of(dtype: torch.dtype) -> Kind:
    if dtype in _INTEGERS:
        return "int"
    if dtype == torch.bool:
        return "bool"
    if dtype.is_floating_point and dtype.itemsize <= torch.float32.itemsize:
        return "float"
    raise TypeError(f"kernels have no {dtype}; use float32 or int64")


def bounds_of(dtype: torch.dtype) -> Bounds:
    return (torch.iinfo(dtype).min, torch.iinfo(dtype).max) if dtype in _INTEGERS else (0, 1)


def result_type(kind: Kind, operands: list[Value]) -> torch.dtype:
    """As PyTorch promotes: a vector's type goes before a single value's, and a number has none."""
    if kind != "int":
        return torch.bool if kind == "bool" else torch.float32
    typed = [(x.dtype, x.length) for x in operands if x.dtype and x.kind == "int"]
    dtypes = [dtype for dtype, length in typed if length] or [dtype for dtype, _ in typed]
    return functools.reduce(torch.promote_types, dtypes or [torch.int64])


def as_float32(number: float) -> float:
    return ctypes.c_float(number).value


def literal(number: float) -> Value:
    if isinstance(number, bool):
        return Value(str(number).lower(), "bool")
    if isinstance(number, int):
        bounds = (number, number)
        if not fits(bounds, INT64):
            raise OverflowError(f"{number} does not fit 64 bits")
        text = f"({number + 1} - 1)" if number in (INT32[0], INT64[0]) else f"({number})"
        return Value(text if number < 0 else str(number), "int", bounds)
    rounded = as_float32(number)
    if not math.isfinite(rounded):
        return Value("NAN" if math.isnan(rounded) else f"({'-' * (rounded < 0)}INFINITY)", "float")
    return Value(f"({rounded:#.9g}f)", "float")


class Body:
    """A function's statements, each of which names a value."""

    def __init__(self, has_slopes: bool, number: Callable[[int], Value]) -> None:
        self.has_slopes = has_slopes  # `float` is then a dual number
        self.number = number  # for one that may differ in the next call, such as a length
        self._names: dict[str, str] = {}

    def emit(self, form: str, kind: Kind, *parts: Value, bounds: Bounds = (0, 1)) -> Value:
        """`form` has a field for each part. A vector stays an expression, for its loop."""
        text = form.format(*(part.text for part in parts))
        lengths = {part.length for part in parts} - {None}
        if len(lengths) > 1:
            raise ValueError(f"expected vectors of one length, found {lengths}")
        has_score = any(part.has_score for part in parts)
        if lengths:
            return Value(f"({text})", kind, bounds, lengths.pop(), has_score)
        name = self._names.setdefault(text, f"x{len(self._names)}")
        return Value(name, kind, bounds, None, has_score)

    def text(self, result: Value) -> str:
        """With only the statements that the result needs."""
        lines = [f"return {result.text};"]
        needed = set(re.findall(r"\bx\d+", result.text))
        for text, name in reversed(self._names.items()):
            if name in needed:
                lines.append(f"const auto {name} = {text};")
                needed.update(re.findall(r"\bx\d+", text))
        return "\n".join(reversed(lines))

    def convert(self, x: Value, kind: Kind) -> Value:
        if x.kind == kind:
            return x
        if kind == "bool":
            return self.emit("{} != 0", kind, x)
        if kind == "float":
            is_literal = x.kind == "int" and x.bounds[0] == x.bounds[1] and x.length is None
            return literal(float(x.bounds[0])) if is_literal else self.emit("float({})", kind, x)
        if x.kind == "bool":
            return self.emit("int({})", kind, x)
        return self.emit("(long long)({})", kind, x, bounds=INT64)

    def cast(self, x: Value, dtype: torch.dtype) -> Value:
        x, bounds = self.convert(x, kind_of(dtype)), bounds_of(dtype)
        if x.kind == "int" and not fits(x.bounds, bounds):
            x = self.emit(f"+({_INTEGERS[dtype]})({{}})", "int", x, bounds=bounds)
        if x.kind == "float" and dtype not in (torch.float32, x.dtype):
            x = self._narrow(x, torch.finfo(dtype))
        return replace(x, dtype=dtype)

    def _narrow(self, x: Value, limits: torch.finfo) -> Value:
        """Rounds to a narrower float, and keeps the slope."""
        plain = self.detach(x)
        power = self.emit("__uint_as_float(__float_as_uint({}) & 0x7f800000)", "float", plain)
        least, step, most = map(literal, (limits.tiny, limits.eps, limits.max))
        unit = self.emit("fmaxf({}, {}) * {}", "float", power, least, step)
        near = self.emit("rintf({0} / {1}) * {1}", "float", plain, unit)
        near = self.emit("fabsf({0}) > {1} ? {0} * INFINITY : {0}", "float", near, most)
        return self.emit("isfinite({1}) ? {0} + ({2} - {1}) : {0}", "float", x, plain, near)

    def detach(self, x: Value) -> Value:
        if self.has_slopes and x.kind == "float":
            return replace(self.emit("float({}).value", x.kind, x), dtype=x.dtype)
        return x

    def promote(self, *values: Value, least: Kind = "bool") -> list[Value]:
        order: list[Kind] = ["bool", "int", "float"]
        kind = max(least, *(x.kind for x in values), key=order.index)
        return [self.convert(x, kind) for x in values]

    def integer(self, operator: str, a: Value, b: Value, bounds: Bounds) -> Value:
        """Works in the narrowest type that holds the result, or wraps as int64 does."""
        if not fits(bounds, INT64):
            form = f"(long long)((unsigned long long)({{}}) {operator} {{}})"
            return self.emit(form, "int", a, b, bounds=INT64)
        if fits(bounds, INT32):
            return self.emit(f"int({{}} {operator} {{}})", "int", a, b, bounds=bounds)
        return self.emit(f"(long long)({{}}) {operator} {{}}", "int", a, b, bounds=bounds)

    def arithmetic(self, operator: Literal["+", "-", "*"], a: Value, b: Value) -> Value:
        if a.kind == b.kind == "bool" and operator != "-":
            return self.bitwise("|" if operator == "+" else "&", a, b)
        a, b = self.promote(a, b, least="int")
        if a.kind == "float":
            return self._float_arithmetic(operator, a, b)
        ends = [{"+": x + y, "-": x - y, "*": x * y}[operator] for x in a.bounds for y in b.bounds]
        return self.integer(operator, a, b, (min(ends), max(ends)))

    def _float_arithmetic(self, operator: str, a: Value, b: Value) -> Value:
        """Only a score's arithmetic is fused. The rest may become an index, so rounds as usual."""
        if operator == "*":
            return replace(self.emit("{} * {}", "float", a, b), factors=(a, b))
        sign = operator.strip("+")
        if (a.has_score or b.has_score) and b.factors:
            return self.emit(f"fmaf({sign}{{}}, {{}}, {{}})", "float", *b.factors, a)
        if (a.has_score or b.has_score) and a.factors:
            return self.emit(f"fmaf({{}}, {{}}, {sign}{{}})", "float", *a.factors, b)
        return self.emit(f"{{}} {operator} {{}}", "float", a, b)

    def bitwise(self, operator: Literal["&", "|", "^"], a: Value, b: Value) -> Value:
        a, b = self.promote(a, b)
        if a.kind == "float":
            raise TypeError(f"{operator} takes no floats")
        if a.kind == "bool":
            return self.emit(f"bool({{}} {operator} {{}})", "bool", a, b)
        caps = [x.bounds[1] for x in (a, b) if x.bounds[0] >= 0]
        top = 2 ** max(max(x, ~x).bit_length() for x in (*a.bounds, *b.bounds)) - 1
        if operator == "&" and caps:
            return self.integer(operator, a, b, (0, min(caps)))
        return self.integer(operator, a, b, (0 if len(caps) == 2 else ~top, top))

    def shift(self, operator: Literal["<<", ">>"], a: Value, b: Value) -> Value:
        a, b = self.promote(a, b, least="int")
        if a.kind == "float":
            raise TypeError(f"{operator} takes no floats")
        if not fits(b.bounds, (0, 63)):  # such counts shift everything out
            in_range = self.emit("(unsigned long long)({}) < 64", "bool", b)
            count = self.emit("int({} ? {} : 63)", "int", in_range, b, bounds=(0, 63))
            shifted = self.shift(operator, a, count)
            return shifted if operator == ">>" else self.select(in_range, shifted, literal(0))
        ends = [x << y if operator == "<<" else x >> y for x in a.bounds for y in b.bounds]
        if b.bounds[1] >= 32:
            a = self.emit("(long long)({})", "int", a, bounds=a.bounds)
        return self.integer(operator, a, b, (min(ends), max(ends)))

    def compare(self, operator: str, a: Value, b: Value) -> Value:
        return self.emit(f"{{}} {operator} {{}}", "bool", *self.promote(a, b))

    def select(self, condition: Value, a: Value, b: Value, bounds: Bounds | None = None) -> Value:
        a, b = self.promote(a, b)
        bounds = bounds or (min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1]))
        narrows = a.kind == "int" and fits(bounds, INT32)
        form = "int({} ? {} : {})" if narrows else "{} ? {} : {}"
        return self.emit(form, a.kind, self.convert(condition, "bool"), a, b, bounds=bounds)

    def extreme(self, operator: Literal["<", ">"], a: Value, b: Value) -> Value:
        """b if it is further that way than a, or is NaN; otherwise a."""
        a, b = self.promote(a, b)
        takes_b = self.compare(operator, b, a)
        if a.kind == "float":
            takes_b = self.bitwise("|", takes_b, self.compare("!=", b, b))
        pick = min if operator == "<" else max
        return self.select(
            takes_b, b, a, (pick(a.bounds[0], b.bounds[0]), pick(a.bounds[1], b.bounds[1]))
        )

    def divide(self, a: Value, b: Value, *, floors: bool) -> tuple[Value, Value]:
        """A whole quotient and what remains. It is rounded down, or else towards zero."""
        a, b = self.promote(a, b, least="int")
        if a.kind == "float":
            rest = self.emit("fmodf({}, {})", "float", a, b)
            quotient = self.emit("rintf(({} - {}) / {})", "float", a, rest, b)
        else:
            quotient, rest = self._divide_integers(a, b)
        if not floors or (a.kind == "int" and min(a.bounds[0], b.bounds[0]) >= 0):
            return quotient, rest
        overshot = self.emit("bool(({0} != 0) & (({0} < 0) != ({1} < 0)))", "bool", rest, b)
        rest_bounds = (min(b.bounds[0] + 1, 0), max(b.bounds[1] - 1, 0))
        return (
            self.arithmetic("-", quotient, overshot),
            self.select(overshot, self.arithmetic("+", rest, b), rest, rest_bounds),
        )

    def _divide_integers(self, a: Value, b: Value) -> tuple[Value, Value]:
        if b.bounds == (0, 0):
            raise ZeroDivisionError("integer division by zero")
        natural = min(a.bounds[0], b.bounds[0]) >= 0
        if natural and fits(a.bounds, INT32):
            a = self.emit("unsigned({})", "int", a, bounds=a.bounds)
        largest = min(max(map(abs, a.bounds)) // max(b.bounds[0], 1), INT64[1])
        most_left = max(map(abs, b.bounds)) - 1
        return (
            self.integer("/", a, b, (0 if natural else -largest, largest)),
            self.integer("%", a, b, (0 if natural else -most_left, most_left)),
        )

    def reduce(self, step: str, first: Value, vector: Value, bounds: Bounds = INT64) -> Value:
        """`step` makes the next total from `total` and `element`. It may count in `ties`."""
        ctype = {"bool": "bool", "int": "long long", "float": "float"}[first.kind]
        loop = (
            f'[&] {{{{ {ctype} total = {{1}}; [[maybe_unused]] int ties = 0; _Pragma("unroll 4") '
            f"for (int {LOOP_INDEX} = 0; {LOOP_INDEX} < {{2}}; ++{LOOP_INDEX}) "
            f"{{{{ const {ctype} element = {{0}}; total = {step}; }}}} return total; }}}}()"
        )
        parts = replace(vector, length=None), first, self.number(vector.length or 1)
        return self.emit(loop, first.kind, *parts, bounds=bounds)
