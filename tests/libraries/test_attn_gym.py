"""Every mask and score function of the attn-gym package, against eager FlexAttention."""

from functools import partial

import pytest
import torch
from attn_gym import masks, mods
from attn_gym.masks.causal import create_causal_block_mask_fast
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import attnjit
from tests.support.checks import assert_gradients_close, assert_learns, assert_trains, inputs, noise

pytestmark = pytest.mark.filterwarnings(
    "ignore:flex_attention called without", "ignore:There is a performance drop"
)

LENGTH, HEADS = 256, 2


def numbers(device, *values):
    return torch.tensor(values, device=device)


def top_tiles(device):
    return noise(1, HEADS, 4, 4, device=device).float().topk(2).indices


def graph_paths(device):
    adjacency = noise(1, LENGTH, LENGTH) > 2.2
    types = torch.arange(LENGTH**2).view(1, LENGTH, LENGTH) % 5
    return [x.to(device) for x in mods.shortest_path_edge_types(adjacency, types, 3)]


MASKS = {
    "causal": lambda _: masks.causal_mask,
    "batchify": lambda _: masks.batchify_mask_mod(masks.causal_mask, 100),
    "block_diffusion": lambda _: masks.generate_block_diffusion_mask(128, 16),
    "dilated": lambda _: masks.generate_dilated_sliding_window(40, 3),
    "documents": lambda d: masks.generate_doc_mask_mod(
        masks.causal_mask, numbers(d, 0, 30, 200, 256)
    ),
    "packed_causal": lambda d: masks.generate_packed_causal_doc_mask_mod(numbers(d, 0, 30, 256)),
    "flamingo": lambda d: masks.generate_vision_cross_attention_mask_mod(
        numbers(d, [0, 90], [70, 250]), 128
    ),
    "global_window": lambda d: masks.generate_global_sliding_window(9, noise(LENGTH, device=d) > 2),
    "jetspec_tree": lambda d: masks.generate_jetspec_tree_causal_mask_mod(
        20, masks.build_tree_ancestor_matrix([i // 3 for i in range(LENGTH)], d)
    ),
    "jetspec_training": lambda _: masks.generate_jetspec_training_mask_mod(37, 12),
    "natten": lambda _: masks.generate_natten(16, 16, 5, 3),
    "tiled_natten": lambda _: masks.generate_tiled_natten(16, 16, 5, 5, 4, 8),
    "morton_natten": lambda _: masks.generate_morton_natten(16, 16, 5, 7),
    "prefix_lm": lambda _: masks.generate_prefix_lm_mask(70),
    "shared_prefix": lambda d: masks.generate_shared_prefix_mask_mod(
        numbers(d, 0, 60, 150, 256), numbers(d, 0, 0, 0)
    ),
    "sliding_window": lambda _: masks.generate_sliding_window(50),
    "sta_2d": lambda _: masks.generate_sta_mask_mod_2d((16, 12), (8, 8), (4, 4), 40),
    "sta_3d": lambda _: masks.generate_sta_mask_mod_3d((6, 6, 6), (4, 2, 6), (2, 2, 2), 30),
    "spatial_head": lambda _: masks.generate_spatial_head_mask_mod(16, 8, 30, 2, True, 16),
    "temporal_head": lambda _: masks.generate_temporal_head_mask_mod(16, 8, 30, 2),
    "vsa": lambda d: masks.generate_vsa_mask_mod(top_tiles(d), 64, numbers(d, 64, 20, 64, 1)),
}

BLOCK_MASKS = {
    "causal": lambda d: (
        create_causal_block_mask_fast(1, HEADS, LENGTH, LENGTH, d),
        masks.causal_mask,
    ),
    "vsa": lambda d: (
        masks.create_vsa_block_mask(top_tiles(d), 64, 4),
        masks.generate_vsa_mask_mod(top_tiles(d), 64),
    ),
    "vsa_flash": lambda d: (
        masks.create_vsa_flash_block_mask(top_tiles(d), 64, 4, 32, numbers(d, 64, 20, 64, 1)),
        MASKS["vsa"](d),
    ),
}

# Each gives the shapes of its learned tensors, and makes the function from those and the device.
SCORES = {
    "activation": ((), lambda _: mods.generate_activation_score_mod()),
    "alibi": ((), lambda _: mods.generate_alibi_bias(HEADS)),
    "softcap": ((), lambda _: mods.generate_tanh_softcap(2)),
    "approximate_softcap": ((), lambda _: mods.generate_tanh_softcap(2, approx=True)),
    "sandwich": ((), lambda d: mods.generate_sandwich_bias(HEADS, LENGTH, device=d)),
    "graphormer_spatial": (
        [(HEADS, 5)],
        lambda d, table: mods.generate_graphormer_spatial_bias(table, graph_paths(d)[1].int()),
    ),
    "graphormer_edge": (
        [(HEADS, 3, 5)],
        lambda d, table: mods.generate_graphormer_edge_bias(table, *graph_paths(d)),
    ),
    "mla_rope": (
        [(1, HEADS, LENGTH, 4), (1, 1, LENGTH, 4)],
        lambda _, queries, keys: mods.generate_mla_rope_score_mod(queries, keys, HEADS, 0.3),
    ),
}


def assert_matches_flex(device, score_mod=None, mask_mod=None, their_score_mod=None, **options):
    """Eager FlexAttention has a backward only on the GPU."""
    tensors = inputs(queries=LENGTH, keys=LENGTH, heads=HEADS, size=16, device=device)
    ours = [x.requires_grad_(device == "cuda") for x in tensors]
    theirs = [x.detach().float().transpose(1, 2).requires_grad_(device == "cuda") for x in tensors]
    blocks = mask_mod and create_block_mask(mask_mod, 1, HEADS, LENGTH, LENGTH, device)
    expected = flex_attention(*theirs, their_score_mod or score_mod, blocks).transpose(1, 2)
    found = attnjit.attention(*ours, score_mod=score_mod, **{"block_mask": blocks} | options)
    results = [{"out": x.detach()} for x in (found, expected)]
    if device == "cuda":
        grad_out = noise(*found.shape, device=device, seed=7)
        results[0] |= zip("qkv", torch.autograd.grad(found, ours, grad_out), strict=True)
        gradients = torch.autograd.grad(expected, theirs, grad_out.float())
        results[1] |= zip("qkv", (x.transpose(1, 2) for x in gradients), strict=True)
    assert_gradients_close(*results, found.dtype)


def test_the_tables_cover_the_package():
    generators = {
        name for module in (masks, mods) for name in vars(module) if name.startswith("generate_")
    }
    tables = (*MASKS.values(), *(make for _, make in SCORES.values()))
    assert generators <= {name for make in tables for name in make.__code__.co_names}


@pytest.mark.parametrize("name", MASKS)
def test_masks(device, name):
    assert_matches_flex(
        device, mask_mod=MASKS[name](device), schedule="block_n=32" * (device == "cpu")
    )


@pytest.mark.parametrize("name", BLOCK_MASKS)
def test_block_masks(device, name):
    blocks, same_mask = BLOCK_MASKS[name](device)
    assert_matches_flex(device, mask_mod=same_mask, block_mask=blocks, check=True)


@pytest.mark.parametrize("name", SCORES)
def test_scores(device, name):
    shapes, make = SCORES[name]
    tables = [noise(*shape, dtype=torch.float32, device=device) for shape in shapes]
    # Eager FlexAttention cannot differentiate the approximate tanh, which there is the exact one.
    theirs = SCORES["softcap"][1](device) if name == "approximate_softcap" else None
    schedule = "block_n=32" * (device == "cpu")
    assert_matches_flex(device, make(device, *tables), their_score_mod=theirs, schedule=schedule)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name, (shapes, _) in SCORES.items() if shapes])
def test_learned_scores(name):
    shapes, make = SCORES[name]
    tables = [noise(*shape, dtype=torch.float32, device="cuda") for shape in shapes]
    tensors = inputs(queries=LENGTH, keys=LENGTH, heads=HEADS, size=16, device="cuda")
    assert_learns(partial(make, "cuda"), tables, *tensors)


@pytest.mark.gpu
@pytest.mark.parametrize("name", MASKS)
def test_masks_without_lists(name):
    tensors = inputs(queries=LENGTH, keys=LENGTH, heads=HEADS, size=16, device="cuda")
    assert_trains(*tensors, mask_mod=MASKS[name]("cuda"))
