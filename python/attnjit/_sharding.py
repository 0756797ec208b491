"""Calls on DTensors. Each rank attends to its own sequences or heads.

On each axis of the mesh, q's placement decides. If that is an even cut of the batch or of the
heads, the other tensors are cut to match. Otherwise every rank gets all of each tensor.
"""

from collections.abc import Callable
from typing import Any, Literal

from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from attnjit._axes import Axes, axes_of, has_functions, tensors_of, with_heads_last

_Cut = Literal["batch", "heads"] | None


def _axis(x: Tensor, axes: Axes, cut: _Cut) -> int | None:
    """Where x is cut, unless all parts share it."""
    full = getattr(axes, cut) if cut else None
    axis = -1 if full is None else full - (axes.rank - x.dim())
    return axis if axis >= 0 and x.shape[axis] != 1 else None


def _divides(x: Tensor, axes: Axes, cut: _Cut, size: int, parts: int) -> bool:
    """A wrong size must not be cut, which could make it one that broadcasts."""
    axis = _axis(x, axes, cut)
    if axis is None:
        return True
    is_grouped = cut == "heads" and axes.rank == 4 and not axes.broadcasts
    return x.shape[axis] % parts == 0 and (x.shape[axis] == size or is_grouped)


def _cuts(q: DTensor, tensors: dict[str, tuple[Tensor, Axes]]) -> list[_Cut]:
    cuts: list[_Cut] = []
    parts = {"batch": 1, "heads": 1}
    for index, placement in enumerate(q.placements):
        cut: _Cut = None
        if placement.is_shard(0) or (placement.is_shard(2) and q.dim() > 3):
            cut, size = ("batch", q.shape[0]) if placement.is_shard(0) else ("heads", q.shape[2])
            count = parts[cut] * q.device_mesh.size(index)
            if size % count == 0 and all(_divides(*x, cut, size, count) for x in tensors.values()):
                parts[cut] = count
            else:
                cut = None
        cuts.append(cut)
    return cuts


def _placements(x: Tensor, axes: Axes, cuts: list[_Cut]) -> list[Placement]:
    found = (_axis(x, axes, cut) for cut in cuts)
    return [Replicate() if axis is None else Shard(axis) for axis in found]


def sharded_forward(
    arguments: dict[str, Any], forward: Callable[[dict[str, Any]], tuple[Tensor, Any]]
) -> tuple[Tensor, Any]:
    """A plain tensor counts as the same on every rank."""
    if "heads_first" in arguments:
        out, lse = sharded_forward(with_heads_last(arguments), forward)
        return out.transpose(1, 2), lse
    given = tensors_of(arguments)
    mesh = next(x.device_mesh for x in given.values() if isinstance(x, DTensor))
    if not isinstance(given.get("dropout_state"), DTensor):
        given.pop("dropout_state", None)
    if has_functions(arguments):
        raise NotImplementedError("mask_mod and score_mod are not supported with DTensors")
    tensors: dict[str, tuple[Any, Axes]] = {}
    for name, x in given.items():
        axes = None if name == "out" else axes_of(name, x.dim(), given["q"].dim())
        if axes is None:
            raise NotImplementedError(f"{name}: not supported with DTensors; use to_local")
        if not isinstance(x, DTensor):
            x = DTensor.from_local(x, mesh, [Replicate()] * mesh.ndim)
        elif x.device_mesh != mesh:
            raise ValueError(f"{name}: expected a DTensor on {mesh}, found {x.device_mesh}")
        tensors[name] = x, axes

    cuts = _cuts(tensors["q"][0], tensors)
    own = {}
    for name, (x, axes) in tensors.items():
        placements = _placements(x, axes, cuts)
        # Of a tensor that the parts share, each finds its share of the gradient.
        shares = [
            Partial() if cut and p.is_replicate() else p
            for cut, p in zip(cuts, placements, strict=True)
        ]
        # On PyTorch 2.7, a backward that has nothing to redistribute fails.
        stays = list(x.placements) == placements == shares
        placed = x if stays else x.redistribute(mesh, placements)
        own[name] = placed.to_local(grad_placements=shares)
    out, lse = forward({**arguments, **own, "sharded": True})

    def whole(x: Tensor, head_axis: int) -> DTensor:
        cut_axes = {"batch": 0, "heads": head_axis}
        return DTensor.from_local(
            x, mesh, [Shard(cut_axes[cut]) if cut else Replicate() for cut in cuts]
        )

    return whole(out, 2), None if lse is None else whole(lse, 1)
