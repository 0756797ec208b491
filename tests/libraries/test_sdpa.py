"""attnjit.scaled_dot_product_attention, against PyTorch's in float64."""

import random
from functools import partial

import pytest
import torch
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.functional import scaled_dot_product_attention as stock
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from attnjit import scaled_dot_product_attention as attend
from tests.support.checks import assert_stands_in, inputs, noise


def tensors_of(device, *leading_shapes):
    lengths = 70, 150, 150
    return [
        noise(*shape, length, 64, device=device, seed=seed)
        for seed, (shape, length) in enumerate(zip(leading_shapes, lengths, strict=True))
    ]


@pytest.mark.parametrize(
    ("shapes", "enable_gqa"),
    [
        (((), (), ()), False),
        (((3,), (3,), (3,)), False),
        (((2, 2), (2, 1), (2, 1)), False),
        (((2, 1), (1, 2), (2,)), False),
        (((2, 2, 1), (2, 1, 1), (1, 2, 1)), False),
        (((1, 4), (1, 2), (1, 2)), True),
        (((1, 4), (1, 2), (1, 1)), True),
    ],
)
def test_leading_axes_broadcast(device, shapes, enable_gqa):
    options = {"is_causal": True, "scale": 0.2, "enable_gqa": enable_gqa}
    tensors = tensors_of(device, *shapes)
    assert_stands_in(partial(attend, **options), partial(stock, **options), *tensors)


@pytest.mark.parametrize("seed", range(8))
def test_random_masks(device, seed):
    draw = random.Random(seed)
    leading = draw.choice([(2, 2), (2, 2, 1)])
    tensors = tensors_of(device, leading, leading, leading)
    shape = [draw.choice([1, size]) for size in (*leading, 70)][draw.randint(0, 2) :]
    mask = noise(*shape, 150, device=device, seed=9)
    if seed % 2:
        assert_stands_in(attend, stock, *tensors, mask)
    else:
        mask = mask > 0
        mask[..., 1:2, :] = False  # a row that sees nothing gives zeros
        assert_stands_in(partial(attend, attn_mask=mask), partial(stock, attn_mask=mask), *tensors)


@pytest.mark.parametrize(("make", "diagonal"), [(causal_upper_left, 0), (causal_lower_right, 80)])
def test_causal_bias_objects(device, make, diagonal):
    dense = torch.ones(70, 150, dtype=torch.bool, device=device).tril(diagonal)
    tensors = tensors_of(device, *[(1, 2)] * 3)
    assert_stands_in(
        partial(attend, attn_mask=make(70, 150)), partial(stock, attn_mask=dense), *tensors
    )


def test_the_output_is_laid_out_as_the_query(device):
    q, k, v = tensors_of(device, *[(2, 2)] * 3)
    assert attend(q, k, v).is_contiguous()
    by_token = q.transpose(1, 2).contiguous().transpose(1, 2)
    assert attend(by_token, k, v).stride() == by_token.stride()
    assert attend(q, k, v[..., :32]).transpose(1, 2).is_contiguous()


def test_training_records_one_node_whose_results_are_laid_out_as_the_inputs(device):
    q, k, v = tensors_of(device, *[(2, 2)] * 3)
    leaves = [x.requires_grad_() for x in (q, k.transpose(1, 2).contiguous().transpose(1, 2), v)]
    out = attend(*leaves)
    assert {type(node).__name__ for node, _ in out.grad_fn.next_functions} == {"AccumulateGrad"}
    found = out, *torch.autograd.grad(out, leaves, out.detach())
    assert [x.stride() for x in found] == [x.stride() for x in (q, *leaves)]


def test_a_checkpoint_may_repeat_an_eager_call_as_an_operator(device):
    """With as many heads as rows, it could not notice that saved tensors had changed their axes."""
    leaves = [noise(1, 4, 4, 64, device=device, seed=seed).requires_grad_() for seed in range(3)]
    out = checkpoint(attend, *leaves, use_reentrant=False)
    with FlopCounterMode(display=False):
        found = torch.autograd.grad(out, leaves, out.detach())
    assert all(map(torch.equal, found, torch.autograd.grad(attend(*leaves), leaves, out.detach())))


@pytest.mark.parametrize(("axes", "dropout"), [(0, 0.1), ((None, 0, 0), 0.0), (1, 0.0)])
def test_under_vmap_the_output_can_be_viewed_by_tokens(device, axes, dropout):
    def block(*by_token):
        out = attend(*(x.transpose(1, 2) for x in by_token), dropout_p=dropout)
        return out.transpose(1, 2).view(2, 70, 128)

    x = noise(2, 2, 70, 2, 64, device=device)
    found = torch.func.vmap(block, axes, randomness="same")(
        x[0] if axes == (None, 0, 0) else x, x, x
    )
    first = x.select(1 if axes == 1 else 0, 0)
    assert found.shape == (2, 2, 70, 128)
    assert dropout or torch.equal(found[0], block(first, first, first))


