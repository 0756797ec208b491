"""torch.func's transforms, against the same transforms' results entry by entry in float64."""

import random
from functools import partial

import pytest
import torch
from torch.func import grad, jacrev, vjp, vmap
from torch.fx.experimental.proxy_tensor import make_fx

import attnjit
from tests.support.checks import (
    DIFFERENTIABLE,
    assert_gradients_close,
    gradients_of,
    inputs,
    noise,
    with_lse,
)
from tests.support.reference import reference
from tests.support.seeds import seeds

COUNT = 3


def causal(q, k, v):
    return attnjit.attention(q, k, v, causal="top-left")


def stacks_of(device, batch=2):
    return [x.unflatten(0, (COUNT, batch)) for x in inputs(COUNT * batch, device=device)]


def draw_stacks(draw, device):
    """Every draw has the same kinds of tensor, and so the same kernels."""
    batch = draw.choice([1, 2])

    def stack(*shape, dtype=torch.bfloat16):
        return noise(COUNT, *shape, dtype=dtype, device=device, seed=draw.randrange(999))

    def leading(*shape):
        return draw.choice([(batch, *shape), (batch, *shape), (1, *shape), shape])

    stacks = dict(zip("qkv", stacks_of(device, batch), strict=True))
    return stacks | {
        "bias": stack(*leading(2, 70, 150)),
        "key_mask": stack(*leading(150)) > -1,
        "alibi_slopes": stack(*leading(2), dtype=torch.float32).abs() / 16,
        "kv_lengths": (stack(batch).abs() * 70).clamp(1, 150).int(),
    }


@pytest.mark.parametrize("seed", seeds(8))
def test_gradients_of_each_entry_whatever_is_mapped(device, seed):
    draw = random.Random(seed)
    stacks = draw_stacks(draw, device)
    mapped = {name: draw.randrange(2) for name in draw.sample(sorted(stacks), draw.randint(1, 4))}
    given = {n: x.movedim(0, mapped[n]) if n in mapped else x[0] for n, x in stacks.items()}
    grad_out = noise(*stacks["q"].shape[1:], device=device, seed=7)
    grad_lse = noise(len(grad_out), 2, 70, dtype=torch.float32, device=device, seed=8)

    def step(tensors):
        leaves = {name: x for name, x in tensors.items() if name in DIFFERENTIABLE}
        (out, lse), pull = vjp(lambda x: with_lse(**tensors | x), leaves)
        return pull((grad_out, grad_lse))[0] | {"out": out, "lse": lse}

    found = vmap(step, ({name: mapped.get(name) for name in given},))(given)
    for index in range(COUNT):
        entry = {name: x[index if name in mapped else 0] for name, x in stacks.items()}
        entry = {name: x.double() if name in DIFFERENTIABLE else x for name, x in entry.items()}
        out, lse, expected = gradients_of(reference, entry, grad_out, grad_lse)
        own = {name: x[index] for name, x in found.items()}
        assert_gradients_close(own, expected | {"out": out, "lse": lse}, torch.bfloat16)


def test_nested_maps_make_one_call_of_each_pass(device, launches):
    stacks = [x[:, :, None] for x in stacks_of(device)]
    found = vmap(vmap(grad(lambda *x: causal(*x).sum())))(*stacks)
    assert launches == ["forward", "backward"]
    q, k, v = (x.flatten(0, 2).requires_grad_() for x in stacks)
    assert torch.equal(found.flatten(0, 2), torch.autograd.grad(causal(q, k, v).sum(), q)[0])


