"""Runs a pass under vmap.

Its axis is folded into the batch where that means the same. Otherwise each entry gets a call.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit._axes import axes_of, has_functions, primal_of, swap_heads, tensors_of, with_heads_last

_RESULTS = ("out", "statistics", "tangent_out", "tangent_lse")

Results = tuple[Tensor, ...]


class Call:
    """All but the tensors, in an object that transforms do not look into."""

    def __init__(self, arguments: dict[str, Any], wanted: Sequence[str]) -> None:
        self.names = tuple(tensors_of(arguments))
        self.options = {name: x for name, x in arguments.items() if name not in self.names}
        self.wanted = tuple(wanted)  # the tensors whose gradients the pass gives

    def arguments(self, tensors: Sequence[Tensor]) -> dict[str, Any]:
        return dict(zip(self.names, tensors, strict=True)) | self.options


def _folded(call: Call, stacks: dict[str, Tensor], own: set[str]) -> list[Tensor] | None:
    """The tensors of one call with a larger batch. The stacks have vmap's axis first.

    Entries cannot share the tensors that are named in `own`.
    """
    # A dropout mask goes by the sequence's index too, and all passes must draw the same one.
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
        if is_shared and primal_of(name) not in own and count:
            folded.append(stack[0])
        elif axes.batch is not None and full.shape[1] == batch:
            folded.append(full.flatten(0, 1))
        else:
            return None
    return folded


def _laid_out(call: Call, tensors: Iterable[Tensor]) -> list[Tensor]:
    """Lists and a pass's results cannot have the gaps or repeats that a stack's views may."""
    named = zip(call.names, tensors, strict=True)
    return [x.contiguous() if x.dim() == 1 or name in _RESULTS else x for name, x in named]


def _map_stacks(
    run: Callable[..., Results], call: Call, stacks: dict[str, Tensor], own: set[str]
) -> Results:
    if (folded := _folded(call, stacks, own)) is None:
        if not (count := stacks["q"].shape[0]):
            raise ValueError("expected one entry or more for vmap, which cannot fold this call")
        entries = [
            run(call, *_laid_out(call, (x[index] for x in stacks.values())))
            for index in range(count)
        ]
        return tuple(map(torch.stack, zip(*entries, strict=True)))
    results = run(call, *_laid_out(call, folded))
    if call.wanted:
        return tuple(map(Tensor.reshape, results, (stacks[name].shape for name in call.wanted)))
    return tuple(torch.unflatten(x, 0, stacks["q"].shape[:2]) for x in results)


def map_pass(
    run: Callable[..., Results],
    count: int,
    call: Call,
    tensors: Sequence[Tensor],
    mapped_axes: Sequence[int | None],
) -> tuple[Results, int]:
    given = list(zip(call.names, tensors, mapped_axes, strict=True))
    stacks = {
        name: x.expand(count, *x.shape) if axis is None else x.movedim(axis, 0)
        for name, x, axis in given
    }
    # A tensor and its tangent must keep one shape.
    own = {primal_of(name) for name, _, axis in given if axis is not None}.union(call.wanted)
    if "heads_first" not in call.options:
        return _map_stacks(run, call, stacks, own), 0
    # Stacking and folding may copy. Models view the output as if its heads came last.
    turned = with_heads_last(stacks | call.options)
    results = _map_stacks(run, Call(turned, call.wanted), tensors_of(turned), own)
    return tuple(map(swap_heads, call.wanted or ("out", "lse", "statistics"), results)), 0
