"""PyTorch's operations by name, on values in CUDA C++. Each takes a Body, then its arguments."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import torch

from attnjit._expressions import Body, Kind, Value, literal

Operation = Callable[..., Value]

_ZERO, _ONE = literal(0), literal(1)


def _math(name: str, body: Body, x: Value) -> Value:
    return body.emit(f"{name}f({{}})", "float", body.convert(x, "float"))


def _rounding(name: str, body: Body, x: Value) -> Value:
    return _math(name, body, x) if x.kind == "float" else x


def _formula(form: str, body: Body, *values: Value, kind: Kind = "float") -> Value:
    return body.emit(form, kind, *body.promote(*values, least="float"))


def _sum(operator: Literal["+", "-"], body: Body, a: Value, b: Value, alpha: Value = _ONE) -> Value:
    return body.arithmetic(operator, a, b if alpha == _ONE else body.arithmetic("*", b, alpha))


def _divide(body: Body, a: Value, b: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return _formula("{} / {}", body, a, b)
    return body.divide(a, b, floors={"floor": True, "trunc": False}[rounding_mode])[0]


def _power(body: Body, base: Value, exponent: Value) -> Value:
    small = [literal(2), literal(3), literal(2.0), literal(3.0)]
    if exponent in small:
        base = body.promote(base, exponent)[0]
        square = body.arithmetic("*", base, base)
        return body.arithmetic("*", square, base) if small.index(exponent) % 2 else square
    if "float" in (base.kind, exponent.kind):
        return _formula("powf({}, {})", body, base, exponent)
    if base == literal(2):
        return body.shift("<<", _ONE, exponent)
    raise TypeError("of integers, only squares, cubes and powers of two are traced")


def _negate(body: Body, x: Value) -> Value:
    return _formula("-{}", body, x) if x.kind == "float" else body.arithmetic("-", _ZERO, x)


def _absolute(body: Body, x: Value) -> Value:
    if x.kind == "float":
        return _math("fabs", body, x)
    negated = _negate(body, x)
    bounds = (0, max(x.bounds[1], negated.bounds[1]))
    return body.select(body.compare("<", x, _ZERO), negated, x, bounds)


def _sign(body: Body, x: Value) -> Value:
    sign = body.arithmetic("-", body.compare(">", x, _ZERO), body.compare("<", x, _ZERO))
    return body.convert(sign, x.kind)


def _invert(body: Body, x: Value) -> Value:
    return body.emit("!{}", "bool", x) if x.kind == "bool" else body.bitwise("^", x, literal(-1))


def _logical(operator: Literal["&", "|", "^"], body: Body, a: Value, b: Value) -> Value:
    return body.bitwise(operator, body.convert(a, "bool"), body.convert(b, "bool"))


def _clamp(body: Body, x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    x = x if min is None else body.extreme(">", x, min)
    return x if max is None else body.extreme("<", x, max)


def _gelu(body: Body, x: Value, approximate: str = "none") -> Value:
    form = {
        "none": f"0.5f * {{0}} * (1 + erff({{0}} * {math.sqrt(0.5)}f))",
        "tanh": "0.5f * {0} * "
        f"(1 + tanhf({math.sqrt(2 / math.pi)}f * ({{0}} + 0.044715f * {{0}} * {{0}} * {{0}})))",
    }
    return _formula(form[approximate], body, x)


def _sigmoid(body: Body, x: Value) -> Value:
    # No exponential overflows, which would make the slope NaN.
    small = _formula("expf({0} < 0 ? {0} : -{0})", body, x)
    return _formula("({0} < 0 ? {1} : 1.f) / (1 + {1})", body, x, small)


def _softplus(body: Body, x: Value, beta: Value = _ONE, threshold: Value | None = None) -> Value:
    form = "{0} * {1} > {2} ? {0} : log1pf(expf({0} * {1})) / {1}"
    return _formula(form, body, x, beta, threshold or literal(20))


def _leaky_relu(body: Body, x: Value, negative_slope: Value | None = None) -> Value:
    return _formula("{0} > 0 ? {0} : {0} * {1}", body, x, negative_slope or literal(0.01))


def _type_of(target: Any) -> torch.dtype | None:
    """Gives none for a device, and for a number, which is a device's index or a flag."""
    if target in (bool, int, float):
        return torch.empty(0, dtype=target, device="cpu").dtype
    if isinstance(target, str) and not target.startswith(("cpu", "cuda")):
        raise TypeError(f"expected a dtype or a device, found {target!r}")
    if isinstance(target, str | torch.device | None):
        return None
    return target if isinstance(target, torch.dtype) else target.dtype


