"""The mask classes, against those of the real xFormers."""

import random
from itertools import accumulate

import pytest
import torch
from xformers.ops.fmha import attn_bias as real

from attnjit.xformers import attn_bias, memory_efficient_attention
from tests.support.checks import assert_right, inputs, noise

ROOM, PAGE = 48, 16  # of each sequence's keys
NAMES = [name for name in vars(real) if name.endswith(("Mask", "TensorBias"))]


def make(classes, name, seed, device):
    """The same mask from either library, its numbers of queries and of keys, and k's length."""
    draw = random.Random(seed)
    count, window = draw.randint(1, 4), draw.randint(1, 30)
    keys = [draw.randint(1, ROOM - 8) for _ in range(count)]
    queries = [draw.randint(0, length) for length in keys[:-1]] + [draw.randint(1, keys[-1])]
    own = getattr(classes, name)
    if not name.startswith(("BlockDiagonal", "Paged")):
        shape = draw.randint(65, 90), draw.randint(65, 90)
        arguments = {
            "LowerTriangularMaskWithTensorBias": [noise(1, 2, *shape, device=device)],
            "LowerTriangularFromBottomRightLocalAttentionMask": [window],
            "LocalAttentionFromBottomRightMask": [window - 1, draw.randint(0, 9)],
        }
        return own(*arguments.get(name, [])), shape, shape[1]
    if "Keys" not in name:
        packed = classes.BlockDiagonalMask.from_seqlens(queries, keys)
        mask = {
            "BlockDiagonalMask": packed,
            "BlockDiagonalCausalMask": packed.make_causal(),
            "BlockDiagonalCausalFromBottomRightMask": packed.make_causal_from_bottomright(),
            "BlockDiagonalCausalLocalAttentionMask": packed.make_local_attention(window),
        }.get(name) or packed.make_local_attention_from_bottomright(window)
        return mask, (sum(queries), sum(keys)), sum(keys)

    total = count * ROOM
    shape = sum(queries), total
    starts = [s * ROOM + draw.randint(0, 8) for s in range(count)] + [total]
    if name.startswith("Paged"):
        pages = draw.sample(range(total // PAGE), total // PAGE)
        table = torch.tensor(pages, dtype=torch.int32, device=device).view(count, -1)
        if "Padded" in name:
            return own.from_seqlens(queries, keys, table, PAGE), shape, total
        gappy = classes.BlockDiagonalGappyKeysMask.from_seqlens(queries, starts, keys)
        return gappy.make_paged(table, PAGE, ROOM, own), shape, total
    if "Gappy" in name:
        if seed % 2:  # sequences that overlap, in any order
            starts = [draw.randint(0, total - length) for length in keys] + [total]
        return own.from_seqlens(queries, starts, keys), shape, total
    if "Local" in name:
        reaches = [window] if "Causal" in name else [window, draw.randint(0, 9)]
        return own.from_seqlens_local(queries, ROOM, keys, *reaches), shape, total
    return own.from_seqlens(queries, ROOM, keys), shape, total


def test_the_classes_are_found():
    assert len(NAMES) == 20


@pytest.mark.parametrize("name", NAMES)
def test_materialize_agrees_on_random_lengths(name, device):
    for seed in range(25):
        (ours, shape, _), (theirs, *_) = (make(x, name, seed, device) for x in (attn_bias, real))
        assert type(ours).__name__ == name
        arguments = (1, 2, *shape), torch.bfloat16, device
        assert torch.equal(ours.to(device).materialize(*arguments), theirs.materialize(*arguments))
        assert {x.__name__ for x in type(theirs).mro()} <= {x.__name__ for x in type(ours).mro()}


@pytest.mark.parametrize("name", NAMES)
def test_kernels_apply_either_librarys_mask(name, device):
    for seed in range(2, 6):
        (ours, shape, keys), (theirs, *_) = (make(x, name, seed, device) for x in (attn_bias, real))
        q, k, v = inputs(1, shape[0], keys, device=device)
        out = memory_efficient_attention(q, k, v, ours)
        assert_right(out, None, q, k, v, bias=theirs.materialize((1, 2, *shape), device=device))
        assert torch.equal(memory_efficient_attention(q, k, v, theirs), out)


def assert_shows(mask, device, sequences):
    """Each sequence has its queries' own keys, k's rows for its keys, and its reaches."""
    rows = []
    for own_keys, key_rows, left, right in sequences:
        for own in own_keys:
            rows.append(torch.full((4 * PAGE,), -torch.inf, device=device))
            rows[-1][key_rows[max(own - left, 0) : own + right + 1]] = 0
    bias = torch.stack(rows)
    assert torch.equal(mask.to(device).materialize(bias.shape, device=device), bias)
    q, k, v = inputs(1, len(rows), 4 * PAGE, device=device)
    assert_right(memory_efficient_attention(q, k, v, mask), None, q, k, v, bias=bias)


# xFormers 0.0.36 has these two, but imports them from a package that PyPI has no build of.
def test_a_window_over_gappy_keys(device):
    own = attn_bias.BlockDiagonalLocalAttentionFromBottomRightGappyKeysMask
    mask = own.from_seqlens_local_gappy([30, 4], [2, 40, 64], [35, 20], 6, 2, device)
    sequences = (range(5, 35), [*range(2, 37)], 6, 2), (range(16, 20), [*range(40, 60)], 6, 2)
    assert_shows(mask, device, sequences)


def test_a_causal_window_over_pages(device):
    own = attn_bias.PagedBlockDiagonalCausalLocalPaddedKeysMask
    table = torch.tensor([[3, 0], [1, 2]], dtype=torch.int32, device=device)
    unpaged = attn_bias.BlockDiagonalCausalLocalAttentionPaddedKeysMask
    sequences = (
        (range(15, 20), [*range(48, 64), *range(4)], 6, 0),
        (range(29, 30), [*range(16, 46)], 6, 0),
    )
    for mask in (
        own.from_seqlens_local([5, 1], [20, 30], table, PAGE, 7),
        unpaged.from_seqlens_local([5, 1], 32, [20, 30], 7).make_paged(table, PAGE, own),
    ):
        assert_shows(mask, device, sequences)
    with pytest.raises(TypeError, match="paged_type: expected one with a window"):
        unpaged.from_seqlens_local([5], 32, [20], 7).make_paged(table[:1], PAGE, own.__base__)


def test_paged_gappy_lengths_count_from_their_starts(device):
    table = torch.tensor([[3, 0], [1, 2]], dtype=torch.int32, device=device)
    mask = attn_bias.PagedBlockDiagonalGappyKeysMask.from_seqlens([1, 1], [1, 0], [2, 1], table, 2)
    assert (mask.materialize((2, 8)) == 0).nonzero().tolist() == [[0, 0], [0, 7], [1, 2]]


def test_lengths_that_change_on_the_device_alone(device):
    same = attn_bias.BlockDiagonalMask.from_seqlens([3, 4], (3, 4))
    assert same.q_seqinfo.seqstart is same.k_seqinfo.seqstart

    make = attn_bias.BlockDiagonalGappyKeysMask.from_seqlens
    mask, overlapping = (make([6, 6], [0, 10, 20], [first, 8]) for first in (8, 15))
    mask.k_seqinfo.seqlen[0] = 15
    q, k, v = inputs(1, 12, 20, device=device)
    bias = overlapping.materialize((12, 20), device=device)
    assert_right(memory_efficient_attention(q, k, v, mask), None, q, k, v, bias=bias)
    with pytest.raises(NotImplementedError, match="overlap"):
        memory_efficient_attention(q.requires_grad_(), k, v, overlapping)


@pytest.mark.parametrize("compiles", [False, True])
def test_the_keys_may_end_within_the_last_padding(device, compiles):
    mask = attn_bias.BlockDiagonalPaddedKeysMask.from_seqlens([5, 3], 32, [20, 9])
    q, k, v = inputs(1, 8, 32 + 9, device=device)
    attend = memory_efficient_attention
    if compiles:
        attend = torch.compile(attend, fullgraph=True, backend="aot_eager")
    bias = mask.materialize((8, 64), device=device)[:, : k.shape[1]]
    assert_right(attend(q, k, v, mask), None, q, k, v, bias=bias)


def test_tensor_lists_pack_and_split(device):
    queries, keys = ([noise(2, n, 3, device=device), noise(1, 9, 3, device=device)] for n in (4, 5))
    mask, packed = attn_bias.BlockDiagonalMask.from_tensor_list(queries)
    assert torch.equal(packed, real.BlockDiagonalMask.from_tensor_list(queries)[1])
    assert all(map(torch.equal, mask.make_causal().split(packed), queries))
    assert mask.q_seqinfo.seqstart.tolist() == list(accumulate([0, 4, 4, 9]))

    mask, q, k, v = attn_bias.BlockDiagonalMask.from_tensor_lists_qkv(queries, keys)
    assert v is None
    assert all(map(torch.equal, mask.split_queries(q) + mask.split_kv(k), queries + keys))
    with pytest.raises(AssertionError, match="split_queries"):
        mask.split(q)


@pytest.mark.parametrize(
    ("error", "build"),
    [
        (ValueError, lambda x: x.LocalAttentionFromBottomRightMask(-1, 0)),
        (ValueError, lambda x: x.LowerTriangularFromBottomRightMask().make_local_attention(0)),
        (AssertionError, lambda x: x.BlockDiagonalMask.from_seqlens([1, 2], [3])),
        (AssertionError, lambda x: x.BlockDiagonalMask.from_seqlens(torch.tensor([1]))),
        (ValueError, lambda x: x.BlockDiagonalCausalFromBottomRightMask.from_seqlens([2], [1])),
        (
            RuntimeError,
            lambda x: x.BlockDiagonalMask.from_seqlens([9], [2]).make_local_attention(3),
        ),
        (AssertionError, lambda x: x.BlockDiagonalPaddedKeysMask.from_seqlens([1], 4, [5])),
        (ValueError, lambda x: x.BlockDiagonalGappyKeysMask.from_seqlens([1], [0], [5])),
    ],
)
def test_bad_masks_raise_what_xformers_raises(error, build):
    for classes in real, attn_bias:
        with pytest.raises(error):
            build(classes)
