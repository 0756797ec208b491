"""Protein models' attention: five axes in their own order, a finite key mask and a pair bias."""

import pytest
import torch

import attnjit
from tests.support.checks import assert_gradients_close, assert_trains, inputs, noise


def openfold(q, k, v, mask, bias):
    """On [batch, rows, heads, length, size], with its scores in float32."""
    scores = (q.double() @ k.double().mT).float() * q.shape[-1] ** -0.5
    scores = scores + (mask[:, :, None, None].float() - 1) * 1e9 + bias.float()
    return scores.double().softmax(-1) @ v.double()


def test_five_axes_in_any_order(device):
    q, k, v, grad_out = (noise(2, 3, 2, 43, 16, device=device, seed=seed) for seed in range(4))
    bias = noise(2, 1, 43, 43, 2, device=device, seed=5).permute(0, 1, 4, 2, 3)
    mask = noise(2, 3, 43, device=device, seed=6) > -1
    mask[1, 2] = False
    leaves = {"q": q, "k": k, "v": v, "bias": bias}
    for leaf in leaves.values():
        leaf.requires_grad_()

    arguments = [x.permute(0, 3, 1, 2, 4) for x in (q, k, v)]
    options = {"bias": bias, "key_mask": mask, "masked_score": -1e9}
    out = attnjit.attention(*arguments, **options).permute(0, 2, 3, 1, 4)
    assert attnjit.explain(*arguments, **options)["family"] == "pair"

    def results(result):
        gradients = torch.autograd.grad(result, list(leaves.values()), grad_out.to(result.dtype))
        return dict(zip(leaves, gradients, strict=True)) | {"out": result.detach()}

    exact = {name: x.double() for name, x in results(openfold(q, k, v, mask, bias)).items()}
    assert_gradients_close(results(out), exact, q.dtype)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("rows", "heads", "length", "size"), [(1024, 8, 256, 8), (40, 4, 538, 32), (40, 4, 585, 32)]
)
def test_shapes_that_apex_refuses(rows, heads, length, size):
    assert_trains(
        *inputs(rows, length, length, heads, size=size, device="cuda"),
        bias=noise(1, heads, length, length, device="cuda", seed=5),
        key_mask=noise(rows, length, device="cuda", seed=6) > -1,
        masked_score=-1e9,
    )
