"""Gradients, dropout and merging through PyTorch's autograd."""

import math
import random

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import attnjit
from tests.support.checks import (
    assert_gradients_close,
    assert_trains,
    gradients_of,
    inputs,
    noise,
    with_lse,
)
from tests.support.reference import reference


def test_every_feature_at_once(device):
    def floats(*shape):
        return noise(*shape, dtype=torch.float32, device=device, seed=4)

    q, k, v = inputs(1, 150, 200, 4, 2, 128, 64, dtype=torch.half, device=device)
    assert_trains(
        q,
        k,
        v,
        grad_lse=floats(1, 4, 150),
        q_starts=[3, 3, 100, 140],
        kv_starts=torch.tensor([10, 50, 130, 199], dtype=torch.int32, device=device),
        kv_lengths=(9, 80, 60),
        window=(50, 20),
        scale=0.2,
        softcap=5.0,
        alibi_slopes=floats(3, 4) / 20,
        bias=floats(150, 200),
        mask=floats(4, 150, 200) > -1,
        key_mask=floats(1, 200) > -1,
        sinks=floats(4),
        dropout=0.25,
        dropout_state=(1 << 63, 5),
    )


@pytest.mark.parametrize("seed", range(4))
def test_random_shapes_and_bands(device, seed):
    draw = random.Random(seed)
    sizes = draw.randint(1, 2), draw.randint(1, 200), draw.randint(20, 200), 2, draw.randint(1, 2)
    window = draw.randint(10, 99), draw.randint(-1, 99)
    causal = draw.choice([None, "top-left", "bottom-right"])
    assert_trains(*inputs(*sizes, device=device), causal=causal, window=window)


def test_autograd_keeps_a_mask_summary_unless_it_is_large(device):
    def step(keys):
        q, k, v = (x.requires_grad_() for x in inputs(1, 70, keys, 2, 2, 64, device=device))
        mask = noise(70, keys, device=device) > 0
        out = attnjit.attention(q, k, v, mask=mask)
        kept = [x for x in out.grad_fn.saved_tensors if x.dtype == torch.int8]
        return (q, k, v), mask, out, kept

    assert not step(1200)[-1]
    qkv, mask, out, kept = step(300)
    assert len(kept) == 1
    assert_trains(*(x.detach() for x in qkv), mask=mask)
    mask.logical_not_()
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()


def test_a_hook_may_copy_an_expanded_mask_that_was_summarised(device):
    qkv = [x.requires_grad_() for x in inputs(2, 70, 300, 2, 2, 64, device=device)]
    mask = (noise(1, 1, 70, 300, device=device) > 0).expand(2, 2, 70, 300)
    expected = torch.autograd.grad(attnjit.attention(*qkv, mask=mask).sum(), qkv)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().contiguous(), lambda x: x):
        out = attnjit.attention(*qkv, mask=mask)
    assert all(map(torch.equal, torch.autograd.grad(out.sum(), qkv), expected))


def test_any_strides_on_the_output_gradient(device):
    tensors = dict(zip("qkv", inputs(2, 32, 32, 4, 1, 128, device=device), strict=True))
    transposed = noise(128, 4, 32, 2, device=device).permute(3, 2, 1, 0)
    for grad_out in transposed, transposed[:1, :1, :1, :1].expand_as(transposed):
        found, expected = (
            gradients_of(with_lse, tensors, x)[2] for x in (grad_out, grad_out.contiguous())
        )
        assert all(torch.equal(found[name], expected[name]) for name in tensors)


def test_only_the_bias_needs_a_gradient(device):
    q, k, v = inputs(3, 64, 64, device=device)
    bias = noise(1, 2, 64, 64, device=device, seed=3).requires_grad_()
    exact = bias.detach().double().requires_grad_()
    attnjit.attention(q, k, v, bias=bias).sum().backward()
    reference(q, k, v, bias=exact)[0].sum().backward()
    assert_gradients_close({"bias": bias.grad}, {"bias": exact.grad}, q.dtype)


def test_a_loss_of_the_lse_alone(device):
    q, k, v = inputs(device=device)
    exact = q.double().requires_grad_()
    attnjit.attention(q.requires_grad_(), k, v, return_lse=True)[1].sum().backward()
    reference(exact, k, v)[1].sum().backward()
    assert_gradients_close({"q": q.grad}, {"q": exact.grad}, q.dtype)


def test_a_gradient_that_autograd_knows_to_be_zero(device):
    q, k, v = inputs(device=device)
    sum(
        x.sgn().sum() for x in attnjit.attention(q.requires_grad_(), k, v, return_lse=True)
    ).backward()
    assert not q.grad.any()


