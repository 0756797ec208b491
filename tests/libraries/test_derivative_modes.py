"""Each of PyTorch's ways to a tangent or a second derivative, against the same way in float64.

All share the kernels of one plain call.
"""

from functools import partial

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad, functional
from torch.func import grad, hessian, jacfwd, jacrev, jvp, linearize, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import attnjit
from attnjit import flash_attn, openfold, xformers
from attnjit.distributed import ring_attention
from tests.support.checks import inputs, noise

pytestmark = pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr")  # of linearize

ALL = (0, 1, 2)
PASSES = {"forward": "f", "backward": "b", "jvp": "j", "double_backward": "d"}


def ours(q, k, v):
    return attnjit.attention(q, k, v, return_lse=True)


def exact(q, k, v):
    scores = torch.einsum("bihd,bjhd->bhij", q, k) * q.shape[-1] ** -0.5
    lse = scores.exp().sum(-1).log()
    return torch.einsum("bhij,bjhd->bihd", (scores - lse[..., None]).exp(), v), lse


@pytest.fixture
def x(device):
    return tuple(inputs(size=32, device=device))


@pytest.fixture
def t(x):
    return tuple(noise(*y.shape, device=y.device, seed=9 + i) for i, y in enumerate(x))


def leaves_of(tensors):
    return [y.detach().requires_grad_() for y in tensors]


def loss_of(attend):
    return lambda *x: sum(y.float().square().sum() for y in tree_leaves(attend(*x)))


def of_three_numbers(transform, attend, x, _):
    return transform(lambda w: loss_of(attend)(*map(torch.mul, x, w)))(x[0].new_ones(3))


def duals(attend, x, t):
    with forward_ad.dual_level():
        results = tree_leaves(attend(*map(forward_ad.make_dual, x, t)))
        return [tuple(forward_ad.unpack_dual(y)) for y in results]


def backward_among_duals(attend, x, t):
    x, t = leaves_of(x), leaves_of(t)
    with forward_ad.dual_level():
        out, tangent = forward_ad.unpack_dual(attend(*map(forward_ad.make_dual, x, t))[0])
        return torch.autograd.grad((out * tangent).sum(), x + t)


def duals_through_the_backward(attend, x, t):
    return duals(lambda *y: torch.autograd.grad(loss_of(attend)(*y), y), leaves_of(x), t)


def dual_gradient_of_the_output(attend, x, t):
    out, _ = attend(*(leaves := leaves_of(x)))
    return duals(partial(torch.autograd.grad, out, leaves), x[:1], t[:1])


def penalty(attend, x, _):
    x = leaves_of(x)
    gradients = torch.autograd.grad(loss_of(attend)(*x), x, create_graph=True)
    return torch.autograd.grad(sum(y.square().sum() for y in gradients), x)


def loss_on_the_tangent(attend, x, t):
    return grad(loss_of(lambda x, t: jvp(attend, x, t)[1]), (0, 1))(x, t)


def grad_of_grad(attend, x, _):
    return grad(loss_of(grad(loss_of(attend))), ALL)(*x)


def jvp_of_grad(attend, x, t):
    return jvp(grad(loss_of(attend), ALL), x, t)


def jvp_of_a_map(attend, x, t):
    return jvp(vmap(attend), *tree_map(lambda y: torch.stack([y, -y]), (x, t)))


def under_autocast(attend, x, t):
    wide = tree_map(lambda y: y.to(torch.promote_types(y.dtype, torch.float32)), (x, t))
    with torch.autocast(x[0].device.type, torch.bfloat16):
        return loss_on_the_tangent(attend, *wide)


