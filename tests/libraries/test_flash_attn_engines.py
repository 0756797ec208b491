"""The calls of FlashAttention's that inference engines make."""

import itertools
import math

import pytest
import torch

from attnjit.flash_attn import cute, flash_attn_varlen_func, flash_attn_with_kvcache
from tests.support.checks import assert_right, assert_stands_in, inputs, noise
from tests.support.reference import reference

E4M3 = torch.float8_e4m3fn
ROOM, PAGE = 64, 16


@pytest.fixture
def ints(device):
    return lambda *numbers: torch.tensor(numbers, dtype=torch.int32, device=device)


def rotary_tables(pairs=16):
    angles = torch.arange(2 * ROOM)[:, None] * 0.8 ** torch.arange(pairs)
    return {"rotary_cos": angles.cos(), "rotary_sin": angles.sin()}


def rotated(rows, positions, tables, interleaved):
    """[length, heads, size]: each pair of columns is a complex number, which is turned."""
    cos, sin = (tables[name][list(positions), None].double() for name in sorted(tables))
    pairs = cos.shape[-1]
    real = slice(0, 2 * pairs, 2) if interleaved else slice(pairs)
    imaginary = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    result = rows.double()
    turned = torch.complex(result[..., real], result[..., imaginary]) * torch.complex(cos, sin)
    result[..., real], result[..., imaginary] = turned.real, turned.imag
    return result


def assert_close(found, exact):
    assert (found.double() - exact).norm() <= 2**-7 * exact.norm()


def starts_of(counts, ints):
    return ints(0, *itertools.accumulate(counts))


# Each has two sequences. A pair of counts means packed rows, and one count batched rows.
STEPS = {
    "decoding": {},
    "decoding with rotary": {"rotary": True, "causal": False},
    "drafts": {"queries": 3, "new": 3, "rotary": True, "interleaved": False},
    "no mask": {"queries": 3, "new": 3, "rotary": True, "causal": False},
    "a window": {"queries": 3, "new": 2, "rotary": True, "causal": False, "window": (9, 1)},
    "chosen entries": {"entries": (2, 0), "rotary": True},
    "left padding": {"left": (5, 17), "rotary": True},
    "pages": {"paged": True, "queries": 3, "new": 3},
    "chosen rows of pages": {"paged": True, "entries": (2, 0), "left": (5, 17)},
    "packed": {"paged": True, "queries": (4, 1), "new": (4, 1), "rotary": True},
    "packed differently": {"queries": (4, 1), "new": (1, 3), "rotary": True, "first": (70, 3)},
    "packed queries alone": {"queries": (4, 1), "new": 2, "rotary": True, "causal": False},
}


