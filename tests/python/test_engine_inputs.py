"""out=, 16-bit sinks, listed keys and scales for each token, from Python."""

import pytest
import torch

import attnjit
from tests.support.checks import assert_right, inputs, noise, with_lse


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_the_output_goes_to_a_view_of_the_callers_buffer(device, dtype, compiles):
    q, k, v = inputs(device=device)
    buffer = torch.full((1, 72, 3, 64), torch.nan, dtype=dtype, device=device)

    def attend(buffer):
        return attnjit.attention(q, k, v, out=buffer[:, 1:-1, 1:], return_lse=True)

    run = torch.compile(attend, fullgraph=True, backend="aot_eager") if compiles else attend
    out, lse = run(buffer)
    assert out.data_ptr() == buffer[:, 1:, 1:].data_ptr()
    assert_right(out, lse, q, k, v, out_dtype=dtype)
    assert buffer.isnan().sum() == buffer.numel() - out.numel()


def test_out_is_checked_and_autograd_notices_it(device):
    q, k, v = inputs(device=device)
    out, leaf = torch.zeros_like(q), q.clone().requires_grad_()
    for options, phrase in [
        ({"out": out[:, 1:]}, r"out: expected the shape \[1, 70, 2, 64\]"),
        ({"out": out.half()}, "out: expected the type bf16"),
        ({"out": out, "out_dtype": torch.float32}, "out: expected the out_dtype"),
        ({"out": q}, "out: expected memory of its own, found that of q"),
        ({"out": out._neg_view()}, "not lazily negated"),
        ({"out": out, "q": leaf}, "no gradient, but q requires one"),
    ]:
        with pytest.raises(ValueError, match=phrase):
            attnjit.attention(**{"q": q, "k": k, "v": v} | options)
    with pytest.raises(TypeError, match="out: expected a PyTorch tensor"):
        attnjit.attention(q, k, v, out=[])
    product = (leaf * out).sum()
    with torch.no_grad():
        assert attnjit.attention(leaf, k, v, out=out) is out
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@pytest.mark.parametrize("queries", [1, 70])
def test_sinks_in_16_bits_give_the_bits_of_those_in_32(device, queries):
    q, k, v = inputs(queries=queries, device=device)
    sinks = (4 + noise(4, device=device))[::2]
    narrow, wide = (x.clone().requires_grad_(queries > 1) for x in (sinks, sinks.float()))
    out, lse = with_lse(q=q, k=k, v=v, sinks=sinks)
    assert_right(out, lse, q, k, v, sinks=sinks.float())
    assert torch.equal(out, attnjit.attention(q, k, v, sinks=sinks.float()))
    if queries > 1:
        for x in narrow, wide:
            attnjit.attention(q, k, v, sinks=x).backward(q)
        assert torch.equal(narrow.grad, wide.grad.to(q.dtype))
    assert torch.equal(out, attnjit.attention(q, k, v, sinks=sinks.half()))
    with pytest.raises(ValueError, match="sinks: expected the type f32, found i32"):
        attnjit.attention(q, k, v, sinks=sinks.int())


def test_each_query_sees_the_slots_that_it_lists(device):
    q, k, v = inputs(1, 3, 96, 4, 1, 16, device=device)
    order = noise(1, 3, 96, dtype=torch.float32, device=device).argsort()
    indices = order.int()[..., :40]  # whose rows have gaps between them
    indices[:, 1, ::3], indices[:, 2] = -1, -1
    mask = (indices[..., None] == torch.arange(96, device=device)).any(2)[:, None]
    pools = {"k": k.view(6, 16, 1, 16), "v": v.view(6, 16, 1, 16)}
    assert_right(*with_lse(q=q, key_indices=indices, **pools), q, k, v, mask=mask)

    indices[0, 1, 5] = 96
    with pytest.raises(ValueError, match=r"a slot below 96, .* found 96 at \[0, 1, 5\]"):
        attnjit.attention(q, key_indices=indices, check=True, **pools)


@pytest.mark.parametrize("dtype", [torch.float8_e5m2, torch.int8])
def test_attention_reads_the_token_scales_that_an_append_wrote(device, dtype):
    q, k, v = inputs(2, 1, 40, 4, 2, 16, device=device)
    v = v * 4 ** noise(2, 40, 2, 1, seed=5, device=device)
    caches = [torch.zeros(2, 48, 2, 16, device=device).to(dtype) for _ in "kv"]
    scales = {f"{name}_scale": torch.full((2, 48, 2), torch.nan, device=device) for name in "kv"}
    attnjit.append_kv(k, v, *caches, kv_lengths=[40, 40], **scales)
    out, lse = attnjit.attention(q, *caches, kv_lengths=[40, 40], return_lse=True, **scales)
    exact = [
        (x.double() * y[..., None])[:, :40] for x, y in zip(caches, scales.values(), strict=True)
    ]
    for stored, given in zip(exact, (k, v), strict=True):
        assert (stored - given).norm() < (0.01 if dtype == torch.int8 else 0.07) * given.norm()
    assert_right(out, lse, q, *exact)
