"""Training where it needs real streams, gigabytes or all of a GPU's multiprocessors."""

import itertools
import random

import pytest
import torch

import attnjit
from tests.support.checks import assert_trains, gradients_of, inputs, noise, with_lse

pytestmark = pytest.mark.gpu


def assert_same_bits(a, b):
    torch.testing.assert_close(a, b, atol=0, rtol=0)


def results(q, k, v, **options):
    grad_out = noise(*q.shape[:3], v.shape[3], dtype=q.dtype, device="cuda", seed=7)
    return gradients_of(with_lse, {"q": q, "k": k, "v": v} | options, grad_out)


def assert_trains_and_repeats(*tensors, **options):
    first = assert_trains(*tensors, **options)
    for _ in range(10):  # a race would show as a difference
        assert_same_bits(first, results(*tensors, **options))


@pytest.mark.parametrize("sizes", [(64, 64), (128, 128), (192, 128), (256, 256), (512, 512)])
@pytest.mark.parametrize("causal", [None, "bottom-right"])
@pytest.mark.parametrize("lengths", [(9, 700, 600), (2, 2100, 2301)])
def test_many_tiles_for_each_block(sizes, causal, lengths):
    assert_trains_and_repeats(*inputs(*lengths, 12, 4, *sizes, device="cuda"), causal=causal)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("length", "size"), [(256, 8), (384, 16), (585, 32), (200, 64)])
def test_many_entries_under_a_shared_bias(dtype, length, size):
    assert_trains_and_repeats(
        *inputs(75, length, length, 4, size=size, dtype=dtype, device="cuda"),
        bias=noise(1, 4, length, length, dtype=dtype, device="cuda", seed=5),
        key_mask=noise(75, length, device="cuda", seed=6) > -1,
        masked_score=-1e9,
    )


@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize("feature", ["window", "bias", "softcap", "alibi", "dropout", "packed"])
def test_each_feature_over_many_tiles(size, feature):
    draw = random.Random(1)
    starts = [0, *itertools.accumulate(draw.choice([0, 3, 200, 700]) for _ in range(20))]
    batch, length = (1, starts[-1]) if feature == "packed" else (3, 1504)
    options = {
        "window": {"window": (300, 0)},
        "bias": {"bias": noise(1, 8, 1504, 1504, device="cuda", seed=3)},
        "softcap": {"softcap": 2.0},
        "alibi": {"alibi_slopes": torch.logspace(-3, -1, 8, device="cuda")},
        "dropout": {"dropout": 0.25, "dropout_state": (1, 2)},
        "packed": {"q_starts": starts, "kv_starts": starts},
    }[feature]
    tensors = inputs(batch, length, length, 8, size=size, device="cuda")
    assert_trains_and_repeats(*tensors, causal="top-left", **options)


def ordered_call(size, **options):
    """Long enough, and with enough tiles, for the backward of five products."""
    tensors = inputs(3, 2100, 2301, 16, 8, size, device="cuda")
    if "dkvq" not in attnjit.explain_backward(*tensors, **options)[0]["kernel"]:
        pytest.skip("only the Hopper family orders the backward")
    return tensors


@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize(
    "options", [{}, {"causal": "bottom-right"}, {"window": (700, 90)}], ids=str
)
def test_tiles_add_dq_in_order(size, options):
    options = options | {"schedule": "dkvq.tile_stages=1"}  # for the window over grouped heads
    assert_trains_and_repeats(*ordered_call(size, **options), **options)


@pytest.mark.parametrize("size", [64, 128])
def test_ordered_steps_on_two_streams_neither_hang_nor_change_a_bit(size):
    tensors = ordered_call(size)
    alone = results(*tensors)
    torch.cuda.synchronize()
    found = []
    # With a margin, the two grids run side by side, each with only some of its blocks resident.
    for stream, margin in zip(
        [torch.cuda.Stream(), torch.cuda.Stream()] * 6, [0, 40, 90] * 4, strict=True
    ):
        with torch.cuda.stream(stream):
            found.append(results(*tensors, sm_margin=margin))
    torch.cuda.synchronize()
    for each in found:
        assert_same_bits(alone, each)


