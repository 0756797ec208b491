"""Builds block lists from a mask function."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from attnjit import _core
from attnjit._custom import LIST_NAMES, BlockLists, Function, flatten_custom, pair_of
from attnjit._tensors import capsules, stream_of


def build_blocks(
    mask_mod: Function,
    queries: int,
    keys: int,
    *,
    batch: int | None = None,
    heads: int | None = None,
    block_size: int | tuple[int, int] = 128,
    device: torch.device | str = "cuda",
    tensors: Mapping[str, Tensor] | None = None,
    scalars: Mapping[str, float] | None = None,
    compact: bool = False,
    five_points: bool = False,
) -> BlockLists:
    """Finds a mask function's partial and full blocks, for `attention(block_mask=...)`.

    The lists hold for the values that the function reads now. Build them again when those change.

    Args:
        mask_mod: As `attention` takes it, with `tensors` and `scalars`.
        batch: Needed only if the function reads b.
        heads: Likewise, for h.
        compact: Make rows only as long as the longest list. That takes a second pass, and waits for
            the GPU.
        five_points: Ask only about each block's corners and centre. That is unsound: it can miss
            what a stride or a thin band shows or hides.
    """
    device = torch.empty(0, device=device).device
    arguments: dict[str, Any] = {"mask_mod": mask_mod, "tensors": tensors, "scalars": scalars}
    flatten_custom(arguments, device)
    reads_b, reads_h = (_core.mentions(arguments["mask_mod"] or "", index) for index in "bh")
    for name, is_missing in (
        ("batch", reads_b and batch is None),
        ("heads", reads_h and heads is None),
    ):
        if is_missing:
            raise ValueError(f"{name}: expected a count, since the mask function reads {name[0]}")
    arguments["block_size"] = height, width = pair_of(block_size)
    planes = [1 if count is None else count for count in (batch, heads)]
    if min(queries, keys, *planes) < 0 or min(height, width) < 1:
        raise ValueError("expected no negative counts, and a block size of 16 or more")
    rows = (*planes, -(-queries // height))

    def build(*widths: int) -> list[Tensor]:
        shapes = [shape for row_width in widths for shape in (rows, (*rows, row_width))]
        lists = [torch.empty(shape, dtype=torch.int32, device=device) for shape in shapes]
        named = arguments | dict(zip(LIST_NAMES, lists, strict=True))
        _core.build_blocks(capsules(named), (queries, keys), five_points, stream_of(lists[0]))
        return lists

    widths = [-(-keys // width)] * 2
    if compact and all(rows):
        widths = [int(counts.max()) for counts in build(0, 0)[::2]]
    partial_counts, partial, full_counts, full = build(*widths)
    return BlockLists(
        partial_counts,
        partial,
        full_counts,
        full,
        (height, width),
        mask_mod,
        dict(tensors or {}),
        dict(scalars or {}),
        (queries, keys),
        batch if reads_b else None,
        heads if reads_h else None,
    )