def _to(
    body: Body, x: Value, *targets: Any, dtype: Any = None, other: Any = None, **_: Any
) -> Value:
    found = [own for target in (*targets, dtype, other) if (own := _type_of(target))]
    return body.cast(x, found[0]) if found else x


def _filled(body: Body, like: Value, fill_value: Value, dtype: Any = None, **_: Any) -> Value:
    return replace(_to(body, fill_value, dtype or like), length=like.length)


def _new(body: Body, like: Value, size: Any, fill_value: Value, **options: Any) -> Value:
    if size != ():
        raise TypeError("expected the size ()")
    return _filled(body, replace(like, length=None), fill_value, **options)


def _fold(name: str, body: Body, x: Value, dim: Value | None = None) -> Value:
    if dim not in (None, _ZERO, literal(-1)):
        raise TypeError("expected the only axis")
    if name in ("any", "all"):
        step = "total | element" if name == "any" else "total & element"
        return body.reduce(step, literal(name == "all"), body.convert(x, "bool"), (0, 1))
    (x,) = body.promote(x, least="int")
    if name == "sum":
        total = body.reduce("total + element", body.convert(_ZERO, x.kind), x)
        return body.cast(total, torch.int64) if x.kind == "int" else total
    operator = ">" if name == "amax" else "<"
    is_further = f"element {operator} total || element != element"
    if not (body.has_slopes and x.kind == "float"):
        return body.reduce(f"{is_further} ? element : total", x.at("0"), x)
    # A running mean of equal extremes keeps their value, and shares the gradient among them.
    mean = "element == total && isfinite(total) ? total + (element - total) * (1.f / ++ties)"
    return body.reduce(f"{is_further} ? (ties = 1, element) : {mean} : total", x.at("0"), x)


def _dot(body: Body, a: Value, b: Value) -> Value:
    return replace(_fold("sum", body, body.arithmetic("*", a, b)), dtype=None)


def _furthest(body: Body, operator: Literal["<", ">"], a: Value, b: Value) -> Value:
    """Equal floats share the gradient."""
    furthest = body.extreme(operator, a, b)
    if furthest.kind != "float":
        return furthest
    return _formula(
        "{0} == {1} && isfinite({0}) ? {0} + 0.5f * ({1} - {0}) : {2}", body, a, b, furthest
    )


def _extreme(
    operator: Literal["<", ">"], body: Body, x: Value, other: Value | None = None
) -> Value:
    if other is None:
        return _fold("amax" if operator == ">" else "amin", body, x)
    if x.length is not None and other.length is None:
        raise TypeError("along an axis, use amax or amin")
    return _furthest(body, operator, x, other)


def _unsqueeze(_: Body, x: Value, dim: Value) -> Value:
    if x.length is not None or dim not in (_ZERO, literal(-1)):
        raise TypeError("values have one axis at most")
    return x


def _binary(method: Callable[..., Value], operator: str) -> Operation:
    return lambda body, a, other: method(body, operator, a, other)


_SMOOTH = (
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt "
    "sin cos tan asin acos atan sinh cosh tanh erf erfc"
)
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_BITS: dict[str, Literal["&", "|", "^"]] = {"and": "&", "or": "|", "xor": "^"}
_CASTS = {
    "bool": torch.bool,
    "byte": torch.uint8,
    "short": torch.int16,
    "int": torch.int32,
    "long": torch.int64,
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "float": torch.float32,
    "double": torch.float64,
}

