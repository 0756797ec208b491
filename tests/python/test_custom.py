"""Block lists, mask_mod and score_mod from Python."""

import dataclasses

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask

import attnjit
from tests.support.checks import assert_learns, assert_right, assert_trains, inputs, noise, with_lse


def causal(_b, _h, i, j):
    return i >= j


def listed(counts, indices):
    return [
        sorted(row[:count].tolist())
        for count, row in zip(counts.flatten(), indices.flatten(0, 2), strict=True)
    ]


def test_functions_combine_with_every_built_in_option(device):
    q, k, v = inputs(queries=200, keys=230, heads=4, key_heads=2, device=device)
    assert_trains(
        q,
        k,
        v,
        mask_mod=lambda b, h, i, j: (i + j + b) // 50 % 3 != h,
        score_mod=lambda s, b, _h, i, j: s * (1 + b / 4) + torch.sin(s + (i - j) % 4),
        q_starts=[0, 60, 200],
        kv_starts=[0, 80, 230],
        kv_lengths=[80, 140],
        window=(90, 30),
        softcap=5.0,
        dropout=0.2,
        dropout_state=(1, 2),
        bias=noise(4, 200, 230, device=device),
        alibi_slopes=torch.full((4,), 0.02, device=device),
        sinks=noise(4, dtype=torch.float32, device=device),
    )


def test_built_lists_are_flex_attentions(device):
    documents = torch.arange(384, device=device) // 150

    def mask(b, h, i, j):
        return (documents[i] == documents[j]) & (i + 64 * h >= j) | (j < 130 * b)

    theirs = create_block_mask(mask, 2, 3, 384, 384, device, BLOCK_SIZE=(64, 32))
    options = {"batch": 2, "heads": 3, "block_size": (64, 32), "device": device}
    for compact in (False, True):
        ours = attnjit.build_blocks(mask, 384, 384, compact=compact, **options)
        assert listed(ours.mask_block_cnt, ours.mask_block_idx) == listed(
            theirs.kv_num_blocks, theirs.kv_indices
        )
        assert listed(ours.full_block_cnt, ours.full_block_idx) == listed(
            theirs.full_kv_num_blocks, theirs.full_kv_indices
        )
    assert ours.full_block_idx.shape[3] == ours.full_block_cnt.max() < 12
    with pytest.raises(
        ValueError, match="heads: expected a count, since the mask function reads h"
    ):
        attnjit.build_blocks(mask, 384, 384, batch=2, device=device)
    first_only = attnjit.build_blocks(mask, 384, 384, **options | {"batch": 1})
    with pytest.raises(ValueError, match="built for batch=1, and q has 2"):
        attnjit.attention(*inputs(2, 384, 384, 3, 3, device=device), block_mask=first_only)


def test_a_block_mask_for_a_longer_input_serves_or_is_refused(device):
    blocks = create_block_mask(causal, None, None, 256, 256, device)
    q, k, v = inputs(queries=200, keys=200, device=device)
    grad_lse = noise(1, 2, 200, dtype=torch.float32, device=device)
    out, _, _ = assert_trains(q, k, v, grad_lse, block_mask=blocks, mask_mod=causal)
    assert torch.equal(out, attnjit.attention(q, k, v, block_mask=blocks, check=True))
    with pytest.raises(ValueError, match=r"mask_block_cnt: expected the shape \[1, 2, 1\]"):
        attnjit.attention(q[:, :100], k, v, block_mask=blocks)
    with pytest.raises(ValueError, match="expected lengths up to its own"):
        attnjit.attention(q, k, v, block_mask=attnjit.build_blocks(causal, 199, 200, device=device))
    with pytest.raises(ValueError, match="block_mask has another of its own"):
        attnjit.attention(q, k, v, block_mask=blocks, mask_mod="q_idx > kv_idx")


