"""The numbers of the JVP and the double backward, against float64."""

import random

import pytest
import torch
from torch.func import jvp, vjp, vmap
from torch.profiler import ProfilerActivity, profile

import attnjit
from tests.support.checks import inputs, noise, rounding_of, with_lse
from tests.support.reference import reference
from tests.support.seeds import seeds
from tools.scoreboard import derivatives
from tools.scoreboard.accuracy import unfused

SHARING_KERNELS = 4  # so many seeds in a row have the same features
FEATURES = ("causal", "lengths", "bias", "mask", "key_mask", "softcap", "alibi", "sinks")
FURTHER_FEATURES = ("dropout", "window", "packed", "function", "lists", "f32_out", "unaligned")


def derivatives_of(attend, x, tangents, grads):
    """The results' tangents, and the gradients of a loss on them in x and in x's tangents."""

    def push(x, tangents):
        return jvp(lambda own: attend(x | own), ({n: x[n] for n in tangents},), (tangents,))[1]

    results, pull = vjp(push, x, tangents)
    second, first = pull(tuple(g.to(y.dtype) for g, y in zip(grads, results, strict=True)))
    found = dict(zip(("out", "lse"), results, strict=False))
    return found | second | {f"tangent of {name}": y for name, y in first.items()}


def cast(tensors, dtype):
    return {name: x.to(dtype) for name, x in tensors.items()}


def errors_of(found, exact):
    """Relative, in the root mean square. The floor is for sums that cancel."""
    assert {n: x.shape for n, x in found.items()} == {n: x.shape for n, x in exact.items()}
    floor = {name: 0.05 * x.numel() ** 0.5 for name, x in exact.items()}
    return {n: float((found[n] - x).norm() / max(x.norm(), floor[n])) for n, x in exact.items()}


def assert_close(found, exact, dtype):
    for name, error in errors_of(found, exact).items():
        roundings = 6 if exact[name].numel() < 1000 else 2  # few elements average less out
        assert error <= roundings * rounding_of(dtype), name