# With the passes that each takes, by their first letters.
MODES = {
    "duals": (duals, "fj"),
    "jvp": (jvp, "fj"),
    "jvp without gradients": (torch.no_grad()(jvp), "fj"),
    "jvp of a map": (jvp_of_a_map, "fj"),
    "jacfwd": (partial(of_three_numbers, jacfwd), "fj"),
    "linearize": (lambda f, x, t: linearize(f, *x)[1](*t), None),
    "a zero tensor as tangent": (lambda f, x, t: jvp(lambda q, *y: f(q.sgn(), *y), x, t), "fj"),
    "jvp by two backwards": (functional.jvp, "fbj"),
    "penalty": (penalty, "fbjdb"),
    "penalty in a checkpoint": (
        lambda f, x, t: penalty(partial(checkpoint, f, use_reentrant=False), x, t),
        None,
    ),
    "penalty on a traced graph": (lambda f, x, t: penalty(make_fx(f)(*x), x, t), None),
    "grad of grad": (grad_of_grad, "fbjdb"),
    "vhp": (lambda f, x, t: functional.vhp(loss_of(f), x, t), "fbjdb"),
    "hvp": (lambda f, x, t: functional.hvp(loss_of(f), x, t), "fbjdbjjdb"),
    "jacrev of jacrev": (partial(of_three_numbers, lambda f: jacrev(jacrev(f))), "fbjdb"),
    "loss on the tangent": (loss_on_the_tangent, "fjdb"),
    "only the tangents' gradients": (
        lambda f, x, t: grad(loss_of(lambda t: jvp(f, x, t)[1]))(t),
        "fjb",
    ),
    "backward among duals": (backward_among_duals, None),
    "jacrev of jacfwd": (partial(of_three_numbers, lambda f: jacrev(jacfwd(f))), "fjdbb"),
    "jvp of grad": (jvp_of_grad, "fjbdb"),
    "hessian": (partial(of_three_numbers, hessian), "fjbdb"),
    "duals through the backward": (duals_through_the_backward, "fjbdb"),
    "dual gradient of the output": (dual_gradient_of_the_output, "fbb"),
    "autocast": (under_autocast, "fjdb"),
}


def assert_close(found, expected):
    for own, right in zip(tree_leaves(found), tree_leaves(expected), strict=True):
        assert own.shape == right.shape
        assert (own.double() - right).norm() <= 0.012 * right.norm()


def assert_equal(found, expected):
    pairs = zip(tree_leaves(found), tree_leaves(expected), strict=True)
    assert all(torch.equal(*pair) for pair in pairs)


def doubles(*tensors):
    return tree_map(torch.Tensor.double, tensors)


@pytest.mark.parametrize("name", MODES)
def test_each_mode_is_right_and_repeats_no_pass(x, t, launches, name):
    mode, passes = MODES[name]
    assert_close(mode(ours, x, t), mode(exact, *doubles(x, t)))
    assert passes in (None, "".join(map(PASSES.get, launches)))


def test_two_layers(x, t):
    def twice(attend):
        return loss_of(lambda q, k, v: attend(attend(q, k, v)[0], k, v)[0])

    assert_close(functional.hvp(twice(ours), x, t), functional.hvp(twice(exact), *doubles(x, t)))


def test_tangents_may_have_any_type_and_strides(x, t):
    assert_equal(duals(ours, x, [y.float() for y in t]), duals(ours, x, t))
    x = leaves_of(x)
    gradients = torch.autograd.grad(loss_of(ours)(*x), x, create_graph=True)
    odd = t[0].mT.contiguous().mT, t[1][:, :1].expand_as(t[1]), t[2].repeat(1, 1, 1, 2)[..., ::2]
    found = torch.autograd.grad(gradients, x, odd, retain_graph=True)
    assert_equal(found, torch.autograd.grad(gradients, x, [y.contiguous() for y in odd]))


def by_heads(attend):
    return lambda *x: attend(*(y.transpose(1, 2) for y in x)).transpose(1, 2)


def patched(*x):
    with attnjit.patch_pytorch(), sdpa_kernel(SDPBackend.MATH):
        return by_heads(scaled_dot_product_attention)(*x)


