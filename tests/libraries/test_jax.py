"""attnjit.jax, against jax.nn's attention and plain JAX in float64. It must not need PyTorch."""

import inspect
import os
import re
from functools import partial

import numpy as np
import pytest

# Other tests share the GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
if os.environ["ATTNJIT_EMULATE"] != "off":
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ["JAX_NUM_CPU_DEVICES"] = "2"

jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402
from jax.sharding import Mesh, PartitionSpec  # noqa: E402

from attnjit.jax import dot_product_attention as attend  # noqa: E402
from attnjit.jax import triangle_attention  # noqa: E402

stock = jax.nn.dot_product_attention

pytestmark = pytest.mark.skipif(
    os.environ["ATTNJIT_EMULATE"] == "off" and jax.default_backend() != "gpu",
    reason="kernels run on the GPU, and this JAX has no CUDA plugin",
)


def noise(*shapes, dtype=jnp.bfloat16):
    draw = np.random.default_rng(0)
    return [draw.standard_normal(shape).astype(dtype) for shape in shapes]


def qkv(*batch, key_heads=2, dtype=jnp.bfloat16):
    return noise((*batch, 70, 2, 64), *[(*batch, 150, key_heads, 64)] * 2, dtype=dtype)


def with_gradients(function, arrays, dtype):
    @jax.jit
    def run(*arrays):
        out, pull_back = jax.vjp(function, *arrays)
        (weights,) = noise(out.shape, dtype=dtype)
        return out, *pull_back(jnp.asarray(weights, out.dtype))

    return run(*arrays)


def assert_close(found, exact, tolerance):
    found, exact = np.asarray(found, np.float64), np.asarray(exact)
    assert found.shape == exact.shape
    assert np.linalg.norm(found - exact) <= tolerance * np.linalg.norm(exact)


def assert_matches(function, reference, *arrays, tolerance=2**-7):
    """The output and every gradient, to about one rounding. The reference gets float64."""
    dtype = arrays[0].dtype
    found = with_gradients(function, arrays, dtype)
    assert [x.dtype for x in found] == [dtype, *(x.dtype for x in arrays)]
    with jax.enable_x64():
        expected = with_gradients(reference, [x.astype(np.float64) for x in arrays], dtype)
    for x, exact in zip(found, expected, strict=True):
        assert_close(x, exact, tolerance)


def test_it_has_the_signature_of_jax_nns():
    def form(function):
        parameters = inspect.signature(function).parameters.values()
        return [(x.name, x.kind, x.default) for x in parameters]

    assert form(attend) == form(stock)


SHOWN = np.random.default_rng(1).random((2, 1, 70, 150)) < 0.7
OPTIONS = {
    "plain": {},
    "causal": {"is_causal": True, "scale": 0.2, "implementation": "xla"},
    "window": {"local_window_size": (9, 30)},
    "causal window": {"local_window_size": 9, "is_causal": True},
    "mask": {"mask": SHOWN},
    "key mask": {"mask": SHOWN[:, :, :1]},
    "lengths": {
        "query_seq_lengths": np.int32([70, 33]),
        "key_value_seq_lengths": np.int32([999, 41]),
        "local_window_size": (70, 5),
    },
}


@pytest.mark.parametrize("name", OPTIONS)
def test_options(name):
    options = OPTIONS[name]
    assert_matches(partial(attend, **options), partial(stock, **options), *qkv(2, key_heads=1))


def test_a_bias_without_a_batch():
    assert_matches(attend, stock, *qkv(), *noise((2, 70, 150)))


def test_an_eager_call_with_its_residual():
    arrays = qkv(2)
    found = attend(*arrays, return_residual=True)
    with jax.enable_x64():
        expected = stock(*(x.astype(np.float64) for x in arrays), return_residual=True)
    for x, exact in zip(found, expected, strict=True):
        assert x.dtype == jnp.bfloat16
        assert_close(x, exact, 2**-8)
    lse_sum = jax.grad(lambda *x: attend(*x, return_residual=True)[1].sum())
    assert not lse_sum(*arrays).any()


def test_a_query_that_sees_no_key_gives_zeros():
    out = attend(*qkv(2), key_value_seq_lengths=np.int32([0, 9]))
    assert (bool(out[0].any()), bool(out[1].all())) == (False, True)


def test_the_keys_may_be_the_values_too():
    q, k = noise((1, 40, 2, 512), (1, 150, 1, 512))
    found = attend(q, *[jnp.asarray(k)] * 2, key_value_seq_lengths=np.int32([99]))
    with jax.enable_x64():
        seen = k[:, :99].astype(np.float64)
        assert_close(found, stock(q.astype(np.float64), seen, seen), 2**-8)


