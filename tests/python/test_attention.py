"""The PyTorch package, on the GPU or on the emulator."""

import random
import sys

import pytest
import torch
from torch.autograd import forward_ad

import attnjit
from tests.support.checks import assert_right, assert_trains, inputs, noise


@pytest.mark.parametrize("seed", range(12))
def test_random_calls(device, seed):
    draw = random.Random(seed)
    key_heads = draw.randint(1, 2)
    tensors = inputs(
        batch=draw.randint(1, 2),
        queries=draw.randint(1, 200),
        keys=draw.randint(1, 300),
        heads=key_heads * draw.randint(1, 3),
        key_heads=key_heads,
        size=draw.choice([13, 64, 72, 128, 256]),
        dtype=draw.choice([torch.float16, torch.bfloat16, torch.float32]),
        device=device,
    )
    # Some become views of head-major memory, as PyTorch's own attention takes them.
    q, k, v = (draw.choice([x, x.transpose(1, 2).contiguous().transpose(1, 2)]) for x in tensors)
    options = {
        "causal": draw.choice([None, "top-left", "bottom-right"]),
        "scale": draw.choice([None, draw.uniform(-0.3, 0.3)]),
    }
    out, lse = attnjit.attention(q, k, v, return_lse=True, **options)
    assert_right(out, lse, q, k, v, **options)
    assert out.is_contiguous()
    assert torch.equal(out, attnjit.attention(q, k, v, **options))


def test_views_of_one_projection_and_expanded_heads(device):
    q, k, v = noise(2, 90, 3, 2, 64, device=device).unbind(2)
    assert_right(attnjit.attention(q, k, v), None, q, k, v)
    k, v = (x[:1, :, :1].expand_as(q) for x in (k, v))
    assert_right(attnjit.attention(q, k, v), None, q, k, v)


def test_odd_strides_go_to_the_portable_family_and_explain_says_why(device):
    q, k, _ = inputs(device=device)
    v = noise(1, 150, 2, 65, device=device)[..., 1:]
    assert_right(attnjit.attention(q, k, v), None, q, k, v)
    explanation = attnjit.explain(q, k, v)
    assert explanation["family"] == "portable"
    assert "2 bytes past a multiple of 16" in explanation["inputs"][2]
    assert "multiples of 16 bytes" in explanation["families"]["hopper"][-1]


def test_tf32_is_used_only_when_asked_for(device):
    q, k, v = inputs(device=device, size=16, dtype=torch.float32)
    exact, rounded = (attnjit.attention(q, k, v, tf32=tf32) for tf32 in (False, True))
    assert_right(exact, None, q, k, v)
    torch.testing.assert_close(rounded, exact, atol=2e-3, rtol=0)
    if "tf32" in attnjit.explain(q, k, v, tf32=True)["kernel"]:
        assert (rounded - exact).abs().max() > 1e-5


def test_a_moved_band_trains_with_results_in_f32(device):
    q, k, v = inputs(device=device)
    options = {"causal": "top-left", "diagonal": -20, "out_dtype": torch.float32}
    out, _, _ = assert_trains(q, k, v, **options)
    assert not torch.equal(out, out.bfloat16().float())
    explanation = attnjit.explain(q, k, v, **options)
    assert explanation["kernel"].endswith("_f32_out")
    assert {"diagonal: -20", "out_dtype: f32"} <= set(explanation["inputs"])


def test_a_moved_band_is_drawn(device):
    q, k, v = inputs(queries=64, keys=64, device=device)
    for diagonal, full, partial in (0, 6, 4), (-1, 6, 4), (-16, 3, 3), (15, 10, 3), (-64, 0, 0):
        picture = attnjit.draw_mask(q, k, v, causal="top-left", diagonal=diagonal)
        assert (picture["full_blocks"], picture["partial_blocks"]) == (full, partial)


def test_shards_of_the_keys_merge_under_alibi(device):
    q, k, v = inputs(queries=150, device=device)
    options = {"causal": "top-left", "alibi_slopes": torch.tensor([0.1, 0.02], device=device)}
    parts = [
        attnjit.attention(q, k[:, a:b], v[:, a:b], diagonal=-a, return_lse=True, **options)
        for a, b in ((0, 75), (75, 150))
    ]
    assert_right(
        *attnjit.merge(*zip(*parts, strict=True), torch.float32), q, k, v, torch.float32, **options
    )