needs_patch = pytest.mark.skipif(torch.__version__ < "2.9", reason="needs PyTorch 2.9")


@pytest.mark.parametrize(
    "attend",
    [
        pytest.param(by_heads(attnjit.scaled_dot_product_attention), id="sdpa"),
        pytest.param(patched, id="patch", marks=needs_patch),
        pytest.param(flash_attn.flash_attn_func, id="flash_attn"),
        pytest.param(xformers.memory_efficient_attention, id="xformers"),
        pytest.param(by_heads(openfold.AttnTri), id="openfold"),
    ],
)
def test_the_stand_ins(x, t, attend):
    for mode in duals, penalty, loss_on_the_tangent:
        assert_equal(mode(attend, x, t), mode(attnjit.attention, x, t))


@needs_patch
def test_the_patch_leaves_to_pytorch_what_it_could_not_differentiate(x, t):
    def reasons(mode, x=x):
        attnjit.patch_report(clear=True)
        assert_equal(mode(patched, x, t), mode(math_backend, x, t))
        (route,) = attnjit.patch_report(clear=True)
        return route.reason

    def math_backend(*y):
        with sdpa_kernel(SDPBackend.MATH):
            return by_heads(scaled_dot_product_attention)(*y)

    assert "third" in reasons(lambda f, x, t: jvp(lambda *y: grad_of_grad(f, y, t), x, t))
    assert "jvp of jvp" in reasons(lambda f, x, t: jvp(lambda *y: jvp(f, y, t)[1], x, t))
    for mode in penalty, grad_of_grad:
        assert "wide" in reasons(mode, tuple(inputs(size=264, device=x[0].device)))


@needs_patch
def test_a_checkpoint_repeats_its_dropout_under_the_math_backend(x):
    def attend(v):
        return by_heads(partial(scaled_dot_product_attention, dropout_p=0.5))(*x[:2], v)

    (v,) = leaves_of(x[2:])
    with attnjit.patch_pytorch(), sdpa_kernel(SDPBackend.MATH):
        out = checkpoint(attend, v, use_reentrant=True)
        out.backward(out.detach())
    # The output is linear in v.
    expected = out.double().square().sum().item()
    assert (v.grad.double() * v).sum().item() == pytest.approx(expected, rel=0.01)


def test_a_transform_does_not_hide_that_a_scale_needs_a_gradient(x, t):
    def attend(scale, q):
        return flash_attn.flash_attn_func(q, *x[1:], softmax_scale=scale.exp())

    (scale,) = leaves_of([t[0].new_zeros(())])
    with pytest.raises(TypeError, match="scale: expected a number, found a tensor that requires"):
        jvp(partial(attend, scale), x[:1], t[:1])
    with pytest.raises(TypeError, match="scale: expected a number, found a tensor that requires"):
        grad(lambda w: grad(loss_of(partial(attend, w)))(x[0]).sum())(scale.detach())


def test_a_call_that_no_tangent_reaches_runs_no_jvp(x, t, launches):
    _, tangent = jvp(lambda y: y * attnjit.attention(x[0] * 1, *x[1:]), x[:1], t[:1])
    assert launches == ["forward"]
    assert torch.equal(tangent, t[0] * attnjit.attention(*x))


def test_traces_hold_the_operators(x, t, launches):
    step = partial(loss_on_the_tangent, ours)
    with FakeTensorMode() as mode:
        fakes = step(*tree_map(mode.from_tensor, (x, t)))
    graph = make_fx(lambda x, t: step(x, t), tracing_mode="symbolic")(x, t)
    assert launches == []
    assert "attnjit.attention_jvp" in graph.code
    assert "attnjit.attention_double_backward" in graph.code
    expected = step(x, t)
    assert_equal(graph(x, t), expected)
    for fake, real in zip(tree_leaves(fakes), tree_leaves(expected), strict=True):
        assert (fake.shape, fake.stride(), fake.dtype) == (real.shape, real.stride(), real.dtype)