def test_float32_follows_the_matmul_precision_and_a_scale_may_be_learned():
    def scaled(function):
        return lambda q, k, v, scale: function(q, k, v, scale=scale)

    arrays = *qkv(1, dtype=np.float32), np.float32(0.2)
    with jax.default_matmul_precision("highest"):
        assert_matches(scaled(attend), scaled(stock), *arrays, tolerance=1e-4)
        assert '"tf32": false' in str(jax.make_jaxpr(attend)(*arrays[:3]))
    assert '"tf32": true' in str(jax.make_jaxpr(attend)(*arrays[:3]))


def test_only_wanted_gradients_are_computed():
    arrays = *qkv(), *noise((2, 70, 150))
    names = "q", "k", "v", "bias"
    for wanted in (0, 3), (1,), (0, 3):  # JAX remembers the first when it comes to the third.
        text = str(jax.make_jaxpr(jax.grad(lambda *x: attend(*x).sum(), wanted))(*arrays))
        assert tuple(i for i, name in enumerate(names) if f'"grad_{name}"' in text) == wanted


@pytest.mark.parametrize(
    ("batch", "axes", "loops"),
    [(1, (0, None, None, 0), False), (2, (0, 0, 0, None), True)],
    ids=["folded", "a bias that the batch shares"],
)
def test_vmap(batch, axes, loops):
    stacks = *qkv(2, batch), *noise((2, 1, 2, 70, 150))
    arrays = [x[0] if axis is None else x for x, axis in zip(stacks, axes, strict=True)]
    assert_matches(jax.vmap(attend, axes), jax.vmap(stock, axes), *arrays)
    step = jax.vmap(jax.grad(lambda *x: attend(*x).sum(), 3), axes)
    assert ("scan" in str(jax.make_jaxpr(step)(*arrays))) == loops


def test_shard_map_and_checkpoint():
    """The devices share the bias, so its gradient is a sum over them."""
    mesh, by_batch = Mesh(np.array(jax.devices()[:2]), "data"), PartitionSpec("data")
    specs = {"in_specs": (*[by_batch] * 3, PartitionSpec()), "out_specs": by_batch}
    sharded = jax.shard_map(jax.checkpoint(attend), mesh=mesh, **specs)
    assert_matches(sharded, stock, *qkv(2), *noise((1, 2, 70, 150)))


def plain_triangle_attention(q, k, v, bias, mask):
    scores = jnp.einsum("...qd,...kd->...qk", q, k) / np.sqrt(q.shape[-1]) + bias
    return jax.nn.softmax(scores + (mask - 1) * 1e9) @ v


@pytest.mark.parametrize("mapped", [False, True], ids=["batched", "vmap"])
def test_triangle_attention(mapped):
    arrays = noise(*[(2, 3, 2, 40, 32)] * 3, (2, 1, 2, 40, 40))
    mask = np.float32(np.random.default_rng(1).random((2, 3, 1, 1, 40)) < 0.7)
    ours = jax.vmap(triangle_attention) if mapped else triangle_attention
    assert_matches(
        lambda *x: ours(*x, mask), lambda *x: plain_triangle_attention(*x, mask), *arrays
    )


def test_the_manuals_code(root):
    blocks = re.findall(r"```python\n(.*?)```", (root / "docs/jax.md").read_text(), re.DOTALL)
    assert blocks
    for text in blocks:
        exec(text, names := {})
        assert jnp.isfinite(names["out"]).all()


def test_bad_input_raises_with_its_cause_while_tracing():
    q, k, v = qkv(2)
    for call, message in [
        (lambda: attend(q, k.astype(np.float16), v), "k: expected the type bf16, found f16"),
        (lambda: attend(q, k.astype(np.int8), v), "k: expected float16, .* found int8"),
        (lambda: attend(q, k[..., :32], v), "k: expected"),
        (lambda: attend(q[None], k, v), "q: expected 4 axes or fewer"),
        (lambda: attend(q, k, v, bias=q), "bias: expected"),
        (lambda: attend(q, k, v, mask=np.float32(SHOWN)), "mask: expected"),
        (lambda: attend(q, k, v, scale=float("nan")), "scale: expected"),
        (lambda: attend(q, k, v, query_seq_lengths=np.int32([1])), r"expected int32\[2\]"),
        (lambda: attend(q, k, v, local_window_size=(-3, 1)), "a window with a key in it"),
        (lambda: attend(q, k, v, implementation="triton"), "implementation: expected"),
        (lambda: triangle_attention(q, q, q, q, SHOWN), r"mask: expected the shape \[B, N, 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            jax.eval_shape(call)