def test_a_tensor_may_have_outlived_a_transform(device):
    q, k, v = tensors_of(device, *[(1, 2)] * 3)
    kept = []
    torch.func.grad(lambda x: kept.append(x.clone()) or x.sum())(q)
    for is_enabled in False, True:
        with torch.set_grad_enabled(is_enabled):
            assert torch.equal(attend(kept[0], k, v), attend(q, k, v))


@pytest.mark.parametrize("value_size", [64, 32])
def test_a_call_without_gradients_gives_the_same_bits(device, value_size):
    """It takes a shorter way to the launch."""
    q, k, v = tensors_of(device, (2, 4), (2, 2), (2, 2))
    v, options = v[..., :value_size], {"is_causal": True, "scale": 0.2, "enable_gqa": True}
    out = assert_stands_in(partial(attend, **options), partial(stock, **options), q, k, v)
    assert torch.equal(attend(q, k, v, **options), out)
    assert torch.equal(attend(torch._neg_view(-q), k, v, **options), out)
    with torch.autocast(device, torch.bfloat16):
        assert torch.equal(attend(q.float(), k, v, **options), out)


def test_it_compiles_whole(device):
    compiled = torch.compile(attend, fullgraph=True, dynamic=True, backend="aot_eager")
    tensors = tensors_of(device, (2, 4), (2, 2), (2, 2))
    options = {"attn_mask": noise(2, 1, 1, 150, device=device) > 0, "enable_gqa": True}
    assert_stands_in(partial(compiled, **options), partial(stock, **options), *tensors)


def test_bad_input_is_a_runtime_error_with_its_cause(device):
    q, k, v = tensors_of(device, (2, 4), (2, 2), (2, 2))
    for arguments, message in [
        ((q, k, v), "or enable_gqa=True"),
        ((k, k, v[0, 0, 0]), "2 or more axes"),
        ((k, k.half(), v), "k: expected the type bf16, found f16"),
        ((k.double(), k.double(), v.double()), "found a float of 64 bits"),
        ((k, torch.cat([k, k]), v), "leading axes broadcast"),
        ((k, k, v, q), r"attn_mask: expected a shape that broadcasts to \[2, 2, 150, 150\]"),
        ((k, k, v, causal_lower_right(9, 150)), "CausalBias of the lengths"),
        ((k, k, v, None, 1.5), "rate from 0 to 1"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            attend(*arguments)


def jagged(rows, offsets, lengths=None):
    return torch.nested.nested_tensor_from_jagged(rows, offsets, lengths).transpose(1, 2)


@pytest.mark.parametrize("is_causal", [False, True])
def test_jagged_tensors_are_a_packed_batch(device, is_causal):
    starts = [0, 30, 30, 70], [0, 99, 110, 150]
    q_offsets, offsets = (torch.tensor(x, device=device) for x in starts)
    options = {"is_causal": is_causal, "enable_gqa": True, "scale": 0.1}

    def nested(q, k, v):
        query = jagged(q, q_offsets)
        out = attend(query, jagged(k, offsets), jagged(v, offsets), **options)
        assert out.shape == query.shape  # or a residual could not be added
        return out.transpose(1, 2).values()

    def one_by_one(q, k, v):
        parts = (
            x.transpose(0, 1).tensor_split(own[1:-1], 1)
            for x, own in [(q, starts[0]), (k, starts[1]), (v, starts[1])]
        )
        return torch.cat([stock(*x, **options) for x in zip(*parts, strict=True)], 1).transpose(
            0, 1
        )

    tensors = [x[0] for x in inputs(heads=4, key_heads=2, device=device)]
    out = assert_stands_in(nested, one_by_one, *tensors)
    if is_causal:
        assert torch.equal(torch.compile(nested, backend="aot_eager")(*tensors), out)


def test_jagged_tensors_that_are_no_packed_batch_are_refused(device):
    rows, offsets = noise(9, 4, 64, device=device), torch.tensor([0, 4, 9], device=device)
    x, narrow = jagged(rows, offsets), jagged(rows[:, :2], offsets)
    for arguments, message in [
        ((x, rows, x), "key: expected a nested tensor"),
        ((x.transpose(1, 2), x, x), "query: expected the shape"),
        ((x, jagged(rows, offsets, offsets.diff() - 1), x), "key: expected no gaps"),
        ((x, x, jagged(rows, offsets + (offsets == 4))), "the key's own offsets"),
        ((x, narrow, narrow), "enable_gqa"),
        ((x, x, x, rows), "attn_mask"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            attend(*arguments)


@pytest.mark.parametrize("name", ["scale", "dropout_p"])
def test_a_number_may_be_a_tensor_unless_it_would_lose_a_gradient(device, name):
    tensors = tensors_of(device, (1, 2), (1, 2), (1, 2))
    number = torch.nn.Parameter(torch.tensor(0.25 if name == "scale" else 0.0, device=device))
    with pytest.raises(TypeError, match=f"{name}: .* requires grad"):
        attend(*tensors, **{name: number})
    plain = {name: number.item()}
    assert_stands_in(partial(attend, **{name: number.detach()}), partial(stock, **plain), *tensors)
