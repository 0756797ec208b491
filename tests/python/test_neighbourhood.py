"""Neighbourhood and sliding-tile masks."""

import math
import random

import pytest
import torch

import attnjit
from tests.support.checks import (
    assert_gradients_close,
    assert_right,
    gradients_of,
    inputs,
    noise,
    with_lse,
)
from tests.support.grids import dense_mask, order_of
from tests.support.reference import reference


def random_sizes(draw):
    axes = draw.randint(1, 3)
    grid = [draw.randint(1, (200, 24, 9)[axes - 1]) for _ in range(axes)]
    tile = draw.choice([None, *([draw.randint(1, 8) for _ in grid] for _ in range(3))])
    step = draw.choice([None, tile, [draw.randint(1, 4) for _ in grid]])
    units = zip(grid, step or [1] * axes, strict=True)
    window = [unit * draw.randint(1, math.ceil(size / unit)) for size, unit in units]
    text = {name: draw.choice([0, 0, 5, 16, 40]) for name in ("text_before", "text_after")}
    return {"grid": grid, "window": window, "tile": tile, "step": step, **text}


def rows_of(counts, indices):
    pairs = zip(counts[0, 0].tolist(), indices[0, 0].tolist(), strict=True)
    return [row[:count] for count, row in pairs]


def blocks_with_any(mask, height, width):
    return (
        torch.nn.functional.max_pool2d(mask[None].float(), (height, width), ceil_mode=True)[0] > 0
    )


def test_lists_and_order_match_brute_force():
    for seed in range(150):
        draw = random.Random(seed)
        sizes, block = random_sizes(draw), [draw.choice([16, 16, 32, 48]) for _ in range(2)]
        lists = attnjit.neighbourhood_mask(**sizes, block_size=block, device="cpu")
        mask = dense_mask(**sizes)
        shows, hides = blocks_with_any(mask, *block), blocks_with_any(~mask, *block)
        for counts, indices, blocks in [
            (lists.mask_block_cnt, lists.mask_block_idx, shows & hides),
            (lists.full_block_cnt, lists.full_block_idx, ~hides),
        ]:
            assert rows_of(counts, indices) == [x.nonzero()[:, 0].tolist() for x in blocks], sizes
            assert indices.shape[3] == max(counts.max(), 1)
        del sizes["window"], sizes["step"]
        assert attnjit.token_order(**sizes, device="cpu").tolist() == order_of(**sizes), sizes


def test_sliding_tiles_of_a_video_have_only_full_blocks():
    tile = 6, 8, 8
    lists = attnjit.neighbourhood_mask(
        (30, 48, 80), (18, 24, 24), tile=tile, step=tile, text_after=256, device="cpu"
    )
    assert not lists.mask_block_cnt.any()
    assert lists.full_block_cnt[0, 0].tolist() == [27 * 3 + 2] * 900 + [902] * 2


def test_a_million_tokens_take_memory_for_their_own_blocks_only():
    lists = attnjit.neighbourhood_mask((1024, 1024), 7, tile=(8, 16), device="cpu")
    assert lists.mask_block_idx.shape == (1, 1, 8192, 9)


CALLS = {
    "image": {"grid": (13, 17), "window": (5, 6)},
    "tiles_that_do_not_divide": {"grid": (5, 6, 7), "window": (3, 4, 5), "tile": (2, 4, 3)},
    "sliding_tiles": {"grid": (5, 8, 7), "window": (4, 4, 6), "tile": (2, 4, 2), "step": (2, 4, 2)},
    "steps_in_row_major_order": {"grid": (10, 19), "window": (6, 9), "step": (2, 3)},
    "line": {"grid": (150,), "window": (41,), "tile": (500,), "text_before": 21, "text_after": 9},
}


@pytest.mark.parametrize("sizes", CALLS.values(), ids=CALLS)
def test_forward(sizes, device):
    mask = dense_mask(**sizes).to(device)
    q, k, v = inputs(1, *mask.shape, device=device)
    lists = attnjit.neighbourhood_mask(**sizes, block_size=(32, 16), device=device)
    assert_right(*with_lse(q=q, k=k, v=v, block_mask=lists), q, k, v, mask=mask)


def test_training_in_tiled_order_gives_what_row_major_order_would(device):
    sizes = {"grid": (3, 7, 9), "text_before": 7, "text_after": 20}
    mask = dense_mask(**sizes, window=(2, 3, 5)).to(device)
    tensors = dict(zip("qkv", inputs(1, *mask.shape, device=device), strict=True))
    sizes |= {"tile": (2, 4, 4), "device": device}
    lists = attnjit.neighbourhood_mask(**sizes, window=(2, 3, 5))
    order = attnjit.token_order(**sizes)

    def attend(q, k, v):
        out, lse = with_lse(q=q[:, order], k=k[:, order], v=v[:, order], block_mask=lists)
        return out[:, order.argsort()], lse[..., order.argsort()]

    grad_out = noise(*tensors["q"].shape, device=device, seed=7)
    out, lse, found = gradients_of(attend, tensors, grad_out)
    assert_right(out, lse, **tensors, mask=mask)
    exact = {name: x.double() for name, x in tensors.items()} | {"mask": mask}
    assert_gradients_close(found, gradients_of(reference, exact, grad_out)[2], out.dtype)


@pytest.mark.parametrize(
    ("sizes", "error", "message"),
    [
        ({"grid": ()}, ValueError, "grid: expected 1 to 3 axes"),
        ({"grid": (4,) * 9}, ValueError, "grid: expected 1 to 3 axes"),
        ({"grid": (8, 0)}, ValueError, r"grid: expected sizes from 1 .* found \[8, 0\]"),
        ({"grid": (2**29,) * 3}, ValueError, "grid: expected 536870912 tokens at most"),
        ({"grid": (2**64, 8)}, ValueError, "grid: expected numbers that fit 64 bits"),
        ({"grid": (8, 4.5)}, TypeError, "grid: expected whole numbers, found 4.5"),
        ({"window": (3, 3, 3)}, ValueError, "window: expected a size for each of the grid's 2"),
        ({"window": (9, 3)}, ValueError, r"window: expected sizes up to the grid's \[8, 10\],"),
        ({"window": 12, "step": 4}, ValueError, "rounded up to whole steps"),
        ({"step": 4}, ValueError, "window: expected multiples of the step .* not tiles"),
        ({"step": (1, -1)}, ValueError, "step: expected sizes from 1"),
        ({"tile": (4,)}, ValueError, "tile: expected a size for each"),
        ({"text_after": -1}, ValueError, "text_after: expected a count from 0 up"),
        ({"block_size": (16, 24)}, ValueError, "block_size: expected multiples of 16"),
        ({"grid": (4096, 4096), "text_before": 1}, ValueError, "use larger blocks"),
    ],
)
def test_bad_sizes(sizes, error, message):
    with pytest.raises(error, match=message):
        attnjit.neighbourhood_mask(**{"grid": (8, 10), "window": 3} | sizes, device="cpu")
