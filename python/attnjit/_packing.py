"""A call's arguments as an operator takes them.

They are lists of tensors, integers and floats, with a text that says which is which. Exported
programs store that, so a new option must not change the schemas.
"""

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

_FORMAT = 1
PACKED = "Tensor[] tensors, SymInt[] integers, float[] floats, str layout"

Packed = tuple[list[Tensor], list[int], list[float], str]


def _form_of(name: str, value: Any, lists: dict[str, list[Any]]) -> Any:
    """The name of the list that took the value; or the value in a tuple; or a list of forms."""
    if isinstance(value, (tuple, list)):
        return [_form_of(name, item, lists) for item in value]
    if isinstance(value, (bool, str)):
        return (value,)
    # The compiler shows NumPy's numbers like this.
    if type(value).__name__ == "ndarray" and value.ndim == 0:
        return _form_of(name, value.item(), lists)
    if isinstance(value, Tensor):
        kind = "tensor"
    elif isinstance(value, (Integral, torch.SymInt)):
        if not -(2**63) <= value < 2**63:  # type: ignore[operator]
            return (int(value),)
        kind = "integer"
    elif isinstance(value, (Real, torch.SymFloat)):
        kind = "float"
    else:
        raise TypeError(
            f"{name}: expected a tensor, a number or text, found {type(value).__name__}"
        )
    lists[kind].append(value)
    return kind


def pack(arguments: dict[str, Any]) -> Packed:
    lists: dict[str, list[Any]] = {"tensor": [], "integer": [], "float": []}
    forms = [(name, _form_of(name, x, lists)) for name, x in arguments.items() if x is not None]
    return lists["tensor"], lists["integer"], lists["float"], repr((_FORMAT, forms))


@lru_cache(maxsize=1024)
def _read_forms(layout: str) -> list[tuple[str, Any]]:
    version, forms = ast.literal_eval(layout)
    if version != _FORMAT:
        raise ValueError(f"expected a call exported in format {_FORMAT}, found format {version}")
    return forms  # type: ignore[no-any-return]


def _value_of(form: Any, lists: dict[str, Iterator[Any]]) -> Any:
    if isinstance(form, list):
        return tuple(_value_of(item, lists) for item in form)
    return form[0] if isinstance(form, tuple) else next(lists[form])


def unpack(
    tensors: Sequence[Tensor], integers: Sequence[int], floats: Sequence[float], layout: str
) -> dict[str, Any]:
    lists = {"tensor": iter(tensors), "integer": iter(integers), "float": iter(floats)}
    return {name: _value_of(form, lists) for name, form in _read_forms(layout)}
