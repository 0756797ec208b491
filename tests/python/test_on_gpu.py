"""What needs real streams, gigabytes or all of a GPU's multiprocessors."""

import sys

import pytest
import torch

import attnjit
from tests.support.checks import assert_entries_right, assert_right, inputs, noise

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("size", [64, 128, 256])
@pytest.mark.parametrize("causal", [None, "top-left", "bottom-right"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("batch", "queries", "keys"), [(40, 100, 120), (9, 700, 600), (2, 2500, 3001)]
)
def test_many_tiles_for_each_block(size, causal, dtype, batch, queries, keys):
    q, k, v = inputs(batch, queries, keys, 12, 4, size, dtype=dtype, device="cuda")
    out, lse = attnjit.attention(q, k, v, causal=causal, return_lse=True)
    assert_right(out, lse, q, k, v, causal=causal)
    for _ in range(20):  # a race would show as a difference
        assert torch.equal(out, attnjit.attention(q, k, v, causal=causal))


@pytest.mark.parametrize("scale", [1, 10])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_peaked_scores_over_many_keys(scale, dtype):
    q, k, v = inputs(queries=300, keys=100_000, dtype=dtype, device="cuda")
    assert_right(*attnjit.attention(q, k, v, scale=scale, return_lse=True), q, k, v, scale=scale)


def test_a_graph_captured_on_a_side_stream_replays_on_new_data():
    q, k, v = inputs(device="cuda")
    attnjit.prepare(q, k, v)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = attnjit.attention(q, k, v)
    q.copy_(noise(*q.shape, device="cuda", seed=9))
    graph.replay()
    assert torch.equal(out, attnjit.attention(q, k, v))
    assert_right(out, None, q, k, v)


def test_a_call_waits_for_its_own_stream():
    q, k, v = inputs(device="cuda")
    attnjit.prepare(q, k, v)
    late = torch.zeros_like(q)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        out = attnjit.attention(late.copy_(q), k, v)
        assert not torch.cuda.current_stream().query(), "the call synchronised"
    torch.cuda.synchronize()
    assert_right(out, None, q, k, v)


@pytest.mark.parametrize("is_pinned", [False, True])
def test_an_upload_does_not_wait_and_leaves_its_source_free(is_pinned):
    q, k, v = inputs(device="cuda")
    lengths = torch.tensor([90], dtype=torch.int32, pin_memory=is_pinned)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        attnjit.attention(q, k, v, kv_lengths=lengths)  # which loads kernels, and allocates
        torch.cuda.synchronize()
        torch.cuda._sleep(500_000_000)
        out = attnjit.attention(q, k, v, kv_lengths=lengths)
        # The stream might still write to pinned memory, so checking that waits.
        assert is_pinned or not torch.cuda.current_stream().query(), "the call synchronised"
        lengths.fill_(7)
        attnjit.attention(q, k, v, kv_lengths=lengths)
    torch.cuda.synchronize()
    assert_right(out, None, q, k[:, :90], v[:, :90])


def test_an_output_past_32_bits():
    q, k, v = inputs(queries=1 << 20, keys=16, heads=33, device="cuda")
    out, lse = attnjit.attention(q, k, v, return_lse=True)
    assert_right(out[:, -200:], lse[..., -200:], q[:, -200:], k, v)


@pytest.mark.parametrize(("batch", "heads"), [(65537, 1), (1, 65537)])
def test_more_entries_than_a_grid_axis_holds(batch, heads):
    q, k, v = inputs(batch, 16, 16, heads, device="cuda")
    assert_entries_right(*attnjit.attention(q, k, v, return_lse=True), q, k, v)


def test_a_cpu_tensor_is_refused():
    q, k, v = inputs(device="cuda")
    with pytest.raises(ValueError, match="k: expected a CUDA tensor"):
        attnjit.attention(q, k.cpu(), v)


@pytest.mark.parametrize("allocator", ["backend:cudaMallocAsync", "expandable_segments:True"])
def test_other_allocators_and_a_first_call_under_capture(execute, allocator):
    script = """
import torch, attnjit
x = torch.ones(1, 99, 2, 64, dtype=torch.half, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    out = attnjit.attention(x, x, 2 * x)
graph.replay()
print(out.unique().tolist(), attnjit.attention(x, x, 3 * x).unique().tolist())
"""
    run = execute(sys.executable, "-c", script, PYTORCH_CUDA_ALLOC_CONF=allocator)
    assert run.stdout == "[2.0] [3.0]\n", run.stderr
