"""Appending to KV caches. ATTNJIT_TEST_SEEDS=FIRST,COUNT picks other random calls."""

import random

import pytest
import torch

import attnjit
from tests.support.appending import LARGEST, append_slowly, assert_same, quantised
from tests.support.checks import assert_right, inputs, noise
from tests.support.seeds import seeds

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
TYPES = [
    (torch.bfloat16, torch.bfloat16),
    (torch.float32, torch.float32),
    (torch.bfloat16, E4M3),
    (torch.float16, E5M2),
    (torch.float32, torch.int8),
]


class RandomCall:
    """Each tensor is a view of a larger buffer, whose other elements must stay as they are."""

    def __init__(self, seed, dtype, cache_dtype):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.dtype, self.is_aligned = dtype, seed % 3 != 2
        self.buffers, self.views, self.call = {}, {}, {}
        choose = self.random.choice
        self.heads = choose([(), (1,), (3,), (8,), (2, 2)])
        size = choose([16, 64, 80, 128, 576] if self.is_aligned else [1, 6, 16, 40, 67])
        value_size = choose([None, size, size, 32])
        self.draw_places(choose(["slots", "padded", "paged"]))

        self.add("k", (*self.tokens, *self.heads, size))
        if value_size is None or self.chance(0.5):
            self.add("k_cache", (*self.pool, *self.heads, size), cache_dtype)
            if value_size is not None:
                self.add("v_cache", (*self.pool, *self.heads, value_size), cache_dtype)
        else:  # side by side in each row
            self.add("k_cache", (*self.pool, *self.heads, size + value_size), cache_dtype)
            _, both = self.views["k_cache"]
            self.views["k_cache"] = "k_cache", lambda x: both(x)[..., :size]
            self.views["v_cache"] = "k_cache", lambda x: both(x)[..., size:]
        if value_size is not None:
            self.add("v", (*self.tokens, *self.heads, value_size))
        if cache_dtype != dtype:
            self.draw_scales("kv" if value_size else "k")
        if self.chance(0.5):
            self.draw_rotary(size)

    def chance(self, share):
        return self.random.random() < share

    def add(self, name, shape, dtype=None):
        """Its values have 8 bits, so that rotations are exact before they are rounded."""
        gap, step = (
            (16, 1)
            if self.is_aligned
            else (self.random.randint(0, 3), self.random.choice([1, 1, 2]))
        )
        order = self.random.sample(range(len(shape) - 1), len(shape) - 1)
        whole = *(shape[axis] + 1 for axis in order), shape[-1] * step + gap
        values = 3 * torch.randn(whole, generator=self.generator).bfloat16()
        self.buffers[name] = values.to(dtype or self.dtype)
        back = *map(order.index, range(len(order))), -1
        used = *(slice(1, None) for _ in order), slice(gap, None, step)
        self.views[name] = name, lambda x: x[used].permute(back)

    def spoiled(self, numbers, *bad):
        return [self.random.choice(bad) if self.chance(0.12) else x for x in numbers]

    def draw_places(self, kind):
        randint, count = self.random.randint, self.random.randint(1, 5)
        self.sequences, self.tokens = count, (count, self.random.choice([0, 1, 1, 2, 5]))
        new = [self.tokens[1]] * count
        if kind != "slots" and self.chance(0.5):
            new = [randint(0, 6) for _ in range(count)]
            starts = torch.tensor([randint(0, 2), *new]).cumsum(0).int()
            self.call["q_starts"], self.tokens = starts, (1, int(starts[-1]) + randint(0, 2))
        page_size = 12 if kind == "padded" else self.random.choice([1, 3, 16])
        pages = -(-12 // page_size)
        self.pool = (count if kind == "padded" else count * pages + 1), page_size
        if kind == "slots":
            slots, wide = self.pool[0] * page_size, self.chance(0.5)
            chosen = self.random.sample(range(slots), sum(new))
            chosen = self.spoiled(chosen, -1, slots, 2**32 if wide else -(2**31))
            shape = -1 if count == 1 else self.tokens
            self.call["slots"] = torch.tensor(chosen, dtype=torch.long if wide else torch.int).view(
                shape
            )
            return
        lengths = [randint(least, pages * page_size) for least in new]
        lengths = self.spoiled(lengths, -1, 0, pages * page_size + 1, 2**31 - 1, -(2**31))
        self.call["kv_lengths"] = torch.tensor(lengths).int()
        if kind == "paged":
            table = self.spoiled(
                self.random.sample(range(self.pool[0]), count * pages), -1, self.pool[0]
            )
            self.call["page_table"] = torch.tensor(table).int().view(pages, count).T

    def draw_scales(self, names):
        heads = self.heads or (1,)
        per_token = self.chance(0.5) and (self.heads or self.pool[1] > 1)
        for name in names:
            if per_token:
                self.add(f"{name}_scale", (*self.pool, *self.heads), torch.float32)
            elif self.chance(0.8):
                shape = self.random.choice([(), heads, (self.sequences, *heads)])
                self.call[f"{name}_scale"] = (
                    0.005 + torch.rand(shape, generator=self.generator) / 20
                )

    def draw_rotary(self, size):
        pairs = self.random.choice([size // 2, size // 32 * 8, self.random.randint(0, size // 2)])
        dtype = self.random.choice([self.dtype, torch.float32])
        for name in ("rotary_cos", "rotary_sin"):
            self.add(name, (11, pairs), dtype)
        self.call["rotary_interleaved"] = self.chance(0.5)
        if "slots" in self.call or self.chance(0.2):
            self.call["positions"] = torch.randint(-1, 12, self.tokens, generator=self.generator)
        if self.chance(0.7):
            batch, queries = self.tokens
            queries += "positions" not in self.call and "q_starts" not in self.call
            heads = (*self.heads[:-1], 2 * self.heads[-1]) if self.heads else ()
            for name in ("q", "q_out"):
                self.add(name, (batch, queries, *heads, size))

    def copy_on(self, device):
        buffers = {name: x.to(device, copy=True) for name, x in self.buffers.items()}
        call = {name: x.to(device) if torch.is_tensor(x) else x for name, x in self.call.items()}
        call |= {name: view(buffers[own]) for name, (own, view) in self.views.items()}
        return buffers, {"v": None, "v_cache": None} | call


@pytest.mark.parametrize(("dtype", "cache_dtype"), TYPES)
def test_random_calls_write_the_right_elements_and_no_others(device, dtype, cache_dtype):
    for number in seeds(40):
        seed = number + len(seeds(40)) * TYPES.index((dtype, cache_dtype))
        drawn = RandomCall(seed, dtype, cache_dtype)
        (found, call), (expected, plain) = drawn.copy_on(device), drawn.copy_on("cpu")
        assert attnjit.append_kv(**call) is call.get("q_out")
        append_slowly(plain)
        for name in found:
            assert_same(found[name], expected[name], f"seed {seed}, {name}")


@pytest.mark.parametrize(("dtype", "cache_dtype"), TYPES[2:])
def test_every_16_bit_number_is_rounded_and_saturated(device, dtype, cache_dtype):
    numbers = (
        torch.arange(-(2**15), 2**15)
        .short()
        .view(torch.bfloat16 if dtype == torch.bfloat16 else torch.float16)
    )
    k = numbers.to(device, dtype).view(1, -1, 1, 256)
    cache = torch.zeros_like(k, dtype=cache_dtype)
    attnjit.append_kv(k, None, cache, None, kv_lengths=[k.shape[1]])
    assert_same(cache, quantised(k.cpu().float(), cache_dtype))


def test_token_scales_span_the_type_and_keep_zeros_and_nan(device):
    k = noise(1, 4, 1, 64, dtype=torch.float32, device=device)
    k[0, 1], k[0, 2, 0, 9] = 0, torch.nan
    k[0, 3] *= 1e30
    cache, scales = torch.ones_like(k, dtype=torch.int8), k.new_zeros(1, 4, 1)
    attnjit.append_kv(k, None, cache, None, slots=[0, 1, 2, 3], k_scale=scales)
    assert cache.abs().amax(-1).flatten().tolist() == [
        LARGEST[torch.int8],
        0,
        0,
        LARGEST[torch.int8],
    ]
    error = (cache * scales[..., None] - k).abs() / scales[..., None]
    assert (error[0, [0, 1, 3]] <= 0.5001).all()
    assert scales[0, 2].isnan()


def test_offsets_that_make_no_sense_write_no_other_sequences_keys(device):
    k, cache = noise(1, 6, 1, 16, device=device), torch.zeros(4, 8, 1, 16, device=device).bfloat16()
    attnjit.append_kv(k, None, cache, None, q_starts=[-3, 1, 3, 5, 9], kv_lengths=[8] * 4)
    expected = torch.zeros_like(cache)
    expected[1, 6:], expected[2, 6:] = k[0, 1:3], k[0, 3:5]
    assert torch.equal(cache, expected)


def rotary_tables(positions, pairs, device):
    angles = torch.arange(positions)[:, None] * 1e4 ** -(torch.arange(pairs) / pairs)
    return {"rotary_cos": angles.cos().to(device), "rotary_sin": angles.sin().to(device)}


def step(q, k, v, rows, lengths, tables):
    """An engine's layer, on a cache with keys and values side by side."""
    k_cache, v_cache = rows.split(64, -1)
    q = attnjit.append_kv(k, v, k_cache, v_cache, kv_lengths=lengths, q=q, **tables)
    return attnjit.attention(q, k_cache, v_cache, kv_lengths=lengths, out=torch.empty_like(q))


@pytest.mark.parametrize("way", ["eager", "compiled", pytest.param("graph", marks=pytest.mark.gpu)])
def test_steps_of_a_rotary_model_attend_to_all_that_was_appended(device, way):
    q, k, v = inputs(2, 3, 3, 4, 2, device=device)
    tables = rotary_tables(8, 32, device)
    turns = torch.complex(tables["rotary_cos"], tables["rotary_sin"])[:3, None].cdouble()

    def turned(x):
        x = torch.complex(*x.double().chunk(2, -1)) * turns
        return torch.cat([x.real, x.imag], -1)

    rows = torch.full((2, 8, 2, 128), torch.nan, dtype=q.dtype, device=device)
    new, lengths = (
        [x[:, :1].clone() for x in (q, k, v)],
        torch.ones(2, dtype=torch.int32, device=device),
    )
    run = torch.compile(step, fullgraph=True, backend="aot_eager") if way == "compiled" else step
    if way == "graph":
        step(*new, rows, lengths, tables)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out = step(*new, rows, lengths, tables)
    for i in range(3):
        for held, x in zip(new, (q, k, v), strict=True):
            held.copy_(x[:, i : i + 1])
        lengths.fill_(i + 1)
        if way == "graph":
            graph.replay()
        else:
            out = run(*new, rows, lengths, tables)
        keys = rows[:, : i + 1, :, :64]
        torch.testing.assert_close(keys.double(), turned(k)[:, : i + 1], rtol=2**-8, atol=1e-6)
        assert_right(out, None, turned(q)[:, i : i + 1].to(q.dtype), keys, v[:, : i + 1])
    assert rows[:, 3:].isnan().all()


def test_the_operator_declares_what_it_writes(device):
    k = noise(1, 2, 1, 16, device=device)

    def append(cache, scales, slots):
        attnjit.append_kv(k, None, cache, None, slots=slots, k_scale=scales)
        return cache.float() * scales[..., None]

    def arguments():
        cache = torch.zeros(2, 4, 1, 16, device=device).to(E4M3)
        return cache, torch.zeros(2, 4, 1, device=device), torch.tensor([6, 1], device=device)

    given = arguments()
    found = torch.compile(append, fullgraph=True, backend="aot_eager")(*given)
    assert torch.equal(found, append(*arguments()))
    assert given[1].flatten().nonzero().flatten().tolist() == [1, 6]


def test_autograd_notices_an_append(device):
    k = noise(1, 1, 1, 16, device=device)
    weight, cache = k.clone().requires_grad_(), torch.zeros_like(k)
    product = (weight * cache).sum()
    with pytest.raises(ValueError, match="no gradient, but k requires one"):
        attnjit.append_kv(weight, None, cache, None, slots=[0])
    attnjit.append_kv(k, None, cache, None, slots=[0])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()
    with torch.inference_mode():
        attnjit.append_kv(k, None, cache := torch.zeros_like(k), None, slots=[0])
    assert torch.equal(cache, k)


def test_mistakes_are_named(device):
    def zeros(*shape, dtype=torch.bfloat16):
        return torch.zeros(shape, dtype=dtype, device=device)

    k, cache, table = zeros(2, 1, 2, 16), zeros(2, 8, 2, 16), zeros(4, 8)
    call = {"k": k, "v": k, "k_cache": cache, "v_cache": cache.clone(), "kv_lengths": [1, 1]}
    rotary = {"rotary_cos": table, "rotary_sin": table}
    by_slots = {"kv_lengths": None, "slots": [[0], [1]]}
    in_bytes = {name: zeros(2, 8, 2, 16, dtype=torch.int8) for name in ("k_cache", "v_cache")}
    scales = zeros(2, 8, 2, dtype=torch.float32)
    for changes, phrase in [
        ({"kv_lengths": None}, "expected slots or kv_lengths"),
        ({"slots": [[0], [1]]}, "no kv_lengths beside slots"),
        (by_slots | {"slots": [0, 1]}, r"slots: expected the shape \[2, 1\]"),
        ({"kv_lengths": [1]}, r"kv_lengths: expected the shape \[2\]"),
        ({"q_starts": [0, 1]}, "k: expected a batch size of 1"),
        ({"page_table": [[0]]}, r"page_table: expected the shape \[2, 1\]"),
        ({"k_cache": cache[:1], "v": None, "v_cache": None}, "each of the 2 sequences"),
        ({"v": None}, "found only v_cache"),
        ({"k": k.char()}, "k: expected the type f16, bf16 or f32"),
        ({"k_cache": cache[0]}, "k_cache: expected 4 axes"),
        ({"k_cache": cache.half()}, "k_cache: expected the type bf16"),
        ({"k_cache": cache[..., :8]}, "to match k's heads and size"),
        (
            {"k_cache": cache[:, :1].expand_as(cache)},
            "k_cache: expected elements that do not overlap",
        ),
        ({"v_cache": cache}, "k_cache: expected memory of its own"),
        ({"k_scale": scales}, "expected caches in e4m3, e5m2 or i8"),
        (in_bytes | {"k_scale": scales}, "v_scale: .* a scale is given for each token"),
        (in_bytes | {"k_scale": scales, "v_scale": scales}, "k_scale: expected memory of its own"),
        ({"rotary_cos": table}, "found only rotary_cos"),
        (rotary | {"rotary_cos": zeros(4, 9)}, "and 8 pairs"),
        (rotary | by_slots, "expected positions"),
        ({"q": k}, "rotary_cos and rotary_sin beside q"),
        (rotary | {"q": k, "q_out": k}, "q_out: expected memory of its own"),
        (rotary | {"q": k[:1]}, "to match k's batch and size"),
    ]:
        with pytest.raises(ValueError, match=phrase):
            attnjit.append_kv(**call | changes)
    with pytest.raises(TypeError, match="k_scale: expected a PyTorch tensor, found float"):
        attnjit.append_kv(**call, k_scale=0.5)
