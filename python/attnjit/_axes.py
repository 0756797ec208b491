"""Where a call's tensors have their batch and their heads, for those who fold or shard them."""

from typing import Any, NamedTuple

from torch import Tensor

_MATRICES = ("q", "k", "v", "out", "grad_out")
_ROWS = ("lse", "grad_lse", "statistics")


class Axes(NamedTuple):
    """Counted in a tensor that has all `rank` axes. `heads` is the first head axis."""

    rank: int
    batch: int | None
    heads: int | None
    broadcasts: bool = True


def primal_of(name: str) -> str:
    """A tangent has the shape and the type of this tensor."""
    return name.removeprefix("tangent_")


def axes_of(name: str, rank: int, q_rank: int) -> Axes | None:
    """None for a tensor whose entries point into others, or that belongs to no such axis."""
    name = primal_of(name)
    has_heads, head_axes = q_rank > 3, max(q_rank - 3, 1)
    if name in _MATRICES:
        return Axes(rank, 0, 2 if has_heads else None, broadcasts=False)
    if name in _ROWS:
        return Axes(rank, 0, 1, broadcasts=False)
    has_groups = q_rank == 5 and rank > 2
    axes = {
        "bias": Axes(q_rank, 0, 1 if has_heads else None),
        "mask": Axes(q_rank, 0, 1 if has_heads else None),
        "key_mask": Axes(3, 0, 1) if has_groups else Axes(2, 0, None),
        "kv_lengths": Axes(1, 0, None, broadcasts=False),
        "alibi_slopes": Axes(1 + head_axes, 0, 1),
        "sinks": Axes(head_axes, None, 0),
    }.get(name)
    fits = axes and (rank == axes.rank or (rank < axes.rank and axes.broadcasts))
    return axes if fits else None


def swap_heads(name: str, x: Any) -> Any:
    """Between the two orders of an argument's axes, with `heads_first` and without."""
    return x.transpose(-3, -2) if primal_of(name) in _MATRICES else x


def with_heads_last(arguments: dict[str, Any]) -> dict[str, Any]:
    """The same call without `heads_first`."""
    if "heads_first" not in arguments:
        return arguments
    return {name: swap_heads(name, x) for name, x in arguments.items() if name != "heads_first"}


def tensors_of(arguments: dict[str, Any]) -> dict[str, Tensor]:
    return {name: x for name, x in arguments.items() if isinstance(x, Tensor)}


def has_functions(arguments: dict[str, Any]) -> bool:
    """They read the indices of the sequence and of the head, which folding or sharding changes."""
    return arguments.get("mask_mod") is not None or arguments.get("score_mod") is not None
