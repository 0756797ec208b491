"""Every family against plain PyTorch in the same type, on data like a trained model's."""

import math
import os
from dataclasses import dataclass
from functools import cache, partial

import pytest
import torch
from torch.nn import functional

import attnjit
from attnjit._attention import backward_from_lse
from tests.support.checks import gradients_of, noise, with_lse
from tests.support.reference import reference
from tools.scoreboard import activations
from tools.scoreboard.accuracy import RESULTS, causal_bias, errors_of, results_of, unfused

TOKENS, SIZE = 320, 32


def attend_by_head(*tensors, **options):
    return attnjit.attention(*(x.transpose(1, 2) for x in tensors), **options).transpose(1, 2)


@dataclass(frozen=True)
class Kernels:
    """A call that reaches one kind of kernel. It takes the last queries of so many keys."""

    family: str
    queries: int = 160
    keys: int = TOKENS
    size: int = SIZE

    def tensors(self, layer, dtype, device):
        """Heads become batch entries, which the pair family needs, and zeros widen a head."""
        q, k, v = (x.transpose(0, 1)[:, :, : self.keys] for x in layer)
        q = q[:, :, -self.queries :] * (self.size / SIZE) ** 0.5
        return [
            functional.pad(x, (0, self.size - x.shape[-1])).to(device, dtype) for x in (q, k, v)
        ]

    def attend(self, q, k, v, **options):
        if self.family == "pair":
            options["bias"] = causal_bias(q, k)[None, None]
        else:
            options["causal"] = "bottom-right"
        return attend_by_head(q, k, v, family=self.family, **options)

    def results(self, layer, dtype, device, **options):
        """Ours, plain PyTorch's and the exact ones."""
        if self.family in ("hopper", "pair") and not is_hopper(device):
            pytest.skip("needs sm_90a")
        q, k, v = tensors = self.tensors(layer, dtype, device)
        grad_out = noise(*q.shape, seed=7).to(device, dtype)
        return (
            results_of(partial(self.attend, **options), tensors, grad_out),
            results_of(partial(unfused, bias=causal_bias(q, k)), tensors, grad_out),
            exact_results([q, k, v], grad_out, causal_bias(q, k)),
        )


KERNELS = {
    "hopper": Kernels("hopper"),
    "hopper-fused": Kernels("hopper", 96, 96),
    "portable": Kernels("portable"),
    "portable-fused": Kernels("portable", 96, 96),
    "wide": Kernels("portable", 48, size=264),
    "decode": Kernels("decode", 16),
    "pair": Kernels("pair"),
    "pair-fused": Kernels("pair", 96, 96),
}
each_kernel = pytest.mark.parametrize("kernels", KERNELS.values(), ids=KERNELS)


def is_hopper(device):
    if device == "cuda":
        return torch.cuda.get_device_capability() == (9, 0)
    return os.environ["ATTNJIT_EMULATE"] == "sm_90a"


def exact_results(tensors, grad_out, bias):
    return results_of(partial(unfused, bias=bias.double()), [x.double() for x in tensors], grad_out)


def assert_near_plain_pytorch(ours, plain, exact):
    errors = zip(RESULTS, errors_of(ours, exact), errors_of(plain, exact), strict=True)
    # Where plain PyTorch overflows, any finite error is less.
    assert [x for x in errors if not math.isfinite(x[1]) or x[1] > 2 * x[2]] == []


def normal(seed=0):
    return [noise(1, 2, TOKENS, SIZE, dtype=torch.float32, seed=3 * seed + i) for i in range(3)]


def with_logits(logits, seed=0):
    """Normal data, in which each key's score is raised by so much."""
    q, k, v = normal(seed)
    q[..., 0], k[..., 0] = 8, logits * SIZE**0.5 / 8
    return q, k, v


def sink(logit=16.0):
    return with_logits(torch.where(torch.arange(TOKENS) == 0, logit, 0))


def dominated():
    """A copying head: each query points at one earlier key."""
    q, k, v = normal()
    copied = torch.rand(TOKENS, generator=torch.Generator().manual_seed(0)) * torch.arange(TOKENS)
    return 0.3 * q + 3 * k[:, :, copied.long()], k, v


def outliers():
    rare = [x.abs() > 2.8 for x in normal(1)]
    return [x + 10 * y * is_rare for x, y, is_rare in zip(normal(), normal(2), rare, strict=True)]


def common_parts():
    (q, k, v), (_, common_key, common_value) = normal(), (x[:, :, :1] for x in normal(1))
    return q, k + 30 * common_key, v + 3 * common_value


def climbing():
    return with_logits(torch.arange(TOKENS) * 0.1)


