"""Records what a callable computes without its arguments, such as `table.exp()`, to repeat it.

The tensors that it starts from may change after tracing, as an optimiser's step changes them.
Replaying is plain PyTorch, which its compiler can trace and autograd differentiates.
"""

from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnjit._tensors import in_custom_function
from attnjit._tracing import Traced, leaves

_READS_VALUES = frozenset(
    ("item", "tolist", "numpy", "equal", "allclose", "is_nonzero", "__array__", "__contains__")
) | {f"__{kind}__" for kind in ("bool", "int", "index", "float", "complex")}


@dataclass(frozen=True)
class _Result:
    place: int  # among the tensors that all steps give


@dataclass(frozen=True, eq=False)
class _Step:
    function: Any  # or the name of a tensor's method or attribute
    is_attribute: bool
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    has_gradient: bool
    shapes: list[tuple[int, ...]]  # of its tensors


def _filled(x: Any, results: list[Tensor]) -> Any:
    if isinstance(x, _Result):
        return results[x.place]
    if isinstance(x, (tuple, list)):
        items = [_filled(item, results) for item in x]
        return items if isinstance(x, list) else tuple(items)
    return x


def _run(step: _Step, results: list[Tensor]) -> Any:
    arguments = _filled(step.arguments, results)
    options = {name: _filled(x, results) for name, x in step.options.items()}
    if not isinstance(step.function, str):
        return step.function(*arguments, **options)
    member = getattr(arguments[0], step.function)
    return member if step.is_attribute else member(*arguments[1:], **options)


def _tensors_in(x: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(x) if isinstance(leaf, Tensor)]


def _shapes_of(tensors: list[Tensor]) -> list[tuple[int, ...]]:
    return [tuple(x.shape) for x in tensors]


class _Program:
    def __init__(self) -> None:
        self.steps: list[_Step] = []

    def replay(self) -> list[Tensor]:
        results: list[Tensor] = []
        for step in self.steps:
            with torch.set_grad_enabled(step.has_gradient and torch.is_grad_enabled()):
                made = _tensors_in(_run(step, results))
            # The text holds the lengths that the callable read or reduced.
            if _shapes_of(made) != step.shapes:
                raise ValueError(
                    f"trace: expected what the callable computes to keep its shape, {step.shapes}, "
                    f"found {_shapes_of(made)}; trace it again"
                )
            results.extend(made)
        return results


@dataclass(frozen=True, eq=False)
class _Computed:
    """Stands for a named tensor that each call computes."""

    program: _Program
    place: int


def compute_stand_ins(arguments: dict[str, Any]) -> None:
    """Replaces each with its tensor. Those of one trace share a replay."""
    program = None
    results: list[Tensor] = []
    for name, x in list(arguments.items()):
        if isinstance(x, _Computed):
            if program is None or x.program is not program:
                program, results = x.program, x.program.replay()
            arguments[name] = results[x.place]


class Recorder(TorchFunctionMode):
    """Sees every call of PyTorch. A tensor is live if it is captured, or follows from one."""

    def __init__(self) -> None:
        super().__init__()
        self._program = _Program()
        self._results: list[Tensor] = []  # holding a tensor keeps its id its own
        self._places: dict[int, int] = {}
        self._constants: set[int] = set()
        self._goes_stale = False

    def _referring(self, x: Any) -> Any:
        if isinstance(x, (tuple, list)):
            return (list if isinstance(x, list) else tuple)(map(self._referring, x))
        return _Result(self._places[id(x)]) if id(x) in self._places else x

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        given = leaves((arguments, tuple(options.values())))
        if any(isinstance(x, Traced) for x in given):
            with self:  # PyTorch has left the mode, but tracing may take slices
                return Traced.__torch_function__(function, types, arguments, options)

        name = getattr(function, "__name__", "")
        live = [x for x in _tensors_in(given) if id(x) not in self._constants]
        bounds = [y for x in given if isinstance(x, slice) for y in (x.start, x.stop, x.step)]
        if any(id(x) not in self._constants for x in _tensors_in(bounds)):
            _refuse("a slice's bound from")
        if live and name in _READS_VALUES:
            _refuse(f"{name} of")
        result = function(*arguments, **options)
        made = _tensors_in(result)
        if not made and name != "__setitem__":
            return result
        if live and in_custom_function():
            _refuse("a custom autograd.Function of")

        is_attribute = name == "__get__"
        if is_attribute or getattr(Tensor, name, None) is function:
            function = function.__self__.__name__ if is_attribute else name
        named = {key: self._referring(x) for key, x in options.items()}
        call = function, is_attribute, self._referring(arguments), named
        self._program.steps.append(_Step(*call, torch.is_grad_enabled(), _shapes_of(made)))
        for x in made:
            self._places[id(x)] = len(self._results)
            self._results.append(x)
        if live:
            self._make_live(made or [arguments[0]])
        else:
            self._constants.update(map(id, made))
        return result

    def _make_live(self, written: list[Tensor]) -> None:
        # Even a view goes stale, once an optimiser gives its parameter other memory.
        self._goes_stale = True
        for x in self._results:
            if any(torch._C._is_alias_of(x, other) for other in written):  # type: ignore[attr-defined]
                self._constants.discard(id(x))

    def current(self, tensor: Tensor) -> Any:
        """The tensor, or what stands for it if it would miss later changes."""
        if self._goes_stale and id(tensor) in self._places:
            return _Computed(self._program, self._places[id(tensor)])
        return tensor


def _refuse(what: str) -> NoReturn:
    raise NotImplementedError(
        f"trace: cannot follow {what} a captured tensor, which may change later; compute it "
        "outside the callable, or give the callable itself to attention"
    )
