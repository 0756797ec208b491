"""Products in 8 bits: the option on 16-bit calls, and inputs that are in e4m3 already."""

import itertools
import math
import random

import pytest
import torch
from safetensors.torch import load_file, save_file

import attnjit
from attnjit._passes import run_backward, run_forward
from tests.support.checks import gradients_of, inputs, noise, with_lse
from tests.support.reference import reference
from tests.support.seeds import seeds

E4M3 = torch.float8_e4m3fn
FAMILIES = pytest.mark.parametrize("family", [None, "portable"])


def assert_near(out, lse, q, k, v, overall=0.045, score_error=0.06, **options):
    """Weights and values in e4m3 are each about 2.6% off, and that holds for every row."""
    expected, expected_lse = reference(q, k, v, **options)
    error = out.double() - expected
    assert error.norm() <= overall * expected.norm()
    magnitude = reference(q, k, v.double().abs(), **options)[0].norm(dim=-1)
    assert (
        error.norm(dim=-1) <= 2 * overall * expected.norm(dim=-1) + 0.004 * magnitude + 1e-6
    ).all()
    torch.testing.assert_close(lse, expected_lse.float(), atol=score_error, rtol=2e-6)


def assert_quantises(q, k, v, family=None, schedule=None, block_mask=None, **options):
    own = {"eight_bit": True, "family": family, "schedule": schedule, "block_mask": block_mask}
    out, lse = with_lse(q=q, k=k, v=v, **own, **options)
    assert_near(out, lse, q, k, v, **options)
    assert not ((out - reference(q, k, v, **options)[0]).norm() < 0.01 * out.norm())
    return out


