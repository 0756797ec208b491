"""Pages, quantised keys and splits from Python."""

import pytest
import torch

import attnjit
from tests.support.checks import assert_entries_right, assert_right, inputs, noise, with_lse


def paged(matrices, table, page_size):
    """A pool in which the table finds these."""
    pages = matrices.reshape(-1, page_size, *matrices.shape[2:])
    return pages[table.flatten().argsort()]


def shuffled_table(sequences, pages, device):
    order = torch.randperm(sequences * pages, generator=torch.Generator().manual_seed(0))
    return order.view(sequences, pages).int().to(device)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.int8])
def test_quantised_pages_give_what_their_values_do(device, dtype):
    q, k, v = inputs(2, 3, 320, 6, 2, device=device)
    k, v = ((20 * x).to(dtype) for x in (k, v))
    scales = torch.tensor([1 / 16, 1 / 32], device=device)
    table = shuffled_table(2, 20, device)
    options = {"kv_lengths": [320, 77], "causal": "bottom-right", "window": (200, 0)}
    pool_k, pool_v = (paged(x.view(torch.int8), table, 16).view(dtype) for x in (k, v))
    out, lse = with_lse(
        q=q, k=pool_k, v=pool_v, page_table=table, k_scale=scales, v_scale=scales[0], **options
    )
    exact = k.double() * scales[:, None], v.double() * scales[0]
    assert_right(out, lse, q, *exact, **options)


def test_five_axes_with_keys_that_are_expanded_over_the_heads(device):
    q = noise(2, 1, 2, 5, 64, device=device)
    k, v = (
        noise(2, 600, 2, 1, 64, seed=i, device=device).expand(-1, -1, -1, 5, -1) for i in (1, 2)
    )
    for splits in (None, 3):
        out, lse = with_lse(q=q, k=k, v=v, splits=splits)
        assert_right(out.flatten(2, 3), lse.flatten(1, 2), *(x.flatten(2, 3) for x in (q, k, v)))


def test_a_padded_sequence_has_the_same_bits_alone(device):
    q, k, v = inputs(3, 1, 1400, 4, 1, 16, device=device)
    together = attnjit.attention(q, k, v, kv_lengths=[1400, 1100, 9], batch_invariant=True)
    alone = q[1:2], k[1:2, :1100], v[1:2, :1100]
    assert torch.equal(
        together[1:2], attnjit.attention(*alone, kv_lengths=[1100], batch_invariant=True)
    )


def test_a_padded_bias_leaves_the_bits_as_they_are(device):
    q, k, v = inputs(1, 100, 304, 1, 1, 192, device=device)
    bias = noise(100, 304, device=device)
    first, second = (
        attnjit.attention(
            q,
            k[:, :keys],
            v[:, :keys],
            bias=bias[:, :keys].contiguous(),
            kv_lengths=[300],
            batch_invariant=True,
        )
        for keys in (304, 301)
    )
    assert torch.equal(first, second)


def test_dropout_keeps_the_same_weights_of_paged_keys(device):
    q, k, v = inputs(2, 1, 64, device=device)
    table = shuffled_table(2, 4, device)
    state = torch.tensor([3, 4], device=device)
    options = {"kv_lengths": [64, 20], "dropout": 0.5, "dropout_state": state}
    pools = paged(k, table, 16), paged(v, table, 16)
    assert torch.equal(
        attnjit.dropout_mask(q, *pools, page_table=table, **options),
        attnjit.dropout_mask(q, k, v, **options),
    )


def test_bad_pages_on_the_host_and_a_backward_are_refused(device):
    q, k, v = inputs(2, 1, 16, device=device)
    with pytest.raises(ValueError, match=r"a page from 0 to 1, found 2 at \[1, 0\]"):
        attnjit.attention(q, k, v, page_table=[[0], [2]], kv_lengths=[16, 1])
    out = attnjit.attention(q.requires_grad_(), k, v, page_table=[[1], [0]], kv_lengths=[16, 1])
    with pytest.raises(ValueError, match="they serve the forward alone"):
        out.sum().backward()


@pytest.mark.gpu
@pytest.mark.parametrize(("batch", "heads"), [(65537, 1), (1, 65537)])
@pytest.mark.parametrize("splits", [None, 2])
def test_more_entries_or_heads_than_a_grid_axis_holds(batch, heads, splits):
    q, k, v = inputs(batch, 1, 200 if splits else 16, heads, heads, 16, device="cuda")
    assert_entries_right(*with_lse(q=q, k=k, v=v, splits=splits), q, k, v)


@pytest.mark.gpu
@pytest.mark.parametrize("queries", [1, 5, 200])
def test_one_graph_serves_a_growing_cache_with_the_same_bits_each_time(queries):
    q, k, v = inputs(5, queries, 6400, 12, 4, 128, device="cuda")
    table = shuffled_table(5, 400, "cuda")
    lengths = torch.zeros(5, dtype=torch.int32, device="cuda")
    options = {"kv_lengths": lengths, "causal": "bottom-right"}
    pools = {"k": paged(k, table, 16), "v": paged(v, table, 16), "page_table": table}
    with_lse(q=q, **pools, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out, lse = with_lse(q=q, **pools, **options)
    for longest in (1, 300, 6400):
        lengths.copy_(torch.tensor([longest // 50, longest, 0, longest // 3, 1]))
        graph.replay()
        assert_right(out, lse, q, k, v, **options)
        first = out.clone()
        for _ in range(20):
            graph.replay()
            assert torch.equal(out, first)
