"""xFormers' functions and operators."""

from functools import partial

import numpy as np
import pytest
import torch

import attnjit
from attnjit import xformers
from attnjit.xformers import attn_bias, cutlass, memory_efficient_attention
from tests.support.checks import (
    assert_gradients_close,
    assert_right,
    assert_stands_in,
    gradients_of,
    inputs,
    noise,
)
from tests.support.reference import reference

PACKED = {"q_starts": [0, 30, 30, 70], "kv_starts": [0, 50, 60, 150], "causal": "top-left"}


def packed_mask():
    return attn_bias.BlockDiagonalCausalMask.from_seqlens([30, 0, 40], [50, 10, 90])


def test_the_names_lie_where_xformers_has_them():
    assert xformers.ops.memory_efficient_attention is memory_efficient_attention
    assert xformers.ops.fmha.attn_bias.BlockDiagonalMask is xformers.BlockDiagonalMask
    assert xformers.ops.MemoryEfficientAttentionCutlassOp == (cutlass.FwOp, cutlass.BwOp)


def test_a_bias_under_a_causal_mask_trains(device):
    assert_stands_in(
        lambda q, k, v, bias: memory_efficient_attention(
            q, k, v, xformers.LowerTriangularMask().add_bias(bias), scale=0.2
        ),
        lambda q, k, v, bias: reference(q, k, v, bias=bias, causal="top-left", scale=0.2)[0],
        *inputs(device=device),
        noise(1, 2, 70, 150, device=device),
    )


def test_no_head_axis_and_two(device):
    q, k, v = inputs(2, heads=4, key_heads=2, device=device)
    assert_stands_in(
        lambda *x: memory_efficient_attention(*x, xformers.LowerTriangularMask()),
        lambda *x: reference(*(y[:, :, None] for y in x), causal="top-left")[0][:, :, 0],
        *(x[:, :, 0] for x in (q, k, v)),
    )

    def grouped(q, k, v):
        k, v = (x[:, :, :, None].expand(-1, -1, -1, 2, -1) for x in (k, v))
        return memory_efficient_attention(q.unflatten(2, (2, 2)), k, v).flatten(2, 3)

    assert_stands_in(grouped, lambda *x: reference(*x)[0], q, k, v)


@pytest.mark.parametrize("op", [None, cutlass.FwOp])
@pytest.mark.parametrize("is_packed", [False, True])
def test_the_forward_and_backward_apart(device, op, is_packed):
    q, k, v = inputs(device=device)
    mask, options = (packed_mask(), PACKED) if is_packed else (None, {})
    out, lse = xformers.memory_efficient_attention_forward_requires_grad(q, k, v, mask, op=op)
    assert torch.equal(xformers.memory_efficient_attention_forward(q, k, v, mask, op=op), out)
    if op is None:
        assert_right(out, lse, q, k, v, **options)
    else:
        assert lse.shape == ((3, 2, 64) if is_packed else (1, 2, 96))
        by_head = lse.transpose(0, 1)
        assert_right(out, by_head[by_head != torch.inf].view(1, 2, 70), q, k, v, **options)

    grad_out = noise(*out.shape, device=device, seed=7)
    found = xformers.memory_efficient_attention_backward(grad_out.float(), out, lse, q, k, v, mask)
    exact = {"q": q.double(), "k": k.double(), "v": v.double()}
    expected = gradients_of(reference, exact | options, grad_out)[2]
    assert_gradients_close(dict(zip("qkv", found, strict=True)), expected, q.dtype)


def test_parts_merge_and_train(device):
    def in_parts(q, k, v):
        parts = [
            xformers.memory_efficient_attention_partial(q, k[:, a:b], v[:, a:b])
            for a, b in [(0, 0), (0, 40), (40, 150)]
        ]
        assert parts[0][0].dtype == torch.float32
        outs, lses = zip(*parts, strict=True)
        return xformers.merge_attentions(outs, torch.stack(lses), output_dtype=q.dtype)[0]

    assert_stands_in(in_parts, lambda *x: reference(*x)[0], *inputs(device=device))


def test_results_in_another_type_are_rounded_once(device):
    """Zero queries give weights that bfloat16 holds exactly."""
    q, k, v = inputs(device=device)
    q = torch.zeros_like(q)
    exact = reference(q, k, v)[0]
    part, lse = xformers.memory_efficient_attention_partial(q, k, v)
    torch.testing.assert_close(part, exact.float(), atol=1e-6, rtol=0)
    assert torch.equal(memory_efficient_attention(q, k, v, output_dtype=torch.half), part.half())

    grad_out = noise(*part.shape, device=device, seed=7).float()
    found = xformers.memory_efficient_attention_backward(grad_out, part, lse, q, k, v)
    expected = gradients_of(
        reference, {"q": q.double(), "k": k.double(), "v": v.double()}, grad_out
    )
    assert_gradients_close(dict(zip("qkv", found, strict=True)), expected[2], q.dtype)


def test_numbers_may_be_tensors_or_numpy_values(device):
    q, k, v = inputs(device=device)
    mask = attn_bias.LocalAttentionFromBottomRightMask(torch.tensor(40), np.array(3))
    out = memory_efficient_attention(q, k, v, mask, np.array(0.0), torch.tensor(0.25))
    assert_right(out, None, q, k, v, scale=0.25, window=(40, 3))
    with pytest.raises(TypeError, match=r"scale: .*requires grad"):
        memory_efficient_attention(q, k, v, scale=torch.tensor(0.25, requires_grad=True))


