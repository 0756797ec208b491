"""Neighbourhood and sliding-tile masks, for tokens on a grid."""

import math
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from attnjit import _core
from attnjit._custom import BlockLists, pair_of

Sizes = int | Sequence[int]


def _whole(name: str, value: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name}: expected whole numbers, found {value!r:.80}") from None
    if abs(number) >= 2**63:
        raise ValueError(f"{name}: expected numbers that fit 64 bits, found {number}")
    return number


def _sizes(name: str, sizes: Sizes | None, axes: int = 1) -> list[int]:
    if sizes is None:
        return []
    return [_whole(name, x) for x in (sizes if isinstance(sizes, Sequence) else [sizes] * axes)]


def neighbourhood_mask(
    grid: Sequence[int],
    window: Sizes,
    *,
    tile: Sizes | None = None,
    step: Sizes | None = None,
    text_before: int = 0,
    text_after: int = 0,
    block_size: int | tuple[int, int] = 128,
    device: torch.device | str = "cuda",
) -> BlockLists:
    """Lists and their mask function, for `attention(block_mask=...)` at any batch size and heads.

    Sizes are in tokens. Give one for each axis of the grid, or one number for all.

    Args:
        grid: One to three axes, such as (frames, height, width).
        window: What a query sees. It is centred on the query, and moves inwards at the borders.
        tile: Tokens come tile by tile, as `token_order` gives them, and not in row-major order.
        step: The window moves by so many tokens at once, and is a multiple of that. Repeat `tile`
            for sliding-tile attention.
        text_before: Tokens before the grid's, which see all and are seen by all.
        text_after: Likewise, after them.
    """
    sizes = _sizes("grid", grid)
    height, width = (_whole("block_size", size) for size in pair_of(block_size))
    tokens, text, scalars, shapes, numbers = _core.neighbourhood_mask(
        sizes,
        _sizes("window", window, len(sizes)),
        _sizes("tile", tile, len(sizes)),
        _sizes("step", step, len(sizes)),
        _whole("text_before", text_before),
        _whole("text_after", text_after),
        height,
        width,
    )
    parts = torch.split(torch.frombuffer(numbers, dtype=torch.int32), [*map(math.prod, shapes)])
    partial_counts, partial, full_counts, full = (
        part.view(shape).to(device, copy=True) for part, shape in zip(parts, shapes, strict=True)
    )
    return BlockLists(
        partial_counts,
        partial,
        full_counts,
        full,
        (height, width),
        text,
        scalars=scalars,
        lengths=(tokens, tokens),
    )


def token_order(
    grid: Sequence[int],
    tile: Sizes,
    *,
    text_before: int = 0,
    text_after: int = 0,
    device: torch.device | str = "cuda",
) -> Tensor:
    """The int64 indices that put row-major tokens in tiled order, as in `x[:, order]`.

    `order.argsort()` puts them back. The arguments are those of `neighbourhood_mask`.
    """
    sizes = _sizes("grid", grid)
    order = _core.token_order(
        sizes,
        _sizes("tile", tile, len(sizes)),
        _whole("text_before", text_before),
        _whole("text_after", text_after),
    )
    return torch.frombuffer(order, dtype=torch.int64).to(device, copy=True)