# Each key holds the names of one operation.
_BY_NAMES: dict[str, Operation] = {
    "add": partial(_sum, "+"),
    "sub subtract": partial(_sum, "-"),
    "mul multiply": _binary(Body.arithmetic, "*"),
    "div divide truediv true_divide": _divide,
    "floordiv floor_divide": partial(_divide, rounding_mode="floor"),
    "mod remainder": lambda body, a, other: body.divide(a, other, floors=True)[1],
    "fmod": lambda body, a, other: body.divide(a, other, floors=False)[1],
    "pow": _power,
    "square": partial(_power, exponent=literal(2)),
    "reciprocal": partial(_formula, "1 / {}"),
    "neg negative": _negate,
    "abs absolute": _absolute,
    "sign": _sign,
    "invert bitwise_not": _invert,
    "logical_not": lambda body, x: _invert(body, body.convert(x, "bool")),
    "lshift bitwise_left_shift": _binary(Body.shift, "<<"),
    "rshift bitwise_right_shift": _binary(Body.shift, ">>"),
    "where": lambda body, condition, input, other: body.select(condition, input, other),
    "masked_fill": lambda body, x, mask, value: body.select(mask, body.convert(value, x.kind), x),
    "maximum": _binary(_furthest, ">"),
    "minimum": _binary(_furthest, "<"),
    "max": partial(_extreme, ">"),
    "min": partial(_extreme, "<"),
    "clamp clip clamp_min": _clamp,
    "clamp_max": lambda body, x, max: _clamp(body, x, max=max),
    "relu": lambda body, x: body.select(body.compare("<=", x, _ZERO), _ZERO, x),
    "leaky_relu": _leaky_relu,
    "elu": lambda body, x, alpha=_ONE: _formula(
        "{0} > 0 ? {0} : {1} * expm1f({0})", body, x, alpha
    ),
    "gelu": _gelu,
    "sigmoid expit": _sigmoid,
    "silu": lambda body, x: body.arithmetic("*", x, _sigmoid(body, x)),
    "softplus": _softplus,
    "log_sigmoid": lambda body, x: _negate(body, _softplus(body, _negate(body, x))),
    "round": partial(_rounding, "rint"),
    "to type type_as": _to,
    "full_like": _filled,
    "ones_like": partial(_filled, fill_value=_ONE),
    "zeros_like": partial(_filled, fill_value=_ZERO),
    "new_full": _new,
    "new_ones": partial(_new, fill_value=_ONE),
    "new_zeros": partial(_new, fill_value=_ZERO),
    "dot inner matmul": _dot,
    "mean": lambda body, x, dim=None: _divide(
        body, _fold("sum", body, x, dim), body.number(x.length or 1)
    ),
    "unsqueeze": _unsqueeze,
    "detach": Body.detach,
    "pos positive clone contiguous": lambda _, x: x,
    **{name: partial(_math, name) for name in _SMOOTH.split()},
    **{name: partial(_rounding, name) for name in ("floor", "ceil", "trunc")},
    **{
        name: partial(_formula, f"bool({name}({{}}))", kind="bool")
        for name in ("isnan", "isinf", "isfinite")
    },
    **{name: partial(_fold, name) for name in ("any", "all", "sum", "amax", "amin")},
    **{name: _binary(Body.compare, operator) for name, operator in _COMPARISONS.items()},
    **{
        f"{name} bitwise_{name}": _binary(Body.bitwise, operator)
        for name, operator in _BITS.items()
    },
    **{f"logical_{name}": partial(_logical, operator) for name, operator in _BITS.items()},
    **{names: partial(Body.cast, dtype=dtype) for names, dtype in _CASTS.items()},
}

OPERATIONS = {name: operation for names, operation in _BY_NAMES.items() for name in names.split()}

_TAKE_AXES_OR_DEVICES = frozenset(
    ("any", "all", "sum", "amax", "amin", "mean", "unsqueeze", "to", "type", "type_as")
)
_DIVISIONS = frozenset(("div", "divide", "floordiv", "floor_divide", "mod", "remainder", "fmod"))


def needs_constant(name: str, number: float) -> bool:
    """Whether tracing an operation depends on its knowing that an argument is this number."""
    if name == "pow":
        return number in (2, 3)
    return name in _TAKE_AXES_OR_DEVICES or (name in _DIVISIONS and number == 0)