def draw_kind(seed):
    """What decides the kernels. The first kind has all the usual features at once."""
    if seed < SHARING_KERNELS:
        return set(FEATURES), torch.float16, (32, 32), "scores", None
    draw = random.Random(seed // SHARING_KERNELS)
    features = {x for x in FEATURES if draw.random() < 0.4}
    features |= {x for x in FURTHER_FEATURES if draw.random() < 0.25}
    if "packed" in features:
        features -= {"bias", "mask", "key_mask", "lists"}
    dtype = draw.choice([torch.bfloat16, torch.float16, torch.float32])
    sizes = draw.choice([(32, 32), (64, 64), (128, 128), (40, 72), (33, 7), (96, 64), (256, 256)])
    if dtype == torch.float32:
        sizes = tuple(min(size, 128) for size in sizes)
    bias = draw.choice(["scores", "scores", "keys", "queries"])
    return features, dtype, sizes, bias, draw.choice([None, None, "portable"])


def draw_call(seed, device):
    """The differentiable tensors, the other options, and those that the reference lacks."""
    features, dtype, sizes, bias, family = draw_kind(seed)
    draw = random.Random(seed)
    batch = 1 if "packed" in features else 2
    queries, keys = draw.randint(66, 100), 16 * draw.randint(9, 12)
    if seed >= SHARING_KERNELS and draw.random() < 0.5:
        queries, keys = draw.randint(1, 200), draw.randint(2, 300)
    key_heads = draw.choice([1, 2])

    def tensor(*shape, dtype=dtype):
        return noise(*shape, dtype=dtype, device=device, seed=draw.randrange(2**30))

    def cuts(length):
        return [0, *sorted(draw.randint(0, length) for _ in range(2)), length]

    x = {
        "q": tensor(batch, queries, 2, sizes[0]),
        "k": tensor(batch, keys, key_heads, sizes[0]),
        "v": tensor(batch, keys, key_heads, sizes[1]),
    }
    options, own = {"scale": draw.choice([1, 1, -1, 2]) * sizes[0] ** -0.5}, {"family": family}
    if "bias" in features:
        inner = {"scores": (queries, keys), "keys": (1, keys), "queries": (queries, 1)}[bias]
        x["bias"] = tensor(draw.choice([1, batch]), draw.choice([1, 2]), *inner)
    if "sinks" in features:
        x["sinks"] = tensor(2, dtype=torch.float32) + 2
    if "causal" in features:
        options["causal"] = draw.choice(["top-left", "bottom-right"])
    if "window" in features:
        options["window"] = draw.randint(5, 90), 0 if "causal" in features else draw.randint(0, 90)
    if "mask" in features:
        options["mask"] = tensor(batch, 1, queries, keys) > -0.5
    if "key_mask" in features:
        options["key_mask"] = tensor(batch, keys) > -1
    if "softcap" in features:
        options["softcap"] = draw.choice([2.0, 20.0])
    if "alibi" in features:
        options["alibi_slopes"] = tensor(2, dtype=torch.float32).abs() / 16
    if "packed" in features:
        options["q_starts"], options["kv_starts"] = cuts(queries), cuts(keys)
    elif "lengths" in features:
        options["kv_lengths"] = [draw.randint(0, keys), keys]
    if features & {"function", "lists"}:
        options["mask_mod"] = lambda _b, h, i, j: ((i >> 5) + (j >> 4) + h) & 3 != 1
    if "lists" in features:
        own["block_mask"] = attnjit.build_blocks(
            options["mask_mod"], queries, keys, heads=2, device=device
        )
    if "f32_out" in features:
        own["out_dtype"] = torch.float32
    if "dropout" in features:
        options["dropout"], own["dropout_state"] = 0.25, (seed, 3)
    return x, options, own


@pytest.mark.parametrize("seed", seeds(SHARING_KERNELS))
def test_random_features_in_every_order_of_modes(device, seed):
    x, options, own = draw_call(seed, device)
    draw, dtype = random.Random(-seed - 1), x["q"].dtype

    def like(y):
        return noise(*y.shape, dtype=y.dtype, device=device, seed=draw.randrange(2**30))

    def attend(x):
        return with_lse(**x, **options, **own)

    moving = draw.choice([list(x), draw.sample(list(x), draw.randint(1, len(x)))])
    tangents = {name: like(x[name]) for name in moving}
    results = attend(x)
    grads = like(results[0]).to(dtype).to(results[0].dtype), like(results[1])
    keep = attnjit.dropout_mask(**x, **options, **own) if "dropout" in options else None
    exact = derivatives_of(
        lambda x: reference(**x, **options, keep=keep),
        cast(x, torch.float64),
        cast(tangents, torch.float64),
        grads,
    )
    found = derivatives_of(attend, x, tangents, grads)
    assert_close(found, exact, dtype)

    # The other two orders run the same kernels on the same numbers.
    def gradients(x):
        return vjp(attend, x)[1](grads)[0]

    over_reverse = jvp(lambda y: gradients(x | y), ({n: x[n] for n in moving},), (tangents,))[1]
    _, pull = vjp(lambda x: list(map(gradients(x).get, moving)), x)
    (twice_reverse,) = pull(list(tangents.values()))
    for name in x:
        assert torch.equal(over_reverse[name], found[name]), name
        assert torch.equal(twice_reverse[name], found[name]), name

    if "unaligned" in draw_kind(seed)[0]:  # Forward mode would copy such tangents.
        shifted = [torch.cat([y[..., :1], y], -1)[..., 1:] for y in tangents.values()]
        assert_close(pull(shifted)[0], {name: exact[name] for name in x}, dtype)


@pytest.mark.parametrize(
    ("mapped", "calls"), [("tangent_k", 1), ("tangent_bias", 1), ("bias", 1), ("tangent_sinks", 2)]
)
def test_a_map_gives_each_entry_its_own_derivatives(device, launches, mapped, calls):
    x, options, _ = draw_call(0, device)
    x = {name: y if name == "sinks" else y[:1] for name, y in x.items()}
    options |= {name: options[name][:1] for name in ("mask", "key_mask")}
    options["kv_lengths"] = torch.tensor([99], dtype=torch.int32, device=device)
    tensors = x | {f"tangent_{name}": y.flip(-1) for name, y in x.items()}
    names = {"k", "bias", mapped.removeprefix("tangent_")}

    def step(entry):
        given = tensors | {mapped: entry}
        return derivatives_of(
            lambda own: with_lse(**x | own, **options),
            {name: given[name] for name in names},
            {name: given[f"tangent_{name}"] for name in names},
            (x["q"], x["q"][..., 0].mT),
        )

    found = vmap(step)(torch.stack([tensors[mapped], -tensors[mapped]]))
    assert launches.count("jvp") == launches.count("double_backward") == calls
    assert_close(
        {n: y[1] for n, y in found.items()},
        cast(step(-tensors[mapped]), torch.float64),
        torch.float16,
    )


@pytest.mark.parametrize(
    ("common", "spread"), [(10, 1), (0, 8), (5, 4)], ids=["common keys", "peaked rows", "both"]
)
def test_trained_data_is_no_worse_than_with_plain_pytorch(device, common, spread):
    q, k, v = inputs(size=32, device=device)
    x = {"q": q * spread, "k": k + common * noise(32, device=device, seed=3), "v": v}
    tangents = {n: noise(*y.shape, device=device, seed=ord(n)) for n, y in x.items()}
    grads = (noise(*q.shape, device=device, seed=7),)

    def plain(x):
        heads_first = (x[name].transpose(1, 2) for name in "qkv")
        return (unfused(*heads_first).transpose(1, 2),)

    exact = derivatives_of(plain, cast(x, torch.float64), cast(tangents, torch.float64), grads)
    theirs = errors_of(derivatives_of(plain, x, tangents, grads), exact)
    ours = errors_of(derivatives_of(lambda x: (attnjit.attention(**x),), x, tangents, grads), exact)
    for name, error in ours.items():
        assert error <= min(theirs[name], 0.015), name


@pytest.mark.parametrize("empty", ["batch", "queries", "keys"])
def test_empty_tensors_give_zeros(device, empty):
    x = dict(zip("qkv", inputs(size=32, device=device, **{empty: 0}), strict=True))
    found = derivatives_of(lambda x: (attnjit.attention(**x),), x, x, (x["q"],))
    assert found["k"].shape == x["k"].shape
    assert not any(y.any() for y in found.values())


def test_memory_is_linear_in_the_length(device):
    def allocated(length):
        tensors = inputs(1, length, length, 1, size=32, device=device)
        x = dict(zip("qkv", tensors, strict=True))
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
            derivatives_of(lambda x: (attnjit.attention(**x),), x, x, (x["q"],))
        kind = "cpu" if device == "cpu" else "device"
        return sum(max(getattr(x, f"self_{kind}_memory_usage"), 0) for x in recorded.events())

    # Beyond these lengths, a call with so few tiles is split, which takes a bounded workspace.
    assert 0 < allocated(256) <= 2.1 * allocated(128)


@pytest.mark.parametrize("work", [derivatives.with_tangent, derivatives.penalty_step])
def test_the_scoreboard_times_the_right_work(device, work):
    x = derivatives.inputs((1, 2, 150, 32), device)
    found = work(derivatives.ours(False), x)
    assert derivatives.error_of(found, work, x, False) < 0.01
    assert derivatives.error_of(found, work, x, True) > 0.5