def test_a_lazily_negated_view_keeps_its_sign(device):
    q, k, v = inputs(device=device)
    assert_right(attnjit.attention(q, k, torch._neg_view(v)), None, q, k, -v)


@pytest.mark.parametrize("empty", ["batch", "queries", "keys"])
def test_empty_tensors(device, empty):
    q, k, v = inputs(device=device, **{empty: 0})
    assert_right(*attnjit.attention(q, k, v, return_lse=True), q, k, v)


def test_merge_refuses_a_tangent_and_does_not_lose_it(device):
    out, lse = attnjit.attention(*inputs(device=device), return_lse=True)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        attnjit.merge([forward_ad.make_dual(out, out)], [lse])


def test_bad_input_names_its_cause(device):
    q, k, v = inputs(device=device)
    for arguments, options, message in [
        ((q[0], k, v), {"return_lse": True}, "the same 3, 4 or 5 axes"),
        ((q, k.half(), v), {}, "k: expected the type bf16, found f16"),
        ((q, k, v.int()), {}, "v: expected the type"),
        ((q.float(), k.float(), v.float()), {"family": "hopper"}, "f16 or bf16, found f32"),
        ((q, k, v), {"family": "ampere"}, "unknown kernel family 'ampere'"),
        ((q, k, v), {"causal": True}, "'top-left' or 'bottom-right', found True"),
        ((q, k, v), {"scale": float("inf")}, "scale: expected a finite number"),
        ((q, k, v), {"dropout": 1.5}, "dropout: expected a rate from 0 to 1"),
        ((q, k, v), {"dropout": 1 - 1e-12}, "would change the share that is kept"),
        ((q, k, v), {"diagonal": -(2**30)}, "diagonal: expected a number of keys from"),
        ((q, k, v), {"out_dtype": torch.half}, "out_dtype: expected q's type, torch.bfloat16, or"),
        ((q, k, v), {"bias": q}, r"bias: expected a shape that broadcasts to \[1, 2, 70, 150\]"),
        ((q, k.to("meta"), v), {}, "k: expected a dense tensor"),
        ((q, k, v), {"schedule": "tiles=3"}, "unknown field 'tiles'"),
    ]:
        with pytest.raises(ValueError, match=message):
            attnjit.attention(*arguments, **options)
    with pytest.raises(TypeError, match="found Tensor, list, Tensor"):
        attnjit.attention(q, [], v)
    for options, message in [
        ({"scale": "1"}, "scale: expected a number, found '1'"),
        ({"window": 4}, "window: expected a pair"),
        ({"bias": [0.0]}, "bias: expected a PyTorch tensor, found list"),
        ({"is_causal": True}, "unknown option 'is_causal'"),
    ]:
        with pytest.raises(TypeError, match=message):
            attnjit.attention(q, k, v, **options)


def test_a_prepared_call_needs_no_compiler(device, monkeypatch, tmp_path):
    q, k, v = inputs(device=device)
    schedule = "block_n=48,stages=3"
    assert schedule in attnjit.explain(q, k, v, schedule=schedule)["schedule"]
    attnjit.prepare(q, k, v, schedule=schedule, max_keys=150)
    monkeypatch.setenv("ATTNJIT_NVRTC", "/nonexistent")
    monkeypatch.setenv("ATTNJIT_CACHE_DIR", str(tmp_path))
    assert_right(attnjit.attention(q, k, v, schedule=schedule), None, q, k, v)
    with pytest.raises(RuntimeError, match="NVRTC was not found"):
        attnjit.attention(q, k, v, schedule="block_n=48,stages=5")


def test_the_package_starts_the_command_without_pytorch(execute):
    run = execute(sys.executable, "-X", "importtime", "-m", "attnjit", "--version")
    assert run.stdout == f"attnjit {attnjit.__version__}\n"
    assert "torch" not in run.stderr