def test_any_number_of_parts_merge(device):
    outs, lses = noise(70, 1, 5, 2, 8, device=device), noise(70, 1, 2, 5, device=device).float()
    out, lse = xformers.merge_attentions(outs, lses)
    shares = lses.double().softmax(0).transpose(2, 3)[..., None]
    torch.testing.assert_close(out, (shares * outs).sum(0).bfloat16())
    torch.testing.assert_close(lse, lses.logsumexp(0))
    assert xformers.merge_attentions(outs, lses, write_lse=False)[1] is None


@pytest.mark.parametrize("kind", ["none", "tensor", "packed"])
def test_each_kind_of_bias_compiles_whole(device, kind):
    bias = noise(1, 2, 70, 150, device=device)
    given, options = {"none": (None, {}), "tensor": (bias, {"bias": bias})}.get(kind) or (
        packed_mask(),
        PACKED,
    )
    attend = torch.compile(memory_efficient_attention, fullgraph=True, backend="aot_eager")
    assert_stands_in(
        partial(attend, attn_bias=given, op=xformers.MemoryEfficientAttentionCutlassOp),
        lambda *x: reference(*x, **options)[0],
        *inputs(device=device),
    )


def test_the_passes_apart_round_alike_whichever_meets_autocast(device):
    tensors = inputs(queries=17, keys=17, size=16, dtype=torch.float32, device=device)

    def gradients(*casts):
        with torch.autocast(device, torch.bfloat16, casts[0]):
            out, lse = xformers.memory_efficient_attention_forward_requires_grad(*tensors)
        with torch.autocast(device, torch.bfloat16, casts[1]):
            return xformers.memory_efficient_attention_backward(out, out, lse, *tensors)

    for casts in (True, False), (False, True):
        assert all(map(torch.equal, gradients(*casts), gradients(False, False)))


def test_operators_force_a_family_for_each_pass(device):
    q, k, v = inputs(device=device)
    op = xformers.portable.FwOp, None
    assert_stands_in(
        partial(memory_efficient_attention, op=op), lambda *x: reference(*x)[0], q, k, v
    )
    out = memory_efficient_attention(q, k, v, op=op)
    assert torch.equal(out, attnjit.attention(q, k, v, family="portable"))

    floats = xformers.Inputs(q.float(), k.float(), v.float())
    assert cutlass.FwOp.supports(floats)
    assert cutlass.BwOp.not_supported_reasons(floats) == []
    assert not xformers.hopper.BwOp.supports(floats)
    assert "found f32" in " ".join(xformers.hopper.FwOp.not_supported_reasons(floats))
    for op, name in ((xformers.hopper.FwOp, None), "F"), ((None, xformers.hopper.BwOp), "B"):
        heading = f"Operator `hopper{name}` does not support inputs:\n     query       : shape="
        with pytest.raises(ValueError, match=f"(?s)^{heading}.*because:.*found f32"):
            memory_efficient_attention(q.float().requires_grad_(), k.float(), v.float(), op=op)


def test_every_operator_gives_its_reasons_if_none_fits(device):
    class Own(xformers.LowerTriangularMask):
        pass

    q, k, v = inputs(device=device)
    with pytest.raises(NotImplementedError) as caught:
        memory_efficient_attention(q.double(), k.double(), v.double(), Own())
    message = str(caught.value)
    assert message.startswith("No operator found for `memory_efficient_attention_forward` with")
    for phrase in "is not supported because:", "dtype=torch.float64", "attn_bias type is":
        assert message.count(phrase) == len(xformers.ALL_FW_OPS)

    table = torch.zeros(1, 1, dtype=torch.int32, device=device)
    paged = attn_bias.PagedBlockDiagonalPaddedKeysMask.from_seqlens([70], [99], table, 150)
    with pytest.raises(NotImplementedError, match=r"(?s)attention_backward.*no backward for pages"):
        memory_efficient_attention(q.requires_grad_(), k, v, paged)


def test_bad_input_raises_what_xformers_raises(device):
    q, k, v = inputs(device=device)
    for arguments, message in [
        ((q[0], k, v), "all in BMK, BMHK or BMGHK"),
        ((q, k.half(), v), "of one dtype"),
        ((q, k[:, :, :1], v[:, :, :1]), "use `expand`"),
        ((q, k, v, noise(70, 150, device=device)), r"a bias of the shape \(1, 2, 70, 150\)"),
        ((q[0], q[0], q[0], packed_mask()), "BMK takes only"),
        ((*(torch.cat([x, x]) for x in (q, k, v)), packed_mask()), "batch size of 1"),
        ((q[:, 1:], k, v, packed_mask()), "the mask's 70 queries and 150 keys"),
        ((q, k, v, None, 1.5), "rate from 0 to 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            memory_efficient_attention(*arguments)
    for op in cutlass.FwOp, (cutlass.BwOp, cutlass.FwOp):
        with pytest.raises(TypeError, match="op: expected"):
            memory_efficient_attention(q, k, v, op=op)
    with pytest.raises(NotImplementedError, match="p: expected 0"):
        xformers.memory_efficient_attention_forward_requires_grad(q, k, v, p=0.1)
    with pytest.raises(ValueError, match=r"lse: expected the shape \(1, 2, 70\)"):
        xformers.memory_efficient_attention_backward(q, q, q[..., 0].float(), q, k, v)