@pytest.mark.parametrize("name", STEPS)
def test_appending_and_attending(device, ints, name):
    step = {"queries": 1, "new": 1, "causal": True, "window": (-1, -1)} | STEPS[name]
    before, left, entries = (30, 47), step.get("left", (0, 0)), step.get("entries", (0, 1))
    keywords = {"cache_seqlens": ints(*before), "causal": step["causal"]}
    keywords |= {"window_size": step["window"], "rotary_interleaved": step.get("interleaved", True)}
    for key, keyword in ("left", "cache_leftpad"), ("entries", "cache_batch_idx"):
        keywords[keyword] = ints(*step[key]) if key in step else None
    keywords["rotary_seqlens"] = ints(*step["first"]) if "first" in step else None
    tables = rotary_tables() if "rotary" in step else {}
    tables = {key: x.to(device, torch.bfloat16) for key, x in tables.items()}

    def drawn(counts, heads, seed):
        """Each sequence's rows, and the tensor of them all."""
        sizes = counts if isinstance(counts, tuple) else (counts, counts)
        rows = noise(sum(sizes), heads, 64, device=device, seed=seed).split(sizes)
        return rows, torch.cat(rows) if isinstance(counts, tuple) else torch.stack(rows)

    (qs, q), (ks, k), (vs, v) = map(
        drawn, (step["queries"], *[step["new"]] * 2), (2, 1, 1), (1, 2, 3)
    )
    if isinstance(step["queries"], tuple):
        keywords["cu_seqlens_q"] = starts_of(step["queries"], ints)
    if isinstance(step["new"], tuple):
        own = step["new"] != step["queries"]
        keywords["cu_seqlens_k_new"] = (
            starts_of(step["new"], ints) if own else keywords["cu_seqlens_q"]
        )

    expected = torch.full((2, max(entries) + 1, ROOM, 1, 64), math.nan, device=device).double()
    for s, entry in enumerate(entries):
        expected[:, entry, left[s] : before[s]] = noise(
            2, before[s] - left[s], 1, 64, device=device
        )
    caches = expected.bfloat16()
    if "paged" in step:  # in reverse order
        caches = caches.view(2, -1, PAGE, 1, 64).flip(1)
        keywords["block_table"] = ints(*range(caches.shape[1])).flip(0).view(-1, ROOM // PAGE)

    out, lse = flash_attn_with_kvcache(
        q, *caches, k, v, return_softmax_lse=True, **keywords | tables
    )

    assert out.shape == q.shape
    assert keywords["cache_seqlens"].tolist() == list(before)
    counts = [len(x) for x in qs]
    outs = out.flatten(0, -3).split(counts)
    lses = lse.split(counts, 1) if q.dim() == 3 else lse
    for s, entry in enumerate(entries):
        query, key, end = qs[s], ks[s], before[s] + len(ks[s])
        if tables:
            first = step.get("first", before)[s]
            moves = step["causal"] or step["window"] != (-1, -1)
            turn = tables, keywords["rotary_interleaved"]
            query = rotated(query, [first + i * moves for i in range(len(query))], *turn)
            key = rotated(key, range(first, first + len(key)), *turn)
        expected[0, entry, before[s] : end], expected[1, entry, before[s] : end] = key, vs[s]
        seen = expected[:, entry, None, left[s] : end]
        causal = "bottom-right" if step["causal"] else None
        exact, exact_lse = reference(query[None], *seen, causal=causal, window=step["window"])
        assert_close(outs[s], exact[0])
        assert_close(lses[s], exact_lse[0])
    written = caches.flip(1).view_as(expected) if "paged" in step else caches
    torch.testing.assert_close(written.double(), expected, atol=1e-6, rtol=2**-8, equal_nan=True)


def test_version_2_by_position_without_appending(device):
    q, k, v = inputs(2, 1, ROOM, key_heads=1, device=device)
    assert_right(flash_attn_with_kvcache(q.requires_grad_(), k, v), None, q, k, v)
    slopes = torch.tensor([0.1, 0.02], device=device)
    unused = None, None, None, None
    arguments = *unused, 40, None, None, None, 0.2, True, (20, -1), 5.0, True, slopes, 2, True
    options = {"scale": 0.2, "causal": "bottom-right", "window": (20, -1), "softcap": 5.0}
    found = flash_attn_with_kvcache(q, k, v, *arguments)
    assert_right(*found, q, k[:, :40], v[:, :40], alibi_slopes=slopes, **options)


@pytest.mark.parametrize("new_type", [torch.bfloat16, E4M3])
def test_a_cache_in_8_bits(device, ints, new_type):
    """With queries and new rows in 16 bits, which are scaled on the way in, or in 8."""
    q, k, v = inputs(2, 1, ROOM, key_heads=1, device=device)
    scales = torch.tensor([[0.5, 0.25], [0.125, 2.0], [4.0, 0.5]], device=device)[..., None]
    stored = [
        (x / scale[:, None, :, None]).to(E4M3) for x, scale in zip((q, k, v), scales, strict=True)
    ]
    exact = [x.double() * scale[:, None, :, None] for x, scale in zip(stored, scales, strict=True)]
    given = stored if new_type == E4M3 else [x.bfloat16() for x in exact]
    caches = [torch.cat([x[:, :-1].float(), 0 * x[:, -1:].float()], 1).to(E4M3) for x in stored[1:]]
    descales = dict(zip(("q_descale", "k_descale", "v_descale"), scales, strict=True))
    new = (x[:, -1:] for x in given[1:])
    out = flash_attn_with_kvcache(given[0], *caches, *new, cache_seqlens=ROOM - 1, **descales)
    assert_right(out, None, *(x.bfloat16() for x in exact))
    assert all(torch.equal(x.float(), y.float()) for x, y in zip(caches, stored[1:], strict=True))


def test_latent_attention_reads_and_writes_one_cache(device, ints):
    q, rows, _ = inputs(2, 1, 32, heads=16, key_heads=1, size=576, device=device)
    cache = torch.cat([rows[:, :-1], torch.zeros_like(rows[:, -1:])], 1).view(4, PAGE, 1, 576)
    (qv, q_pe), (v_cache, k_cache), (v, k) = (
        x.split([512, 64], -1) for x in (q, cache, rows[:, -1:])
    )
    keywords = {"qv": qv, "cache_seqlens": 31, "page_table": ints((0, 1), (2, 3))}
    out = flash_attn_with_kvcache(q_pe, k_cache, v_cache, k, v, **keywords)
    assert_right(out, None, q, rows, rows[..., :512])
    with pytest.raises(NotImplementedError, match="first and the last columns of one tensor"):
        flash_attn_with_kvcache(q_pe, k_cache.clone(), v_cache, **keywords)


def test_the_varlen_call_as_an_engine_makes_it(device, ints):
    q, k, v = inputs(2, 35, ROOM, device=device)
    pools = [x.view(4, 32, 2, 64).flip(0) for x in (k, v)]
    sinks, ones = noise(2, device=device), torch.ones(2, 2, device=device)
    buffer = torch.full((70, 4, 64), math.nan, dtype=q.dtype, device=device)
    keywords = {"cu_seqlens_q": ints(0, 35, 70), "max_seqlen_q": 35, "max_seqlen_k": ROOM}
    keywords |= {"seqused_k": ints(64, 41), "block_table": ints((3, 2), (1, 0)), "causal": True}
    keywords |= {"out": buffer[:, :2], "s_aux": sinks, "k_descale": 2 * ones, "v_descale": ones}
    out, lse = flash_attn_varlen_func(q.flatten(0, 1), *pools, return_softmax_lse=True, **keywords)
    assert out is keywords["out"]
    assert buffer[:, 2:].isnan().all()
    out, lse = out.unflatten(0, (2, 35)), lse.unflatten(1, (2, 35)).transpose(0, 1)
    assert_right(out, lse, q, k, v, kv_lengths=[64, 41], causal="bottom-right", sinks=sinks)


@pytest.mark.parametrize("keys", ["batched", "packed", "paged"])
def test_only_the_used_queries_count(device, ints, keys):
    q, k, v = inputs(2, 35, ROOM, device=device)
    q[0, 20:] = math.nan
    used = (20, 50), (35, 41)
    keywords = {"seqused_q": ints(20, 35), "seqused_k": ints(50, 41), "causal": True}

    def attend(q, k, v):
        if keys == "batched":
            return cute.flash_attn_varlen_func(q, k, v, **keywords)[0]
        starts = ints(0, 35, 70), ints(0, 64, 128)
        if keys == "paged":
            k, v = (x.view(4, 32, 2, 64).flip(0) for x in (k, v))
            keywords["block_table"] = ints((3, 2), (1, 0))
        else:
            k, v = k.flatten(0, 1), v.flatten(0, 1)
        return flash_attn_varlen_func(q.flatten(0, 1), k, v, *starts, **keywords).view_as(q)

    def exact(q, k, v):
        out = torch.zeros_like(q)
        for s, (queries, count) in enumerate(used):
            rows = q[None, s, :queries], k[None, s, :count], v[None, s, :count]
            out[s, :queries] = reference(*rows, causal="bottom-right")[0][0]
        return out

    if keys == "paged":  # which have no backward
        assert_close(attend(q, k, v), exact(q.double(), k, v))
    else:
        assert_stands_in(attend, exact, q, k, v)


def test_bad_arguments_are_named(device, ints):
    q, k, v = inputs(2, 1, ROOM, key_heads=1, device=device)
    new = {"k": k[:, :1], "v": v[:, :1]}
    table, sinks = ints((0,), (1,)), noise(2, device=device)
    for keywords, error, message in [
        (new, RuntimeError, "expected cache_seqlens with k and v"),
        ({"k": new["k"], "cache_seqlens": 3}, TypeError, "v: expected a PyTorch tensor"),
        ({"cache_seqlens": ints(3)}, RuntimeError, r"cache_seqlens: expected a tensor of \[2\]"),
        ({"cache_batch_idx": ints(0, 1).long()}, RuntimeError, "cache_batch_idx: .* torch.int64"),
        ({"rotary_cos": q, "rotary_sin": q}, RuntimeError, "expected k and v with rotary_cos"),
        ({"block_table": table, "page_table": table}, RuntimeError, "found both"),
        ({"sinks": sinks, "s_aux": sinks}, RuntimeError, "found sinks and s_aux"),
        ({"out": q[:1]}, RuntimeError, r"out: expected the shape \[2, 1, 2, 64\]"),
        ({"attention_chunk": 8}, NotImplementedError, "attention_chunk is not supported"),
        ({"dropout_p": 0.1}, TypeError, "unexpected keyword argument 'dropout_p'"),
    ]:
        with pytest.raises(error, match=message):
            flash_attn_with_kvcache(q, k, v, **keywords)
    with pytest.raises(RuntimeError, match="expected seqused_k or cu_seqlens_k"):
        flash_attn_varlen_func(q[:, 0], k, v, ints(0, 1, 2), block_table=table)
    with pytest.raises(NotImplementedError, match="seqused_q is not supported with mask_mod"):
        cute.flash_attn_varlen_func(q, k, v, seqused_q=ints(1, 1), mask_mod=lambda *_: True)