def test_text_reads_tensors_and_scalars_which_the_lists_remember(device):
    q, k, v = inputs(queries=200, keys=200, device=device)
    ends = torch.arange(200, device=device, dtype=torch.int32).flip(0)
    blocks = attnjit.build_blocks(
        "kv_idx < ends[q_idx] + more",
        200,
        200,
        tensors={"ends": ends},
        scalars={"more": 3},
        device=device,
    )
    out, lse = with_lse(
        q=q, k=k, v=v, block_mask=blocks, score_mod="score * gain", scalars={"gain": 0.5}
    )
    assert_right(out, lse, q, k, v, mask_mod=lambda _b, _h, i, j: j < ends[i] + 3, scale=1 / 16)
    picture = attnjit.draw_mask(q, k, v, block_mask=blocks)
    assert picture["text"].splitlines()[:2] == ["▒▒▒▒", "▒▒ ·"]
    assert picture["density"] == 0.75
    with pytest.raises(ValueError, match="more: expected the one that block_mask was built with"):
        attnjit.attention(q, k, v, block_mask=blocks, scalars={"more": 90})
    repeated = dataclasses.replace(blocks, mask_block_idx=torch.zeros_like(blocks.mask_block_idx))
    with pytest.raises(ValueError, match="expected each block once"):
        attnjit.attention(q, k, v, block_mask=repeated, check=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_learned_tensors_get_their_gradients_and_the_same_bits_each_time(device, dtype):
    def relative(table, gain):
        def score_mod(s, _b, h, i, j):
            return gain * torch.tanh(s + table[h, (i - j).clamp(-8, 8)]) * table[0, j % 3]

        return score_mod

    q, k, v = inputs(
        batch=2, queries=90, keys=100, key_heads=1, size=16, dtype=dtype, device=device
    )
    tables = noise(2, 17, dtype=dtype, device=device), torch.tensor(1.5, device=device)
    assert_learns(relative, tables, q, k, v, mask_mod=causal, softcap=9.0)


def test_a_tensor_that_only_masks_has_a_gradient_of_zero(device):
    limit = torch.tensor(30.5, device=device, requires_grad=True)
    out = attnjit.attention(*inputs(device=device), mask_mod=lambda _b, _h, _i, j: j < limit)
    assert torch.autograd.grad(out.sum(), limit) == (0,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask_mod": ""}, "mask_mod: expected a callable or CUDA C"),
        ({"block_mask": torch.ones(2)}, "block_mask: expected attnjit.BlockLists or a BlockMask"),
        ({"mask_mod": "true", "tensors": [1]}, "tensors: expected a dict"),
        ({"mask_mod": "true", "tensors": {"t": [1]}}, "t: expected a PyTorch tensor"),
        ({"mask_mod": "true", "scalars": {"n": 2**31}}, "n: expected an int of 32 bits"),
        ({"score_mod": "scroe"}, r'score function\(1\): error: identifier "scroe"'),
    ],
)
def test_bad_options_are_named(device, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attnjit.attention(*inputs(device=device), **options)


@pytest.mark.gpu
def test_a_graph_follows_the_lists_and_tensors_as_they_change():
    q, k, v = inputs(queries=1000, keys=1000, device="cuda")
    reach = torch.tensor(100, device="cuda")

    def mask(_b, _h, i, j):
        return (i - j).abs() < reach

    def call():
        return with_lse(q=q, k=k, v=v, block_mask=attnjit.build_blocks(mask, 1000, 1000))

    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out, lse = call()
    reach.fill_(450)
    graph.replay()
    assert_right(out, lse, q, k, v, mask_mod=mask)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["hopper", "portable"])
@pytest.mark.parametrize("size", [32, 64, 128, 256])
def test_many_tiles_with_lists_for_each_head(family, size):
    q, k, v = inputs(2, 2500, 3000, 8, 2, size, device="cuda")
    chosen = noise(2, 8, 40, 24, device="cuda") > 1

    def mask(b, h, i, j):
        return chosen[b, h, i // 64, j // 128] & (i + 2000 > j)

    blocks = attnjit.build_blocks(
        mask, 2500, 3000, batch=2, heads=8, block_size=(64, 128), compact=True
    )
    for given in (blocks, None):
        assert_trains(q, k, v, block_mask=given, mask_mod=mask, family=family)
