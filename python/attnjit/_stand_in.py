"""What the modules that stand in for other libraries share."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit._attention import attend
from attnjit._tensors import needs_gradient, refuse_tangents


class InputError(ValueError, RuntimeError, AssertionError):
    """Bad input, in each of the types that those libraries' users catch."""


def attend_for_library(
    q: Tensor, k: Tensor, v: Tensor, options: Mapping[str, Any], wants_lse: bool = False, **own: Any
) -> tuple[Tensor, Any]:
    try:
        return attend(q, k, v, options, wants_lse, **own)
    except ValueError as error:
        raise InputError(str(error)) from None


def require_tensors(**tensors: object) -> None:
    for name, x in tensors.items():
        if not isinstance(x, Tensor):
            raise TypeError(f"{name}: expected a PyTorch tensor, found {type(x).__name__}")
        if x.is_nested:
            raise NotImplementedError(
                f"{name}: nested tensors are not supported; give attnjit.attention their values, "
                "with q_starts and kv_starts"
            )


def number_of(name: str, x: Any) -> Any:
    """Takes a tensor or a NumPy array for a number, unless that would lose a gradient."""
    if x is None or isinstance(x, (int, float)) or not hasattr(x, "shape"):
        return x
    if isinstance(x, Tensor) and needs_gradient(x):
        hint = "multiply the queries by it instead" if name.endswith("scale") else "detach it"
        raise TypeError(f"{name}: expected a number, found a tensor that requires grad; {hint}")
    refuse_tangents(name, (x,))
    if any(size != 1 for size in x.shape):
        raise TypeError(f"{name}: expected one number, found the shape {list(x.shape)}")
    return x.item()


def common_rank(q: Tensor, k: Tensor, v: Tensor) -> int:
    ranks = q.dim(), k.dim(), v.dim()
    if min(ranks) < 2:
        raise InputError(f"expected q, k and v to have 2 or more axes, found {list(ranks)}")
    return max(ranks)


def with_axes(x: Tensor, count: int) -> Tensor:
    """Puts axes of size one in front."""
    return x if x.dim() >= count else x[(None,) * (count - x.dim())]


def outer_shape(tensors: Sequence[Tensor], inner_axes: int) -> Sequence[int]:
    """What the axes before the inner ones broadcast to."""
    first, *others = [x.shape[: x.dim() - inner_axes] for x in tensors]
    if all(other == first for other in others):
        return first
    try:
        return torch.broadcast_shapes(first, *others)  # type: ignore[no-any-return,no-untyped-call]
    except RuntimeError:
        shapes = ", ".join(str(list(x.shape)) for x in tensors)
        raise InputError(
            f"expected q, k and v whose leading axes broadcast, found {shapes}"
        ) from None


def fold_batch(x: Tensor, outer: Sequence[int], inner_axes: int) -> Tensor:
    """Makes one axis of the outer ones. It has size one if they all have."""
    x = with_axes(x, len(outer) + inner_axes)
    if len(outer) == 1:
        return x
    own, inner = x.shape[: len(outer)], x.shape[len(outer) :]
    if all(size == 1 for size in own):
        return x.reshape(1, *inner)
    return x.expand(*outer, *inner).flatten(0, len(outer) - 1)


def require_broadcast(name: str, x: Tensor, shape: Sequence[int]) -> None:
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.dim() > len(shape) or any(own != 1 and own != size for own, size in pairs):
        raise InputError(
            f"{name}: expected a shape that broadcasts to {list(shape)}, found {list(x.shape)}"
        )
