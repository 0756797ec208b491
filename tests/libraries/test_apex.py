"""attnjit.openfold, against OpenFold's formula."""

import sys

import pytest
import torch

from attnjit import openfold
from tests.support.checks import assert_stands_in, noise


def formula(q, k, v, mask, bias, inf=1e9, scale=None):
    """Its scores are rounded to float32, in which -1e9 absorbs them."""
    scores = (q @ k.mT).float() * (scale or q.shape[-1] ** -0.5)
    scores = scores + (0 if bias is None else bias.float()) + (mask.float() - 1) * inf
    return scores.double().softmax(-1) @ v


@pytest.fixture
def layer(device):
    """q, k and v as a layer's projections leave them, a bias, and a mask with an empty row."""
    q, k, v = (noise(2, 3, 43, 2, 16, device=device, seed=i).transpose(2, 3) for i in range(3))
    mask = (noise(2, 3, 1, 1, 43, device=device, seed=6) > -1).float()
    mask[0, 2] = 0
    return q, k, v, noise(2, 1, 2, 43, 43, device=device, seed=5), mask


@pytest.mark.parametrize("entries", [slice(None), slice(1), 0])
def test_attn_tri_with_any_leading_axis(layer, entries):
    *tensors, mask = (x[entries] for x in layer)
    out = assert_stands_in(
        lambda q, k, v, bias: openfold.AttnTri(q, k, v, mask, bias, 1e9, True),
        lambda q, k, v, bias: formula(q, k, v, mask, bias),
        *tensors,
    )
    assert out.transpose(-2, -3).is_contiguous()


def test_the_unfused_calls_take_any_mask_that_broadcasts(layer, device):
    q, k, v, bias, mask = layer
    each_query = noise(3, 1, 43, 43, device=device, seed=8) > 0
    assert_stands_in(
        lambda q, k, v, bias: openfold.AttnBiasJIT(q, k[:1], v, each_query, bias, 5.0),
        lambda q, k, v, bias: formula(q, k[:1], v, each_query, bias, 5.0),
        *layer[:4],
    )
    assert_stands_in(
        lambda q, k, v: openfold.AttnNoBiasJIT(q, k, v, mask, 1e9),
        lambda q, k, v: formula(q, k, v, mask, None),
        *layer[:3],
    )
    six_axes = openfold.AttnBiasJIT(*(x[:, None] for x in (q, k, v, mask, bias)), 1e9)
    assert torch.equal(six_axes[:, 0], openfold.AttnTri(q, k, v, mask, bias))


def test_cuequivariances_call_compiles_whole(layer, device):
    q, k, v, bias, mask = layer
    attend = torch.compile(openfold.triangle_attention, fullgraph=True, backend="aot_eager")
    assert_stands_in(
        lambda *tensors: attend(*tensors, mask.bool(), scale=0.3),
        lambda q, k, v, bias: formula(q, k, v, mask, bias, scale=0.3),
        *layer[:4],
    )
    lengths = torch.tensor([43, 7, 99], device=device).view(3, 1, 1, 1)
    prefixes = torch.arange(43, device=device) < lengths
    out = openfold.triangle_attention(q[0], k[0], v[0], bias[0], kv_lengths=lengths)
    assert torch.equal(out, openfold.AttnTri(q[:1], k[:1], v[:1], prefixes, bias[:1]))


def exactly(q, k, v, bias, mask, inf):
    return (q @ k.mT * q.shape[-1] ** -0.5 + bias + (mask.double() - 1) * inf).softmax(-1) @ v


@pytest.mark.parametrize(("inf", "queries"), [(1e9, 1), (3.0, 1), (3.0, 43)])
def test_a_mask_may_hold_any_number(layer, device, inf, queries):
    values = torch.tensor([0, 0.5, 0.75, 1, 2], device=device)
    places = (noise(2, 3, 1, queries, 43, device=device, seed=8).abs() * 3).long()
    highest = torch.tensor([2, 3, 4], device=device).view(3, 1, 1, 1)
    mask = values[torch.minimum(places, highest)]
    assert_stands_in(
        lambda q, k, v, bias: openfold.AttnTri(q, k, v, mask, bias, inf),
        lambda *tensors: exactly(*tensors, mask, inf),
        *layer[:4],
    )


