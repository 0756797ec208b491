"""Neighbourhoods by their definition, with the arguments of attnjit.neighbourhood_mask."""

import itertools

import torch


def places_of(grid, tile=None):
    """The coordinates of the grid's tokens, in their order."""
    places = list(itertools.product(*map(range, grid)))
    if tile:
        places.sort(key=lambda place: [x // size for x, size in zip(place, tile, strict=True)])
    return places


def order_of(grid, tile=None, text_before=0, text_after=0, **_):
    index = {place: text_before + i for i, place in enumerate(places_of(grid))}
    end = text_before + len(index)
    on_grid = [index[place] for place in places_of(grid, tile)]
    return [*range(text_before), *on_grid, *range(end, end + text_after)]


def _seen_along(size, window, step):
    """Each group of `step` tokens sees the nearest groups, and of two as near the earlier."""
    groups = range(-(-size // step))
    nearest = [sorted(groups, key=lambda x: abs(x - own))[: window // step] for own in groups]
    return torch.tensor(
        [[j // step in nearest[i // step] for j in range(size)] for i in range(size)]
    )


def dense_mask(grid, window, tile=None, step=None, text_before=0, text_after=0):
    places = torch.tensor(places_of(grid, tile))
    tokens = text_before + len(places) + text_after
    mask = torch.ones(tokens, tokens, dtype=torch.bool)
    on_grid = slice(text_before, tokens - text_after)
    for x, *sizes in zip(places.T, grid, window, step or [1] * len(grid), strict=True):
        mask[on_grid, on_grid] &= _seen_along(*sizes)[x[:, None], x]
    return mask