def test_a_compiled_loss_on_the_tangent(x, t):
    def loss(x):
        return loss_of(lambda: jvp(ours, x, t)[1])()

    x = tuple(leaves_of(x))
    found = torch.autograd.grad(torch.compile(loss, backend="aot_eager")(x), x)
    assert_equal(found, torch.autograd.grad(loss(x), x))


@needs_patch
@pytest.mark.parametrize(
    ("mode", "backend"), [(duals, "aot_eager"), (jvp, "aot_eager"), (duals, "eager")]
)
def test_the_patch_keeps_the_tangents_of_compiled_code(x, t, launches, mode, backend):
    def loss(x):
        return loss_of(mode)(by_heads(scaled_dot_product_attention), x, t)

    x = tuple(leaves_of(x))
    with attnjit.patch_pytorch():
        found = torch.autograd.grad(torch.compile(loss, backend=backend, fullgraph=True)(x), x)
        assert "double_backward" in launches
        assert_equal(found, torch.autograd.grad(loss(x), x))


def test_each_product_counts_once(x, t):
    with FlopCounterMode(display=False) as counter:
        loss_on_the_tangent(ours, x, t)
    product = 2 * 2 * 70 * 150 * 32
    assert {str(name): n / product for name, n in counter.get_flop_counts()["Global"].items()} == {
        "attnjit.attention": 2,
        "attnjit.attention_jvp": 5,
        "attnjit.attention_double_backward": 10,
        "attnjit.attention_backward": 5,
    }


def test_higher_orders_are_refused(x, t):
    for message, run in [
        ("jvp of jvp", lambda: jvp(lambda *y: jvp(ours, y, t)[1], x, t)),
        ("jvp of jvp", lambda: jvp(lambda *u: jvp(ours, x, u)[1], t, t)),
        ("third", lambda: grad(loss_of(lambda q: grad_of_grad(ours, (q, *x[1:]), t)))(x[0])),
        ("third", lambda: grad(loss_of(lambda q: jvp_of_grad(ours, (q, *x[1:]), t)))(x[0])),
    ]:
        with pytest.raises(NotImplementedError, match=message):
            run()


@pytest.mark.usefixtures("one_rank")
def test_no_tangent_is_lost(x, t):
    q, k, v = x
    out, lse = ours(*x)
    traced, number = make_fx(ours)(*x), lse.new_ones(2)
    for message, attend, moving in [
        ("alibi_slopes has no tangent", lambda y: attnjit.attention(*x, alibi_slopes=y), number),
        (
            "tensors.w has no tangent",
            lambda y: attnjit.attention(*x, score_mod="score * w[h]", tensors={"w": y}),
            number,
        ),
        ("scale has no forward-mode", lambda y: flash_attn.flash_attn_func(*x, 0, y[0]), number),
        ("compiled or exported", lambda y: traced(y, k, v), q),
        ("a call with out", lambda y: attnjit.attention(y, k, v, out=out), q),
        ("merge", lambda y: attnjit.merge([y], [lse]), out),
        ("ring_attention", lambda y: ring_attention(y, k, v), q),
        (
            "from the LSE",
            lambda y: xformers.memory_efficient_attention_backward(y, out, lse, *x),
            out,
        ),
    ]:
        for mode in duals, jvp:
            with pytest.raises(NotImplementedError, match=message):
                mode(attend, (moving,), (moving,))


def test_no_second_derivative_is_lost(x, t):
    with pytest.raises(NotImplementedError, match="merge has no second derivative"):
        penalty(lambda *y: attnjit.merge(*([z] for z in ours(*y))), x, t)
    with pytest.raises(NotImplementedError, match="vectorize"):
        functional.hessian(
            lambda w: loss_of(ours)(x[0] * w, *x[1:]), t[0].new_ones(1), vectorize=True
        )