def falling():
    """Kernels visit the keys from the last to the first, so these climb for them."""
    return with_logits(torch.arange(TOKENS) * -0.1)


@cache
def pythia():
    """The layer whose keys have the largest common part."""
    if file := os.environ.get("ATTNJIT_TEST_ACTIVATIONS"):
        layers = activations.load(file)
    else:
        try:
            layers = activations.record(activations.PYTHIA, TOKENS)
        except OSError as error:
            pytest.skip(f"Pythia cannot be downloaded: {error}")
    return [x[:, :2, :TOKENS].float() for x in layers[f"{activations.PYTHIA}:4"]]


@each_kernel
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "f16"])
@pytest.mark.parametrize(
    "data", [sink, dominated, outliers, common_parts, climbing, falling, pythia]
)
def test_errors_are_at_most_twice_those_of_plain_pytorch(kernels, dtype, data, device):
    assert_near_plain_pytorch(*kernels.results(data(), dtype, device))


@pytest.mark.parametrize("size", [256, 512])
@pytest.mark.parametrize("data", [sink, common_parts, pythia])
def test_so_they_are_where_two_warpgroups_divide_the_sums(size, data, device):
    """The data's columns lie on both sides of the cut, so each warpgroup must correct its own."""
    q, k, v = (x.repeat(1, 1, 1, size // SIZE) for x in data())
    kernels = Kernels("hopper", 48, 200, size)
    ours, plain, exact = kernels.results((q * SIZE / size, k, v), torch.bfloat16, device)
    assert_near_plain_pytorch(ours, plain, exact)
    assert data is sink or errors_of(ours, exact)[1] < 0.03


@each_kernel
def test_a_row_that_one_key_dominates_gets_exactly_its_value(kernels, device):
    (out, grad_q, *_), _, _ = kernels.results(sink(24.0), torch.bfloat16, device)
    _, _, v = kernels.tensors(sink(), torch.bfloat16, device)
    assert torch.equal(out, v[:, :, :1].expand_as(out))
    assert grad_q.abs().max() < 1e-4


def test_so_it_does_under_dropout(device):
    """At a rate of a half, twice the value or next to nothing."""
    kernels = Kernels("")
    options = {"dropout": 0.5, "dropout_state": (1, 0)}
    (out, *_), _, _ = kernels.results(sink(24.0), torch.bfloat16, device, **options)
    _, _, v = kernels.tensors(sink(), torch.bfloat16, device)
    kept = out.abs().amax(-1) > 0.01
    assert 0.4 < kept.float().mean() < 0.6
    assert torch.equal(out[kept], 2 * v[:, :, :1].expand_as(out)[kept])


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("data", [common_parts, pythia])
def test_a_common_part_of_the_keys_leaves_dq_accurate(name, data, device):
    ours, _, exact = KERNELS[name].results(data(), torch.bfloat16, device)
    assert errors_of(ours, exact)[1] < 0.03


@pytest.mark.parametrize("way", ["kv_lengths", "key_mask", "mask", "bias"])
def test_the_common_part_is_that_of_the_visible_keys(way, device):
    q, k, v = (x[:, :1].to(device, torch.bfloat16) for x in common_parts())
    k[:, :, 96:] = -30 * k[:, :, :1]
    shown = (torch.arange(TOKENS, device=device) < 96)[None]
    hiding = {
        "kv_lengths": shown.sum(1, dtype=torch.int32),
        "key_mask": shown,
        "mask": shown.expand(1, 1, TOKENS, TOKENS),
        "bias": torch.where(shown, 0, -1e30).bfloat16(),
    }
    grad_out = noise(*q.shape, seed=7).to(device)
    found = results_of(partial(attend_by_head, **{way: hiding[way]}), (q, k, v), grad_out)
    exact = exact_results([q, k[:, :, :96], v[:, :, :96]], grad_out, q.new_zeros(1))
    assert errors_of(found[:2], exact[:2])[1] < 0.03


@pytest.mark.parametrize("place", [0, 1, 77, TOKENS - 1])
@pytest.mark.parametrize("size", [SIZE, SIZE - 1], ids=["aligned", "not aligned"])
def test_a_heavy_key_that_lacks_the_common_part_is_not_corrected_for_it(place, size, device):
    """Wherever that key lies. A backward from the LSE corrects nothing."""
    q, k, v = (x[:, :1, :, :size].transpose(1, 2).contiguous() for x in normal())
    q = q[:, :64]
    q[..., 0], k[..., 0] = -1.2, k[..., 0] + 60
    k[:, place] = 0.3 * k[:, place].roll(1, -1).clamp(max=1)
    q, k, v = (x.to(device, torch.bfloat16).requires_grad_() for x in (q, k, v))
    grad_out = noise(*q.shape, seed=7).to(device)
    out, lse = attnjit.attention(q, k, v, return_lse=True)
    found = torch.autograd.grad(out, q, grad_out)[0]
    q, k, v, out, lse = (x.detach() for x in (q, k, v, out, lse))
    uncorrected = backward_from_lse(q, k, v, {}, out, lse, grad_out)[0]
    *tensors, grad_out = (x.transpose(1, 2) for x in (q, k, v, grad_out))
    exact = exact_results(tensors, grad_out, q.new_zeros(1))[1].transpose(1, 2)
    own, other = errors_of([found, uncorrected], [exact, exact])
    assert own < 1.1 * other < 0.1


def test_each_packed_sequence_has_its_own_common_part(device):
    q, k, v = (x[:, :1].to(device, torch.bfloat16) for x in common_parts())
    k[:, :, 50:250] *= -1
    starts = torch.tensor([0, 50, 250, TOKENS], dtype=torch.int32, device=device)
    sequence = torch.bucketize(torch.arange(TOKENS, device=device), starts, right=True)
    bias = causal_bias(q, k).masked_fill(sequence[:, None] != sequence, -torch.inf)
    attend = partial(attend_by_head, causal="top-left", q_starts=starts, kv_starts=starts)
    grad_out = noise(*q.shape, seed=7).to(device)
    exact = exact_results([q, k, v], grad_out, bias)
    assert errors_of(results_of(attend, (q, k, v), grad_out), exact)[1] < 0.03


@pytest.mark.parametrize("keys", [96, TOKENS], ids=["fused", "apart"])
@pytest.mark.parametrize("has_sinks", [False, True], ids=["lse", "lse and sinks"])
def test_gradients_that_should_not_cancel_keep_the_common_part(keys, has_sinks, device):
    """The LSE's gradient and a sink's share are no residue."""
    q, k, v = (x[:, :, :keys].transpose(1, 2).to(device, torch.bfloat16) for x in common_parts())
    options = {"sinks": torch.tensor([3.0, -20.0], device=device)} if has_sinks else {}
    given = noise(*q.shape, seed=7).to(device), 0.01 * noise(1, 2, keys, seed=8).float().to(device)
    found, exact = (
        gradients_of(attend, {"q": q, "k": k, "v": v} | options, *given)[2]["q"]
        for attend, (q, k, v) in (
            (with_lse, (q, k, v)),
            (reference, (q.double(), k.double(), v.double())),
        )
    )
    assert errors_of([found], [exact])[0] < 0.03


@each_kernel
@pytest.mark.parametrize("offset", [0, -18], ids=["usual scores", "low scores"])
def test_tiny_values_keep_their_precision(kernels, offset, device):
    q, k, v = with_logits(torch.full((TOKENS,), offset))
    ours, _, exact = kernels.results((q, k, v * 1e-33), torch.bfloat16, device)
    assert errors_of(ours, exact)[0] < 0.004


def test_tiny_values_keep_their_precision_in_f32(device):
    q, k, v = normal()
    ours, _, exact = KERNELS["portable"].results((q, k, v * 1e-33), torch.float32, device)
    assert errors_of(ours, exact)[0] < 1e-5


@pytest.mark.parametrize("name", ["hopper", "hopper-fused", "portable-fused", "decode", "pair"])
def test_a_backward_from_the_lse_is_right_where_the_lse_has_absorbed_its_sum(name, device):
    """In f32, a bias of -1e9 swallows the products, so such a row has equal weights."""
    kernels = KERNELS[name]
    if kernels.family in ("hopper", "pair") and not is_hopper(device):
        pytest.skip("needs sm_90a")
    q, k, v = (x.transpose(1, 2) for x in kernels.tensors(normal(), torch.bfloat16, device))
    bias = q.new_zeros(1, 1, kernels.queries, kernels.keys)
    bias[:, :, 3:7] = -1e9
    options = {"bias": bias, "family": kernels.family}
    grad_out = noise(*q.shape, seed=7).to(device)
    out, lse = attnjit.attention(q, k, v, return_lse=True, **options)
    found = backward_from_lse(q, k, v, options, out, lse, grad_out)

    leaves = [x.transpose(1, 2).double().requires_grad_() for x in (q, k, v)]
    scores = leaves[0] @ leaves[1].mT * SIZE**-0.5
    exact_out = (scores - scores.detach() * (bias != 0)).softmax(-1) @ leaves[2]
    exact = torch.autograd.grad(exact_out, leaves, grad_out.transpose(1, 2).double())
    assert max(errors_of([x.transpose(1, 2) for x in found], exact)) < 0.004
