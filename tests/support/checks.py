"""Float64 attention in PyTorch, and the assertions that the pytest suites share."""

import math

import torch


def noise(*shape, dtype=torch.bfloat16, device="cpu", seed=0):
    generator = torch.Generator(device).manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=dtype, device=device)


def inputs(batch=1, queries=70, keys=150, heads=2, key_heads=None, size=64, **options):
    key_shape = (batch, keys, key_heads or heads, size)
    shapes = (batch, queries, heads, size), key_shape, key_shape
    return [noise(*shape, seed=seed, **options) for seed, shape in enumerate(shapes)]


def reference(q, k, v, causal=None, scale=None):
    """The output and the LSE."""
    q, k, v = (x.detach().double().transpose(1, 2) for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    if causal:
        queries, keys = scores.shape[2:]
        visible = torch.ones(queries, keys, dtype=torch.bool, device=q.device)
        shift = keys - queries if causal == "bottom-right" else 0
        scores = scores.masked_fill(~visible.tril(shift), -math.inf)
    return (scores.softmax(-1).nan_to_num(0) @ v).transpose(1, 2), scores.logsumexp(-1)


def assert_right(out, lse, q, k, v, **options):
    """The weights and the result are each rounded once, which bounds every element's error."""
    expected, expected_lse = reference(q, k, v, **options)
    magnitude, _ = reference(q, k, v.abs(), **options)
    epsilon = torch.finfo(q.dtype).eps
    assert (out.dtype, out.shape) == (q.dtype, expected.shape)
    assert ((out - expected).abs() <= 1.2 * epsilon * magnitude + 1e-6).all()
    assert (out - expected).norm() <= 0.5 * epsilon * expected.norm()
    if lse is not None:
        torch.testing.assert_close(lse, expected_lse.float(), atol=2e-4, rtol=2e-6)


def assert_refused(run, status, *phrases):
    """The command printed one line, which names the cause, and nothing else."""
    assert (run.returncode, run.stdout) == (status, "")
    (line,) = run.stderr.splitlines()
    assert line.startswith("attnjit: error: ")
    for phrase in phrases:
        assert phrase in line
