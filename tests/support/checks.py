"""The inputs and assertions that the pytest suites share."""

import torch

import attnjit
from tests.support.reference import reference

DIFFERENTIABLE = ("q", "k", "v", "bias", "sinks")


def noise(*shape, dtype=torch.bfloat16, device="cpu", seed=0):
    generator = torch.Generator(device).manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=dtype, device=device)


def inputs(
    batch=1, queries=70, keys=150, heads=2, key_heads=None, size=64, value_size=None, **options
):
    key_rows = (batch, keys, key_heads or heads)
    shapes = (batch, queries, heads, size), (*key_rows, size), (*key_rows, value_size or size)
    return [noise(*shape, seed=seed, **options) for seed, shape in enumerate(shapes)]


def rounding_of(dtype):
    """In float32, products and exponentials are less exact than a single rounding."""
    return max(torch.finfo(dtype).eps, 2**-17)


@torch.no_grad()
def assert_right(out, lse, q, k, v, out_dtype=None, **options):
    """The weights and the result are each rounded once, which bounds every element's error."""
    expected, expected_lse = reference(q, k, v, **options)
    magnitude, _ = reference(q, k, v.abs(), **options)
    epsilon = rounding_of(q.dtype)
    assert (out.dtype, out.shape) == (out_dtype or q.dtype, expected.shape)
    assert ((out - expected).abs() <= 1.2 * epsilon * magnitude + 1e-6).all()
    assert (out - expected).norm() <= 0.5 * epsilon * expected.norm()
    if lse is not None:
        torch.testing.assert_close(lse, expected_lse.float(), atol=2e-4, rtol=2e-6)


def assert_entries_right(out, lse, q, k, v):
    """For plain calls. The batch entries count as heads, which the reference takes all at once."""
    out, q, k, v = (x.transpose(0, 1).flatten(1, 2)[None] for x in (out, q, k, v))
    assert_right(out, lse.flatten(0, 1)[None], q, k, v)


def gradients_of(attend, arguments, grad_out, grad_lse=None):
    """The output, the LSE, and by name the gradient of each differentiable argument."""
    leaves = {
        name: arguments[name].detach().requires_grad_()
        for name in DIFFERENTIABLE
        if arguments.get(name) is not None
    }
    out, lse = attend(**arguments | leaves)
    outputs, given = [out], [grad_out.to(out.dtype)]
    if grad_lse is not None:
        outputs, given = [out, lse], [*given, grad_lse.to(lse.dtype)]
    found = torch.autograd.grad(outputs, list(leaves.values()), given, materialize_grads=True)
    return out, lse, dict(zip(leaves, found, strict=True))


def with_lse(**arguments):
    return attnjit.attention(return_lse=True, **arguments)


def assert_gradients_close(found, expected, dtype):
    """A few roundings away in all, and no element far off. The floors are for sums that cancel."""
    epsilon = rounding_of(dtype)
    for name, exact in expected.items():
        assert found[name].shape == exact.shape
        if exact.numel() == 0:
            continue
        error = found[name].double() - exact
        typical = exact.square().mean().sqrt().clamp(min=0.05)
        roundings = 4 if exact.numel() < 1000 else 1.5  # few elements average less out
        assert error.square().mean().sqrt() <= roundings * epsilon * typical, name
        assert (error.abs() <= 16 * epsilon * (exact.abs() + 2 * typical)).all(), name


def assert_trains(q, k, v, grad_lse=None, **options):
    """Holds the output, the LSE and every gradient to the reference, and returns them."""
    grad_out = noise(*q.shape[:3], v.shape[3], dtype=q.dtype, device=q.device, seed=7)
    tensors = {"q": q, "k": k, "v": v}
    out, lse, found = gradients_of(with_lse, tensors | options, grad_out, grad_lse)

    if options.get("dropout"):
        options["keep"] = attnjit.dropout_mask(q, k, v, **options)
    unknown = "dropout_state", "schedule", "family", "block_mask"  # to the reference
    options = {name: x for name, x in options.items() if name not in unknown}
    assert_right(out, lse, q, k, v, options.pop("out_dtype", None), **options)
    exact = {
        name: x.double() if name in DIFFERENTIABLE else x for name, x in (tensors | options).items()
    }
    assert_gradients_close(found, gradients_of(reference, exact, grad_out, grad_lse)[2], q.dtype)
    return out, lse, found


def assert_learns(make_score_mod, tables, q, k, v, **options):
    """Holds the gradients of the tensors that a score_mod is made from to the reference."""
    grad_out = noise(*q.shape[:3], v.shape[3], dtype=q.dtype, device=q.device, seed=7)

    def gradients(attend, convert):
        leaves = [convert(table.detach()).requires_grad_() for table in tables]
        out, _ = attend(q=q, k=k, v=v, score_mod=make_score_mod(*leaves), **options)
        return dict(enumerate(torch.autograd.grad(out, leaves, grad_out.to(out.dtype))))

    found = gradients(with_lse, torch.clone)
    assert all(map(torch.equal, found.values(), gradients(with_lse, torch.clone).values()))
    assert_gradients_close(found, gradients(reference, torch.Tensor.double), q.dtype)


def assert_refused(run, status, *phrases):
    """The command printed one line, which names the cause, and nothing else."""
    assert (run.returncode, run.stdout) == (status, "")
    (line,) = run.stderr.splitlines()
    assert line.startswith("attnjit: error: ")
    for phrase in phrases:
        assert phrase in line


def assert_stands_in(attend, exact_attend, *tensors):
    """Holds a call's output and gradients to those of another, which gets float64 tensors."""

    def results(function, convert):
        leaves = [convert(x.detach()).requires_grad_() for x in tensors]
        out = function(*leaves)
        grad_out = noise(*out.shape, dtype=tensors[0].dtype, device=out.device, seed=7)
        gradients = torch.autograd.grad(out, leaves, grad_out.to(out.dtype))
        return dict(enumerate(gradients)) | {"out": out.detach()}

    found = results(attend, lambda x: x)
    assert found["out"].dtype == tensors[0].dtype
    assert_gradients_close(found, results(exact_attend, torch.Tensor.double), tensors[0].dtype)
    return found["out"]