def test_a_learned_mask_gets_its_gradient_and_a_learned_number_is_refused(layer, device):
    mask = noise(2, 3, 1, 1, 43, device=device, seed=8).sigmoid()
    assert_stands_in(
        lambda q, k, v, bias, mask: openfold.AttnBiasJIT(q, k, v, mask, bias, 3.0),
        lambda *tensors: exactly(*tensors, 3.0),
        *layer[:4],
        mask,
    )
    number = torch.nn.Parameter(torch.tensor(0.5, device=device))
    with pytest.raises(TypeError, match=r"inf: .* requires grad"):
        openfold.AttnNoBiasJIT(*layer[:3], mask, number)
    with pytest.raises(TypeError, match=r"scale: .* requires grad"):
        openfold.triangle_attention(*layer[:4], scale=number)


def test_cuequivariances_rows_without_keys(layer, device):
    """A length of zero gives zeros, and a false mask the mean."""
    q, k, v, bias, mask = layer
    lengths = torch.tensor([9, 0, 43], device=device).view(3, 1, 1, 1)
    prefixes = torch.arange(43, device=device) < lengths
    out = assert_stands_in(
        lambda *tensors: openfold.triangle_attention(*tensors, kv_lengths=lengths),
        lambda *tensors: exactly(*tensors, prefixes, 1e9) * (lengths > 0),
        *layer[:4],
    )
    assert not out[:, 1].any()
    out = openfold.triangle_attention(q, k, v, bias, mask)
    mean = v[0, 2].double().mean(-2, keepdim=True).expand(-1, 43, -1)
    torch.testing.assert_close(out[0, 2].double(), mean, atol=1e-3, rtol=2**-8)


def test_autocast_leaves_a_finite_mask_finite(layer, device):
    q, k, v, bias, mask = (x.float() for x in layer)
    with torch.autocast(device, torch.half):
        out = openfold.AttnBiasJIT(q, k, v, mask.expand(-1, -1, -1, 43, -1), bias, 1e9)
    assert out.dtype == torch.half
    torch.testing.assert_close(out[0, 2, :, 0].float(), v[0, 2].mean(1), atol=1e-3, rtol=0)


def test_either_of_pytorchs_switches_allows_tf32(execute, device):
    script = f"""
import torch
from attnjit.openfold import AttnTri, triangle_attention
x = torch.randn(1, 1, 1, 16, 16, device="{device}")
exact = triangle_attention(x, x, x, x)
torch.backends.cuda.matmul.allow_tf32 = True
older = triangle_attention(x, x, x, x)
assert torch.equal(older, AttnTri(x, x, x, None, x))
if hasattr(torch.backends.cuda.matmul, "fp32_precision"):
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.fp32_precision = "tf32"
print(torch.equal(older, exact), torch.equal(older, triangle_attention(x, x, x, x)))
"""
    run = execute(sys.executable, "-c", script)
    assert run.stdout == "False True\n", run.stderr


def test_what_is_not_supported_raises(layer):
    q, k, v, bias, mask = layer
    with pytest.raises(NotImplementedError, match="return_aux"):
        openfold.triangle_attention(q, k, v, bias, return_aux=True)
    with pytest.raises(ValueError, match="found both"):
        openfold.triangle_attention(q, k, v, bias, mask, kv_lengths=mask)
    with pytest.raises(AssertionError, match=r"mask: .* \[2, 3, 2, 43, 43\]"):
        openfold.AttnTri(q, k, v, mask[..., 1:], bias)
    with pytest.raises(ValueError, match="inf: expected zero or more"):
        openfold.AttnTri(q, k, v, mask, bias, -1e9)


def test_the_helpers():
    for refused_by_apex in [1, 1024, 8, 256, 8], [1, 585, 4, 585, 32], [2, 9, 3, 77, 24]:
        assert openfold.CanSchTriMHA(refused_by_apex, has_bias=False, inf=1e4, training=False)
    for impossible in [16], [1, 4, 4, 256, 0], [1, 4, 4, 256, 65537], [1, 1, 1, 2**29 + 1, 16]:
        assert not openfold.CanSchTriMHA(impossible)
    assert openfold.schedule_triton_mha([256, 8, 128, 32]) == (64, 64, 4, 3)
    assert openfold.schedule_triton_mha(torch.Size([64, 4, 256, 32]), fwd=False) == (128, 64, 8, 1)
    assert openfold.schedule_triton_mha([32, 4, 256, 32], fwd=False) == (128, 64, 8, 0)

    assert not openfold.is_enabled()
    openfold.enable()
    assert openfold.is_enabled()
    openfold.disable()
    assert not openfold.is_enabled()
