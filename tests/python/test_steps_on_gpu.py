"""An engine's steps at their real size, replayed from one CUDA graph."""

import random
from itertools import accumulate

import pytest
import torch

import attnjit

pytestmark = pytest.mark.gpu

TOKENS, SEQUENCES, LONGEST = 768, 160, 6144


def draw_mix(draws):
    """Each sequence's queries and keys. Some steps have one long context, and some are full."""
    count = draws.choice([1, 3, 20, SEQUENCES])
    mix, left = [], TOKENS - count
    for _ in range(count):
        more = min(draws.choice([0, 0, 0, 0, 3, 31, draws.randrange(400)]), left)
        left -= more
        context = draws.randrange(LONGEST - more if draws.random() < 4 / count else 700)
        mix.append((1 + more, 1 + more + context))
    return mix


def expected_rows(q, k, v, scale):
    """Of one sequence, [tokens, heads, size], in float64."""
    q = q.double().unflatten(1, (k.shape[1], -1))
    scores = torch.einsum("qhgd,khd->hgqk", q, k.double()) * scale
    hidden = torch.ones_like(scores[0, 0], dtype=torch.bool).triu(len(k) - len(q) + 1)
    weights = scores.masked_fill(hidden, -torch.inf).softmax(-1)
    return torch.einsum("hgqk,khd->qhgd", weights, v.double()).flatten(1, 2)


@pytest.mark.parametrize(
    ("cache", "page_size", "latent", "invariant"),
    [
        (torch.bfloat16, 16, False, False),
        (torch.bfloat16, 1, False, True),
        (torch.float8_e4m3fn, 32, False, False),
        (torch.float8_e5m2, 3, False, False),
        (torch.bfloat16, 64, True, False),
        (torch.float8_e4m3fn, 16, True, True),
    ],
)
def test_replays_with_other_mixes_are_right(cache, page_size, latent, invariant):
    torch.manual_seed(0)
    heads, key_heads, size = (24, 1, 576) if latent else (16, 4, 128)
    pages = LONGEST // page_size
    q = (2 * torch.randn(1, TOKENS, heads, size, device="cuda")).bfloat16()
    values = torch.randn(2, SEQUENCES * LONGEST // 4, key_heads, size, device="cuda").bfloat16()
    pool = torch.empty_like(values, dtype=cache).unflatten(1, (-1, page_size))
    k, v = pool[0], pool[0, ..., :512] if latent else pool[1]
    starts, lengths = torch.zeros(2, SEQUENCES + 1, dtype=torch.int32, device="cuda")
    table = torch.zeros(SEQUENCES, pages, dtype=torch.int32, device="cuda")
    options = {"q_starts": starts, "kv_lengths": lengths[:-1], "page_table": table}
    options |= {"causal": "bottom-right", "batch_invariant": invariant}
    out = attnjit.attention(q, k, v, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        attnjit.attention(q, k, v, out=out, **options)

    for seed in range(12):
        mix = draw_mix(random.Random(seed))
        spare = [0] * (SEQUENCES - len(mix))
        ends = list(accumulate([queries for queries, _ in mix] + spare))
        starts[1:] = torch.tensor(ends)
        lengths[:-1] = torch.tensor([keys for _, keys in mix] + spare)
        counts = [-(-keys // page_size) for _, keys in mix]
        owned = torch.randperm(len(k), device="cuda")[: sum(counts)].split(counts)
        table.fill_(-1)
        stored, slots = torch.full_like(values, torch.nan), []
        for row, own, (_, keys) in zip(table, owned, mix, strict=False):
            row[: len(own)] = own
            places = own[:, None] * page_size + torch.arange(page_size, device="cuda")
            slots.append(places.flatten()[:keys])
        used = torch.cat(slots)
        stored[:, used] = values[:, used]
        pool.copy_(stored.view_as(pool))

        graph.replay()
        first = out.clone()
        graph.replay()
        assert torch.equal(out, first)
        assert not out[0, ends[-1] :].any()
        keys, rows = (x.bfloat16().flatten(0, 1) for x in (k, v))
        for end, (queries, _), own in zip(ends, mix, slots, strict=False):
            part = slice(end - queries, end)
            expected = expected_rows(q[0, part], keys[own], rows[own], size**-0.5)
            errors = (out[0, part] - expected).norm(dim=-1) / expected.norm(dim=-1)
            assert errors.max() < 2**-7, seed