def test_autograd_reaches_through_a_map_and_a_map_through_autograd(device):
    q, k, v = stacks_of(device)
    k = k[0].requires_grad_()
    (found,) = torch.autograd.grad(vmap(causal, (0, None, 0))(q, k, v), k, q)
    exact = k.detach().double().requires_grad_()
    outs = torch.stack(
        [reference(x, exact, y, causal="top-left")[0] for x, y in zip(q, v, strict=True)]
    )
    assert_gradients_close(
        {"k": found}, {"k": torch.autograd.grad(outs, exact, q.double())[0]}, k.dtype
    )

    out = causal(q[0], k, v[0])

    def pull(grad_out):
        return torch.autograd.grad(out, k, grad_out, retain_graph=True)[0]

    assert torch.equal(vmap(pull)(q), torch.stack([pull(x) for x in q]))


def test_a_map_folds_the_backward_of_a_traced_forward(device, launches):
    q, k, v = (x[0] for x in stacks_of(device))
    out = make_fx(causal)(q, k.requires_grad_(), v)(q, k, v)

    def pull(grad_out):
        return torch.autograd.grad(out, k, grad_out, retain_graph=True)[0]

    launches.clear()
    found = vmap(pull)(torch.stack([q, v[:, : q.shape[1]]]))
    assert launches == ["backward"]
    assert torch.equal(found[0], pull(q))


def test_a_jacobian(device):
    q, k, v = inputs(device=device)

    def last_row(attend):
        return lambda x: 100 * attend(q, x, v)[0, -1, :, 0]

    exact = last_row(lambda *x: reference(*x, causal="top-left")[0])
    expected = torch.autograd.functional.jacobian(exact, k.double())
    assert_gradients_close({"k": jacrev(last_row(causal))(k)}, {"k": expected}, k.dtype)


@pytest.mark.parametrize(
    "options",
    [
        {"mask_mod": "kv_idx <= q_idx + 40 * b"},
        {"mask_mod": lambda b, _, i, j: j <= i + 40 * b},
        {"dropout": 0.5, "dropout_state": (1, 0)},
        {"q_starts": [0, 30, 70], "kv_starts": [0, 99, 150]},
    ],
    ids=["text", "callable", "dropout", "packed"],
)
def test_what_folding_would_change_is_called_entry_by_entry(device, options):
    stacks = stacks_of(device, batch=1)
    attend = partial(attnjit.attention, **options)
    assert torch.equal(vmap(attend)(*stacks), torch.stack(list(map(attend, *stacks))))


def test_dropout_follows_the_randomness_of_the_map(device):
    q, k, v = inputs(device=device)

    def outs(randomness):
        attend = partial(attnjit.attention, k=k, v=v, dropout=0.5)
        return vmap(attend, randomness=randomness)(q.expand(2, *q.shape))

    assert torch.equal(*outs("same"))
    assert not torch.equal(*outs("different"))
    with pytest.raises(RuntimeError, match="randomness"):
        outs("error")


def test_groups_fold_with_their_key_masks(device, launches):
    q = noise(COUNT, 2, 70, 2, 2, 64, device=device)
    for shape in (2, 70), (2, 2, 70):
        masks = noise(COUNT, *shape, device=device) > -1

        def attend(x, mask):
            return attnjit.attention(x, x, x, key_mask=mask)

        launches.clear()
        found = vmap(attend)(q, masks)
        assert launches == ["forward"]
        assert torch.equal(found, torch.stack(list(map(attend, q, masks))))


def test_compiled_maps_give_the_same(device):
    stacks = stacks_of(device)
    step = vmap(grad(lambda *x: causal(*x).sum()))
    assert torch.equal(torch.compile(step, backend="aot_eager")(*stacks), step(*stacks))


def test_what_is_not_supported_is_refused_by_name(device):
    q, k, v = inputs(device=device)

    out, lse = with_lse(q=q, k=k, v=v)
    for message, run in {
        r"with out does not support torch\.func": lambda: vmap(
            lambda x: attnjit.attention(x, k, v, out=out)
        )(q[None]),
        r"merge does not support torch\.func": lambda: vmap(lambda x: attnjit.merge([x], [lse]))(
            out[None]
        ),
    }.items():
        with pytest.raises(NotImplementedError, match=message):
            run()