def test_no_head_axis_and_two_with_expanded_keys(device):
    q, k, v = inputs(2, 40, 50, 6, 2, device=device)
    k, v = (x[:, :, :, None].expand(-1, -1, -1, 3, -1) for x in (k, v))
    grad_out = noise(2, 40, 2, 3, 64, device=device, seed=7)
    tensors = {"q": q.unflatten(2, (2, 3)), "k": k, "v": v}
    flat = {name: x.flatten(2, 3) for name, x in tensors.items()}
    out, lse, gradients = gradients_of(with_lse, tensors, grad_out)
    flat_out, flat_lse, flat_gradients = assert_trains(**flat)
    assert torch.equal(out.flatten(2, 3), flat_out)
    assert torch.equal(lse.flatten(1, 2), flat_lse)
    assert all(torch.equal(gradients[name].flatten(2, 3), flat_gradients[name]) for name in flat)

    first = {name: x[:, :, 0] for name, x in flat.items()}
    out, lse, gradients = gradients_of(with_lse, first, grad_out[:, :, 0, 0])
    assert torch.equal(out, flat_out[:, :, 0])
    assert torch.equal(lse, flat_lse[:, :1])
    assert torch.equal(gradients["k"], flat_gradients["k"][:, :, 0])


def test_dropout_follows_the_generator_and_survives_checkpointing(device):
    q, k, v = inputs(device=device)

    def gradient(attend):
        torch.manual_seed(3)
        return torch.autograd.grad(attend(q.requires_grad_()).float().square().sum(), q)[0]

    def attend(x):
        return attnjit.attention(x, k, v, causal="top-left", dropout=0.5)

    first = gradient(attend)
    assert torch.equal(first, gradient(lambda x: checkpoint(attend, x, use_reentrant=False)))
    assert not torch.equal(attend(q), attend(q))


def test_what_has_no_gradient_is_refused_and_not_lost(device):
    q, k, v = inputs(device=device)
    q.requires_grad_()
    slopes = torch.ones(2, device=device, requires_grad=True)
    out = attnjit.attention(q, k, v, causal="top-left", alibi_slopes=slopes)
    with pytest.raises(NotImplementedError, match="alibi_slopes"):
        out.sum().backward()


def test_bad_offsets_are_reported(device):
    q, k, v = inputs(device=device)
    overrun = torch.tensor([151], dtype=torch.int32, device=device)
    for options, message in [
        ({"q_starts": [0, 50, 40], "kv_starts": [0, 1, 2]}, "never decrease"),
        ({"kv_lengths": [151]}, "from 0 to 150"),
        ({"kv_lengths": [1 << 32]}, "fit 32 bits"),
        ({"kv_lengths": [1.5]}, "integers"),
        ({"kv_lengths": overrun, "check": True}, "from 0 to 150"),
    ]:
        with pytest.raises(ValueError, match=message):
            attnjit.attention(q, k, v, **options)


def test_merged_parts_train_like_the_whole(device):
    def in_parts(q, k, v):
        parts = [with_lse(q=q, k=k[:, a:b], v=v[:, a:b]) for a, b in [(0, 99), (99, 99), (99, 150)]]
        return attnjit.merge(*zip(*parts, strict=True))

    tensors = dict(zip("qkv", inputs(device=device), strict=True))
    given = noise(1, 70, 2, 64, device=device, seed=7), noise(1, 2, 70, device=device, seed=8)
    out, lse, found = gradients_of(in_parts, tensors, *given)
    exact_out, exact_lse, expected = gradients_of(
        reference, {n: x.double() for n, x in tensors.items()}, *given
    )
    torch.testing.assert_close(out.double(), exact_out, atol=6e-3, rtol=8e-3)
    torch.testing.assert_close(lse.double(), exact_lse, atol=2e-4, rtol=0)
    assert_gradients_close(found, expected, out.dtype)


def test_merging_a_worked_example_and_empty_rows(device):
    outs = torch.tensor([[1.731059, 5], [6, 5], [math.nan, 5]], device=device).view(3, 1, 2, 1)
    lses = torch.tensor([[1.313262, -math.inf], [2, -math.inf], [-math.inf] * 2], device=device)
    out, lse = attnjit.merge(outs, lses.view(3, 1, 1, 2))
    assert out.flatten().tolist() == pytest.approx([4.570933, 0])
    assert lse.flatten().tolist() == pytest.approx([2.407606, -math.inf])
    assert attnjit.merge(outs, lses.view(3, 1, 1, 2), torch.half)[0][0, 0, 0] == 4.5703125
    leaves = outs.clone().requires_grad_(), lses.view(3, 1, 1, 2).clone().requires_grad_()
    spoilt = torch.tensor([1, math.nan], device=device)
    given = spoilt.view(1, 2, 1), spoilt.view(1, 1, 2)
    assert all(
        x.isfinite().all() for x in torch.autograd.grad(attnjit.merge(*leaves), leaves, given)
    )
    with pytest.raises(ValueError, match="1 to 32 parts, found 33"):
        attnjit.merge([outs[0]] * 33, [lses[:1, None]] * 33)