@pytest.mark.parametrize("lengths", [(128, 32768), (32768, 300)], ids=["long dq", "long dkv"])
def test_what_follows_a_step_waits_for_both_of_its_overlapping_kernels(lengths):
    q, k, v = inputs(1, *lengths, 1, device="cuda")
    results(q, k, v)
    grad_out = noise(*q.shape, device="cuda", seed=7)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gradients = gradients_of(with_lse, {"q": q, "k": k, "v": v}, grad_out)[2]
        copies = {name: x.clone() for name, x in gradients.items()}
    for seed in range(10, 13):
        v.copy_(noise(*v.shape, device="cuda", seed=seed))
        graph.replay()
        assert_same_bits(copies, assert_trains(q, k, v)[2])


def test_offsets_past_32_bits():
    q, k, v = inputs(queries=64, keys=2100, device="cuda")
    rows = torch.empty(1, 2100, 1 << 14, 64, dtype=q.dtype, device="cuda")
    far_k, far_v = rows[:, :, :2].copy_(k), rows[:, :, 2:4].copy_(v)
    for options in {}, {"kv_lengths": [2090]}:
        assert_same_bits(results(q, far_k, far_v, **options), results(q, k, v, **options))


@pytest.mark.parametrize("first", [0, 1], ids=["staged", "direct"])
def test_bias_rows_past_32_bits(first):
    q, k, v = inputs(queries=4100, keys=64, device="cuda")
    rows = torch.empty(4100, 1 << 20, dtype=q.dtype, device="cuda")
    assert_trains(q, k, v, bias=rows[:, first : first + 64].copy_(noise(4100, 64, device="cuda")))


@pytest.mark.parametrize(("batch", "heads"), [(65537, 1), (1, 65537)])
def test_more_entries_than_a_grid_axis_holds(batch, heads):
    tensors = inputs(batch, 16, 16, heads, device="cuda")
    out, _, gradients = results(*tensors)
    leaves = [x.double().transpose(1, 2).requires_grad_() for x in tensors]
    exact = torch.nn.functional.scaled_dot_product_attention(*leaves).transpose(1, 2)
    exact.backward(noise(*out.shape, device="cuda", seed=7).double())
    for found, leaf in zip(gradients.values(), leaves, strict=True):
        torch.testing.assert_close(found.double(), leaf.grad.transpose(1, 2), atol=0.05, rtol=0.02)


def test_dropout_counters_do_not_wrap():
    q = noise(1, 16384, 1, 64, device="cuda").expand(-1, -1, 17, -1)
    v = torch.ones_like(q, memory_format=torch.contiguous_format).requires_grad_()
    out = attnjit.attention(q, q.flip(1), v, dropout=0.5)
    out.sum().backward()
    assert not torch.equal(out[:, :, 0], out[:, :, 16])
    # Another mask in the backward would move a head's sum by about 1e-4 of itself.
    totals = (x.double().sum((0, 1, 3)) for x in (out.detach(), v.grad))
    torch.testing.assert_close(*totals, atol=0, rtol=1e-4)


def test_a_captured_step_replays_on_new_data_with_fresh_dropout():
    q, k, v = inputs(device="cuda")
    lengths = torch.tensor([150], dtype=torch.int32, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        attnjit.prepare(q, k, v, backward=True, kv_lengths=lengths)
        attnjit.prepare(q, k, v, dropout=0.5)
    grad_out = noise(*q.shape, device="cuda", seed=7)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step = gradients_of(with_lse, {"q": q, "k": k, "v": v, "kv_lengths": lengths}, grad_out)
        dropped = attnjit.attention(q, k, v, dropout=0.5)
    q.copy_(noise(*q.shape, device="cuda", seed=9))
    lengths.fill_(77)
    graph.replay()
    assert_same_bits(step, assert_trains(q, k, v, kv_lengths=[77]))
    first = dropped.clone()
    graph.replay()
    assert not torch.equal(first, dropped)