def stored(x, rows=None):
    """In e4m3, with a scale for each head or for so many rows, and the values that those give."""
    batch, length, heads, _ = x.shape
    shape = (batch, heads) if rows is None else (batch, -(-length // rows), heads)
    scale = noise(*shape, dtype=torch.float32, device=x.device, seed=length).div(4).exp2() / 16
    each = scale[:, None] if rows is None else scale.repeat_interleave(rows, 1)[:, :length]
    narrow = (16 * x).to(E4M3)
    return narrow, scale, narrow.double() * each[..., None]


def e4m3_call(q, k, v, rows=(None, None, None)):
    parts = {name: stored(x, own) for name, x, own in zip("qkv", (q, k, v), rows, strict=True)}
    arguments = {name: part[0] for name, part in parts.items()}
    arguments |= {f"{name}_scale": part[1] for name, part in parts.items()}
    return arguments, [part[2] for part in parts.values()]


@pytest.mark.parametrize(
    ("size", "value_size", "dtype", "family"),
    [
        (64, 64, torch.float16, None),
        (72, 72, torch.bfloat16, None),
        (128, 128, torch.bfloat16, None),
        (256, 256, torch.bfloat16, None),
        (192, 136, torch.float16, "portable"),
    ],
)
def test_head_sizes(device, size, value_size, dtype, family):
    q, k, v = inputs(1, 150, 290, 2, 1, size, value_size, dtype=dtype, device=device)
    assert_quantises(q, k, v, family, causal="bottom-right")


@FAMILIES
def test_a_packed_batch_with_a_window_sinks_and_softcap(device, family):
    q, k, v = inputs(1, 400, 700, 4, 2, device=device)
    options = {"q_starts": [3, 133, 133, 390], "kv_starts": [5, 305, 310, 690]}
    options |= {"kv_lengths": [290, 5, 380], "causal": "bottom-right", "window": (100, 0)}
    for unused in slice(0, 5), slice(295, 305), slice(690, None):
        k[:, unused] = v[:, unused] = math.nan
    sinks = torch.arange(4.0, device=device)
    assert_quantises(q, k, v, family, softcap=5, sinks=sinks, **options)


@FAMILIES
def test_block_lists_and_a_mask_function(device, family):
    def mask_mod(b, h, i, j):
        return (j // 64 + i // 128) % 3 != 0

    q, k, v = inputs(2, 200, 520, device=device)
    lists = attnjit.build_blocks(mask_mod, 200, 520, device=device)
    assert_quantises(q, k, v, family, None, lists, mask_mod=mask_mod, kv_lengths=[520, 140])


def test_a_mask_that_lowers_a_whole_row_and_hides_another(device):
    q, k, v = inputs(1, 140, 400, device=device)
    bias = noise(1, 1, 140, 400, device=device)
    bias[..., :150] = bias[:, :, 7] = -math.inf
    bias[:, :, 9] = torch.finfo(bias.dtype).min
    assert not assert_quantises(q, k, v, bias=bias)[:, 7].any()


@pytest.mark.parametrize("scale", [-0.125, 0])
def test_scales_that_are_not_positive(device, scale):
    assert_quantises(
        *inputs(1, 70, 300, dtype=torch.float16, device=device), causal="bottom-right", scale=scale
    )


def test_a_common_part_of_the_keys_costs_nothing_and_moves_no_sink(device):
    q, k, v = inputs(1, 70, 300, 4, 2, dtype=torch.float16, device=device)
    k += 30 * noise(2, 64, dtype=k.dtype, device=device, seed=5)
    for options in {}, {"softcap": 200, "sinks": torch.full((4,), 20.0, device=device)}:
        assert_quantises(q, k, v, causal="bottom-right", **options)


def test_an_outlier_in_one_column_is_spread(device):
    q, k, v = inputs(1, 70, 300, dtype=torch.float16, device=device)
    k[..., 5] *= 30
    q[..., 5] /= 30
    out, lse = with_lse(q=q, k=k, v=v, causal="bottom-right", eight_bit=True)
    assert_near(out, lse, q, k, v, overall=0.055, score_error=0.1, causal="bottom-right")


def test_a_nan_reaches_the_queries_that_meet_its_block(device):
    q, k, v = inputs(1, 300, 300, 1, dtype=torch.float16, device=device)
    k[0, 256, 0, 3] = q[0, 50, 0, 60] = math.nan
    out = attnjit.attention(q, k, v, causal="top-left", eight_bit=True)
    assert out[:, :128].isnan().any(-1).flatten().nonzero().flatten().tolist() == [50]
    assert out[:, 256:].isnan().all()


@pytest.mark.parametrize("in_e4m3", [False, True])
def test_huge_scores_pick_the_top_key(device, in_e4m3):
    k, v = inputs(1, 1, 300, 1, dtype=torch.float16, device=device)[1:]
    k = k.sign()
    tensors = [x.to(E4M3) if in_e4m3 else x for x in (k, k, v)]
    out = attnjit.attention(*tensors, causal="top-left", scale=1e9, eight_bit=True)
    torch.testing.assert_close(out.float(), v.float(), atol=1e-3, rtol=0.07)


def test_a_negative_scale_of_keys_counts_and_one_of_queries_gives_nan(device):
    arguments, (q, k, v) = e4m3_call(*inputs(1, 150, 290, 4, 2, 80, device=device))
    arguments["k_scale"] *= -1
    arguments["q_scale"][:, 0] *= -1
    out, lse = with_lse(**arguments, causal="bottom-right")
    assert out[:, :, 0].isnan().all()
    assert_near(
        out[:, :, 2:], lse[:, 2:], q[:, :, 2:], -k[:, :, 1:], v[:, :, 1:], causal="bottom-right"
    )


@pytest.mark.parametrize("place", [3, 70_000, 131_000])
def test_a_needle_among_128k_keys_and_the_haystack_both_count(device, place):
    """The needle has half of the weight, so each other key has 2^-17 of the needle's."""
    if device == "cpu" and place != 131_000:
        pytest.skip("takes long on the emulator")
    keys = 1 << 17
    q, k = (torch.zeros(1, rows, 1, 64, device=device) for rows in (1, keys))
    v = torch.ones_like(k)
    q[..., 0], k[0, place, 0, 0], v[0, place, 0, 32:] = 1, 1, -1
    arguments = {name: x.to(E4M3) for name, x in zip("qkv", (q, k, v), strict=True)}
    out, lse = with_lse(
        **arguments,
        scale=math.log(keys - 1),
        splits=1,
        family="portable" if device == "cpu" else None,
        out_dtype=torch.float32,
    )
    expected = (torch.arange(64, device=device) < 32).float()
    torch.testing.assert_close(out.flatten(), expected, atol=2e-3, rtol=0)
    torch.testing.assert_close(lse.item(), math.log(2 * (keys - 1)), atol=1e-3, rtol=0)


@FAMILIES
@pytest.mark.parametrize("rows", [(None, None, None), (1, 16, 128)])
def test_inputs_in_e4m3(device, family, rows):
    arguments, exact = e4m3_call(*inputs(2, 150, 290, 4, 2, 80, device=device), rows)
    out, lse = with_lse(**arguments, causal="bottom-right", family=family)
    assert out.dtype == torch.bfloat16
    bounds = () if any(rows) else (0.03, 0.003)  # finer scales mean int8
    assert_near(out, lse, *exact, *bounds, causal="bottom-right")


def test_scores_in_e4m3_that_change_sign_between_rows_and_blocks(device):
    q, k, v = inputs(1, 70, 1700, device=device)
    q[..., 0], k[..., 0] = 6, 0
    q[:, 5::32, :, 0] = -6
    k[:, 128:384, :, 0], k[:, 1400:, :, 0] = -8, 8
    for shift in 0, -20:
        arguments, exact = e4m3_call(q, k + shift * torch.eye(64, device=device)[0], v)
        assert_near(*with_lse(**arguments), *exact)


@pytest.mark.parametrize("page_size", [1, 48])
def test_pages_in_e4m3_with_packed_queries(device, page_size):
    q = noise(1, 200, 4, 128, device=device)
    k, v = inputs(3, 1, 384, 2, size=128, device=device)[1:]
    (k, k_scale, exact_k), (v, v_scale, exact_v) = stored(k), stored(v, page_size)
    lengths, starts = [384, 1, 150], [0, 130, 131, 200]
    for x, (entry, length) in itertools.product((k, v), enumerate(lengths)):
        x[entry, length:] = math.nan
    order = torch.randperm(3 * 384 // page_size, generator=torch.Generator().manual_seed(0))
    k, v = (x.view(torch.int8).view(-1, page_size, 2, 128)[order].view(E4M3) for x in (k, v))
    out, lse = with_lse(
        q=q.to(E4M3),
        k=k,
        v=v,
        k_scale=k_scale,
        v_scale=v_scale.reshape(-1, 1, 2)[order],
        page_table=order.argsort().view(3, -1).int().to(device),
        q_starts=starts,
        kv_lengths=lengths,
        causal="bottom-right",
        out_dtype=torch.float16,
    )
    assert out.dtype == torch.float16
    exact = q.to(E4M3).double(), *(x.flatten(0, 1)[None] for x in (exact_k, exact_v))
    options = {"q_starts": starts, "kv_starts": [0, 384, 768, 1152], "kv_lengths": lengths}
    assert_near(out, lse, *exact, causal="bottom-right", **options)


@pytest.mark.parametrize("seed", seeds(6))
def test_random_packed_batches(device, seed):
    """Few kernels serve all seeds, unless others are asked for."""
    draw = random.Random(seed)
    size, value_size = (
        (64, 64)
        if seed < 6
        else draw.choice([(64, 64), (80, 96), (128, 128), (192, 128), (256, 256)])
    )
    count, key_heads = draw.randint(1, 4), draw.randint(1, 2)
    queries = [draw.choice([0, 1, 128, draw.randint(2, 200)]) for _ in range(count - 1)] + [260]
    keys = [draw.choice([0, 1, 128, 256, draw.randint(2, 400)]) for _ in range(count - 1)] + [300]
    options = {
        "q_starts": list(itertools.accumulate(queries, initial=draw.randint(0, 3))),
        "kv_starts": list(itertools.accumulate(keys, initial=draw.randint(0, 200))),
        "kv_lengths": [draw.choice([x, draw.randint(0, x)]) for x in keys],
        "window": (draw.randint(0, 300), draw.randint(0, 300)),
        "causal": draw.choice([None, "top-left", "bottom-right"]),
        "scale": draw.choice([-1, 1]) * draw.uniform(0.3, 1.2) * size**-0.5,
    }
    lengths = options["q_starts"][-1] + 2, options["kv_starts"][-1] + 9
    heads = key_heads * draw.randint(1, 2)
    q, k, v = inputs(1, *lengths, heads, key_heads, size, value_size, device=device)
    family = None if seed < 6 else draw.choice([None, None, "portable"])
    if seed % 2:
        assert_quantises(q, k, v, family, **options)
        return
    arguments, exact = e4m3_call(
        q, k, v, (draw.choice([None, 1, 64]), draw.choice([None, 1, 8]), None)
    )
    out, lse = with_lse(**arguments, family=family, **options)
    assert_near(out, lse, *exact, score_error=0.1, **options)


def test_sequences_that_share_keys_get_nan(device):
    q, k, v = inputs(1, 400, 900, 1, device=device)
    starts = {"q_starts": [0, 100, 200, 300, 400], "kv_starts": [0, 300, 100, 500, 900]}
    call = {name: torch.tensor(x, device=device).int() for name, x in starts.items()}
    call |= {"q": q, "k": k, "v": v, "eight_bit": True}
    run_forward(call, True, False)  # which does not check offsets, even on the host
    out, lse = call["out"], call["lse"]
    assert out[:, :300].isnan().all()
    assert_near(out[:, 300:], lse[..., 300:], q[:, 300:], k[:, 500:], v[:, 500:])


def test_a_call_that_trains_stays_in_16_bits(device):
    """On rows as peaked as these, gradients from an 8-bit forward would be about 100% off."""
    q, k, v = inputs(1, 70, 300, 1, dtype=torch.float16, device=device)

    def results():
        out, lse, gradients = gradients_of(with_lse, {"q": 64 * q, "k": k, "v": v}, q)
        return out, lse, *gradients.values()

    assert all(map(torch.equal, attnjit.use_eight_bit()(results)(), results()))


def test_a_backward_from_the_lse_refuses_the_option(device):
    q, k, v = inputs(device=device)
    call = {"q": q, "k": k, "v": v, "out": q, "grad_out": q, "lse": q.new_zeros(1, 2, 70).float()}
    with pytest.raises(ValueError, match="keep a call with eight_bit in 16 bits"):
        run_backward(call | {"eight_bit": True}, ["q"])


def test_keys_that_a_key_mask_hides_may_hold_anything(device):
    q, k, v = inputs(2, 70, 300, 2, 1, device=device)
    key_mask = torch.arange(300, device=device) >= torch.tensor([[7], [150]], device=device)
    out = assert_quantises(q, k, v, key_mask=key_mask)
    k[~key_mask], v[~key_mask] = math.nan, 1e30
    assert torch.equal(attnjit.attention(q, k, v, key_mask=key_mask, eight_bit=True), out)


def test_a_row_of_zeros_with_a_large_scale_costs_its_block_nothing(device):
    arguments, (q, k, v) = e4m3_call(*inputs(2, 150, 290, 4, 2, 80, device=device), (1, 1, 1))
    arguments["v"][:, 5::128] = v[:, 5::128] = 0
    arguments["v_scale"][:, 5::128] = 1e5
    assert_near(*with_lse(**arguments, causal="bottom-right"), q, k, v, causal="bottom-right")


def test_a_column_beyond_f16_overflows_alone(device):
    arguments, _ = e4m3_call(*inputs(device=device))
    arguments["v_scale"][:] = 1000
    before = attnjit.attention(**arguments, out_dtype=torch.float16)
    arguments["v"][..., 0] = 400
    after = attnjit.attention(**arguments, out_dtype=torch.float16)
    assert after[..., 0].isinf().all()
    assert torch.equal(after[..., 1:], before[..., 1:])


@pytest.mark.parametrize(
    ("sizes", "options", "reason"),
    [
        ((70, 150, 2), {}, "is not for 256 keys or fewer"),
        ((1, 300, 2), {}, "is not for decoding"),
        ((70, 300, 2), {"batch_invariant": True}, "is not for calls that train, or must be batch"),
    ],
)
def test_a_call_that_cannot_take_the_option_stays_in_16_bits(device, sizes, options, reason):
    tensors = inputs(1, *sizes, device=device)
    out = attnjit.attention(*tensors, eight_bit=True, **options)
    assert torch.equal(out, attnjit.attention(*tensors, **options))
    (warning,) = attnjit.explain(*tensors, eight_bit=True, **options)["warnings"]
    assert warning.startswith(f"eight_bit has no effect, since it {reason}")


def test_the_switch_reaches_the_stand_ins_and_ends(device):
    q, k, v = inputs(1, 300, 300, 1, dtype=torch.float16, device=device)

    def sdpa():
        by_head = (x.transpose(1, 2) for x in (q, k, v))
        return attnjit.scaled_dot_product_attention(*by_head, is_causal=True).transpose(1, 2)

    before = sdpa()
    with attnjit.use_eight_bit():
        inside = sdpa()
        assert torch.equal(attnjit.attention(q, k, v, causal="top-left", eight_bit=False), before)
    assert torch.equal(inside, attnjit.attention(q, k, v, causal="top-left", eight_bit=True))
    assert not torch.equal(inside, before)
    assert torch.equal(attnjit.use_eight_bit()(sdpa)(), inside)
    assert torch.equal(sdpa(), before)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"k": lambda k: k.bfloat16()}, "k: expected the type e4m3"),
        ({"q": lambda q: q.bfloat16()}, "q_scale: expected q in e4m3, found bf16"),
        ({"k_scale": lambda x: x.new_ones(1, 4, 2)}, "a row for every 1, 2, 4"),
        (
            {"k_scale": lambda x: x.new_ones(1, 2, 2), "batch_invariant": lambda _: True},
            "for each head",
        ),
        ({"dropout": lambda _: 0.1}, "has no 8-bit products with dropout"),
        ({"out_dtype": lambda _: E4M3}, "expected torch.bfloat16, torch.float16 or torch.float32"),
        ({"schedule": lambda _: "block_n=64"}, "needs a block_n of 128"),
        (dict.fromkeys("qkv", lambda x: x[..., :32]), "head size from 64 to 256"),
    ],
)
def test_bad_calls_in_e4m3_are_refused(device, changes, message):
    arguments, _ = e4m3_call(*inputs(device=device))
    arguments |= {name: change(arguments.get(name)) for name, change in changes.items()}
    with pytest.raises(ValueError, match=message):
        attnjit.attention(**arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("in_e4m3", [False, True])
@pytest.mark.parametrize("size", [128, 256])
def test_the_emulator_agrees_with_the_gpu(command, tmp_path, in_e4m3, size):
    """Its reciprocal and exponential differ in the last bits, so a few bytes round otherwise."""
    tensors = dict(zip("qkv", inputs(1, 128, 600, 1, size=size), strict=True))
    save_file(e4m3_call(**tensors)[0] if in_e4m3 else tensors, tmp_path / "in")
    for device in "off", "sm_90a":
        flags = "--eight-bit", "--out-dtype=f32", "--splits=1"
        run = command("run", "in", "-o", device, *flags, ATTNJIT_EMULATE=device)
        assert run.returncode == 0, run.stderr
    on_gpu, emulated = (load_file(tmp_path / device)["out"] for device in ("off", "sm_90a"))
    assert (on_gpu - emulated).norm() < (1e-4 if in_e4m3 else 0.005) * on_gpu.norm()
