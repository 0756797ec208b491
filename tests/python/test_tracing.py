"""Callables give what PyTorch gives, or an error that names what cannot be traced."""

import math
import operator
import random

import pytest
import torch
from torch.nn import functional

import attnjit
from tests.support.checks import assert_learns, assert_trains, inputs, noise
from tests.support.reference import at_every_score, reference

SIDE = 32


def assert_traced_exactly(functions, device):
    """Head i's block is full just if function i gives PyTorch's result at every position."""
    tables = torch.stack([at_every_score(f, 0, 1, SIDE, SIDE, device)[0].long() for f in functions])

    def agrees(b, h, i, j):
        same = h < 0
        for index, function in enumerate(functions):
            same = same | ((h == index) & (function(b, h * 0, i, j) == tables[index, i, j]))
        return same

    lists = attnjit.build_blocks(agrees, SIDE, SIDE, batch=1, heads=len(functions), device=device)
    assert lists.full_block_cnt.flatten().tolist() == [1] * len(functions)


def random_integer_function(generator, table, depth):
    if depth == 0:
        number = generator.choice([-(2**31), -7, -1, 2, 3, 13, 2**31 - 1, 2**40 + 1, 2**62 + 5])
        return generator.choice(
            [
                lambda _b, _h, i, _j: i,
                lambda _b, _h, _i, j: j - 9,
                lambda _b, _h, i, _j: i * 0 + number,
                lambda _b, _h, _i, j: j * number,
                lambda _b, _h, i, j: table[i - j],
            ]
        )
    left, right = (random_integer_function(generator, table, depth - 1) for _ in range(2))
    combine = generator.choice(
        [
            *(operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor),
            *(torch.minimum, torch.maximum),
            lambda x, y: x // (y % 9 * 2 - 11),
            lambda x, y: x % (y % 9 * 2 - 11),
            lambda x, y: torch.div(x, y % 5 + 1, rounding_mode="trunc") + torch.fmod(x, 7),
            lambda x, y: x << (y % 70),
            lambda x, y: x >> (y % 70),
            lambda x, y: torch.where(x < y, -x, ~y),
            lambda x, y: (x % 1000 - 500).abs() + (x >= y) + y.sign(),
            lambda x, y: x.clamp(-5, 20) * y,
        ]
    )
    return lambda *at: combine(left(*at), right(*at))


@pytest.mark.parametrize("seed", range(2))
def test_random_integer_arithmetic_is_pytorchs(device, seed):
    generator = random.Random(seed)
    table = (torch.arange(2 * SIDE, device=device) - 40) ** 7
    assert_traced_exactly([random_integer_function(generator, table, 2) for _ in range(12)], device)


def test_indexing_vectors_and_conversions_are_pytorchs(device):
    grid = torch.arange(SIDE * 3 * SIDE, device=device).view(SIDE, 3, SIDE) * 37 % 101
    starts = torch.tensor([0, 5, 17], device=device)
    small = grid[0, 0].to(torch.uint8)
    assert_traced_exactly(
        [
            lambda _b, _h, i, j: grid[i][-1][j] + grid[i, :, j].sum() + grid[..., j][i, 1],
            lambda _b, _h, i, j: grid[i, 1:, j].amax() - grid[j, :, 0].min() + small[i],
            lambda _b, _h, i, j: (i >= starts).sum() == (j >= starts).sum(),
            lambda _b, _h, i, j: (grid[i, :, 0] < j).any() ^ (grid[i, :, 1] > j).all(dim=-1),
            lambda _b, _h, i, j: (grid[i, :, j] * 2)[j % 3] + sum(grid[j, :, i]),
            lambda _b, _h, i, j: (i / 7).floor().long() + ((j - 9) / 2).round() + (j - 9.5) // 2.5,
            lambda _b, _h, i, j: ((i - j) * 1.5).to(torch.int32) + 2 ** (j % 5) + i**2,
            lambda _b, _h, i, j: (
                torch.logical_or(i % 2, ~(j > 3)) + i.new_ones((), dtype=torch.bool)
            ),
            lambda _b, _h, i, j: starts[1] * i - torch.tensor(4) // (j + 1) + i.where(i < j, 3),
        ],
        device,
    )


def test_integers_wrap_as_their_types_do(device):
    wide = torch.arange(SIDE, device=device) ** 6 * 3 - 7
    byte, word = wide.to(torch.uint8), wide.int()
    starts = torch.tensor([0, 5, 17], device=device)
    assert_traced_exactly(
        [
            lambda _b, _h, i, j: byte[i] - byte[j] + (~byte[i] >> 1),
            lambda _b, _h, i, j: word[i] * word[j] // 3 + (word[j] << 9) % 11 + byte[i] * j,
            lambda _b, _h, i, j: (wide[i] * j).int() // 5 + (i * j).to(torch.int8) + (i * 9).byte(),
            lambda _b, _h, i, j: (i / 2).to(int) + j.to(bool) + (j / 3).type_as(word) * word[i],
            lambda _b, _h, i, j: (byte + byte[j]).sum() + (i / 2).to(i.device) * 2,
            lambda _b, _h, i, j: (
                torch.ones_like(starts + i).sum() + starts.where(starts < j, i).sum()
            ),
        ],
        device,
    )


def test_equal_values_share_the_gradient_of_their_maximum(device):
    def larger(table):
        return lambda s, _b, _h, i, j: s * (1 + torch.maximum(table[i % 3], table[j % 3] * 2))

    q, k, v = inputs(queries=20, keys=30, size=8, dtype=torch.float32, device=device)
    assert_learns(larger, [torch.zeros(3, device=device)], q, k, v)


def test_equal_extremes_of_a_vector_share_its_gradient(device):
    def extremes(table):
        return lambda s, _b, _h, i, j: s * table[(i + j) % 2].amax()

    q, k, v = inputs(queries=20, keys=30, size=8, dtype=torch.float32, device=device)
    table = torch.tensor([[0.5, 0.5, 1, 1, 1], [0.75, 0.25, 0.5, 0.75, 0.25]], device=device)
    assert_learns(extremes, [table], q, k, v)


def test_casts_to_narrower_floats_round_as_pytorchs_do(device):
    powers = torch.linspace(-30, 20, SIDE * SIDE, device=device).view(SIDE, SIDE)
    table = noise(SIDE, SIDE, dtype=torch.float32, device=device) * powers.exp2()
    edges = [0, math.inf, -math.inf, 65519, 65520, 2049, 2051, 257, 259, 2**-25, 3.4e38, 1e-39]
    table[0, : len(edges)] = torch.tensor(edges)

    def agrees(dtype):
        expected = table.to(dtype).float()
        return lambda _b, _h, i, j: table[i, j].to(dtype).float() == expected[i, j]

    assert_traced_exactly(
        [
            *(agrees(dtype) for dtype in (torch.half, torch.bfloat16, torch.float8_e5m2)),
            lambda _b, _h, i, j: (i * 99 + j).bfloat16().long() + (i * 999 - j).half().long(),
        ],
        device,
    )


def test_a_cast_to_a_narrower_float_passes_the_gradient_on(device):
    q, k, v = inputs(queries=20, keys=30, size=8, dtype=torch.float32, device=device)
    table = torch.tensor([1.003, 0.7], device=device, requires_grad=True)
    rounded = table.detach().bfloat16().float().requires_grad_()
    found = attnjit.attention(q, k, v, score_mod=lambda s, _b, h, *_: s * table[h].bfloat16())
    exact = reference(q, k, v, score_mod=lambda s, _b, h, *_: s * rounded[h])[0].float()
    torch.testing.assert_close(found, exact, atol=1e-5, rtol=0)
    gradients = torch.autograd.grad(found.sum() + exact.sum(), (table, rounded))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_every_operation_on_scores_has_pytorchs_value_and_gradient(device):
    log_sigmoid = functional.logsigmoid if device == "cpu" else torch.tanh  # vmap fails on a GPU

    def changed(s, _b, _h, i, j):
        positive = s.square() + 0.5
        terms = (
            *(
                f(s)
                for f in (functional.gelu, functional.silu, functional.softplus, functional.elu)
            ),
            *(f(s) for f in (functional.relu, log_sigmoid, torch.sigmoid, torch.abs)),
            functional.gelu(s, approximate="tanh") + functional.leaky_relu(s, 0.2),
            positive.log() + positive.rsqrt() + positive.reciprocal() + positive**0.3 + 0.9**s,
            s.clamp(-0.5, 0.7) + torch.maximum(s, -2 * s) + torch.sub(s, s**3, alpha=0.01),
            s * s.detach().tanh() + s.masked_fill(i > j, 1) - torch.special.expm1(-positive),
        )
        return torch.where((i + j) % 5 == 0, -math.inf, sum(terms) / 4)

    q, k, v = inputs(queries=20, keys=30, size=8, dtype=torch.float32, device=device)
    assert_trains(q, k, v, score_mod=changed, schedule="block_n=16,dq.block_n=16,dkv.block_n=16")


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return x.round()


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda _context, x: x)
    backward = staticmethod(lambda _context, grad: -grad)


class ReversedWithoutContext(Reversed):
    forward = staticmethod(lambda x: x)
    setup_context = staticmethod(lambda *_: None)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda s, _i: torch.lgamma(s), "cannot trace lgamma"),
        (lambda s, _i: s.cumsum(0), "cannot trace cumsum"),
        (lambda s, _i: s.add_(1), "cannot trace add_"),
        (lambda s, _i: functional.relu(s, inplace=True), "relu: in place"),
        (lambda s, i: s if i > 3 else -s, "if, and, or"),
        (lambda s, _i: math.tanh(s), "Python number"),
        (lambda s, _i: StraightThrough.apply(s), "round inside no_grad or a custom autograd"),
        (lambda s, _i: Reversed.apply(s), "custom autograd.Function at .*test_tracing.py"),
        (lambda s, _i: 2 * ReversedWithoutContext.apply(s + 1), "its backward would not run"),
        (lambda s, _i: s.double(), "kernels have no torch.float64"),
        (lambda s, i: s + torch.ones(3).double()[i], "a captured tensor: kernels have no"),
        (lambda s, _i: s.type("torch.LongTensor"), "expected a dtype or a device"),
        (lambda s, _i: (s + torch.ones(3, 1)).sum(), "several axes"),
        (lambda s, i: s + torch.ones(3, 3)[torch.arange(3) + i][0].sum(), "several axes"),
        (lambda s, _i: s + torch.ones(3, 3), "several axes"),
        (lambda s, _i: torch.ones(3)[s], "the index a traced float"),
        (lambda s, _i: torch.round(s, decimals=1), "round with these arguments"),
    ],
)
def test_what_cannot_be_traced_is_named(device, change, named):
    with pytest.raises(NotImplementedError, match=f"score_mod: .*{named}"):
        attnjit.attention(*inputs(device=device), score_mod=lambda s, _b, _h, i, _j: change(s, i))


def test_a_result_of_the_wrong_kind_is_refused(device):
    tensors = inputs(device=device)
    with pytest.raises(TypeError, match="mask_mod: expected a boolean"):
        attnjit.attention(*tensors, mask_mod=lambda _b, _h, i, j: i - j)
    with pytest.raises(TypeError, match="score_mod: expected a single value"):
        attnjit.attention(*tensors, score_mod=lambda s, *_: s + noise(3, device=device))


def test_a_custom_derivative_holds_on_a_captured_tensor_and_trace_refuses_the_rest(device):
    q, k, v = inputs(queries=20, keys=30, size=8, dtype=torch.float32, device=device)
    table = torch.tensor([0.5, 1], device=device, requires_grad=True)

    def gradient(change):
        out = attnjit.attention(q, k, v, score_mod=lambda s, _b, h, *_: s * change(table)[h])
        return torch.autograd.grad(out.sum(), table)[0]

    assert gradient(torch.clone).all()
    assert torch.equal(gradient(Reversed.apply), -gradient(torch.clone))
    with pytest.raises(NotImplementedError, match="its backward would not run"):
        attnjit.trace(score_mod=lambda s, *_: Reversed.apply(s), device=device)


def texts_of(make_mask, values, device):
    return [attnjit.trace(mask_mod=make_mask(x), device=device)["mask_mod"] for x in values]


def test_only_numbers_that_keep_changing_leave_the_text(device):
    def make(offset):
        return lambda _b, _h, i, j: j // 64 <= (i + offset) // 64

    first, second, third, fourth, first_again = texts_of(make, [111, 222, 333, 444, 111], device)
    assert "111" in first
    assert "222" in second
    assert third == fourth
    assert third.count("/ 64") == 2
    assert first_again == first


def test_numbers_that_change_together_share_a_few_kernels(device):
    def make(ends):
        return lambda _b, _h, i, j: sum(i >= x for x in ends) == sum(j >= x for x in ends)

    generator = random.Random(0)
    ends = [[generator.randrange(12) for _ in range(6)] for _ in range(200)]
    assert len(set(texts_of(make, ends, device))) <= 10


@pytest.mark.parametrize("count", [1, 20])
def test_changing_integers_compute_as_constants_do(device, count):
    """Twenty are more than the scalars that a kernel takes."""
    table = torch.arange(2 * SIDE, device=device) ** 2
    values = [3, 5, 7, 2**30, -9, 2**31 - 1, -(2**31), 2**40 + 2**31 + 1, -(2**62) - 5]

    def make(n):
        if count > 1:
            return lambda _b, _h, i, j: sum((i + n + turn) ^ j for turn in range(count))
        return lambda _b, _h, i, j: (i - 9) // n + (j * n) % 11 + table[n % 7 - 3 + i * 0] + i**2

    for n in values if count == 1 else values[:3]:
        function = make(n)
        expected = at_every_score(function, 0, 1, SIDE, SIDE, device)[0]
        agrees = lambda *at, f=function, e=expected: f(*at) == e[at[2], at[3]]  # noqa: E731
        if n in (3, 5):  # These only fill the history.
            attnjit.trace(mask_mod=agrees, device=device)
        else:
            assert attnjit.build_blocks(agrees, SIDE, SIDE, device=device).full_block_cnt.item()
    if count == 1:
        with pytest.raises(ZeroDivisionError):
            attnjit.trace(mask_mod=lambda *at: make(0)(*at) > 0, device=device)


def test_a_vector_of_changing_length_stops_compiling(device):
    def make(count):
        ends = torch.arange(count, device=device) * 3
        return lambda _b, _h, i, j: (i >= ends).sum() + (j + ends).float().mean() > (i + ends)[-1]

    assert len(set(texts_of(make, range(2, 9), device))) == 3
    assert_traced_exactly([make(9), make(4)], device)


def test_a_changing_float_trains_and_stops_compiling(device):
    def make(gain):
        return lambda s, _b, _h, i, j: torch.tanh(s * gain) / gain + gain * (i - j) / 16

    for gain in 0.1, 0.2:
        attnjit.trace(score_mod=make(gain), device=device)
    q, k, v = inputs(queries=20, keys=30, size=8, dtype=torch.float32, device=device)
    for gain in 0.3, -0.7:
        assert_trains(q, k, v, score_mod=make(gain))
    one, other = (attnjit.trace(score_mod=make(gain), device=device) for gain in (0.4, 0.5))
    assert one["score_mod"] == other["score_mod"]


def test_traced_functions_follow_an_optimiser(device):
    q, k, v = inputs(queries=20, keys=30, size=8, dtype=torch.float32, device=device)
    logs = torch.nn.Parameter(noise(3, 2, dtype=torch.float32, device=device) / 4)
    ends = torch.tensor([9, 8], device=device)

    def score_mod(s, _b, h, _i, _j):
        gains = torch.zeros(2, 3, device=device)
        gains[:, 1:] = logs.exp().T[:, :2]
        gains += (1 - logs.detach()).chunk(3)[2].mean()
        return s * gains[h, :].sum()

    functions = {"score_mod": score_mod, "mask_mod": lambda _b, h, _i, j: j < ends.cumsum(0)[h]}
    traced = attnjit.trace(**functions, device=device)
    optimiser = torch.optim.SGD([logs], lr=0.01)
    for _ in range(2):
        ends += 2
        out = attnjit.attention(q, k, v, **traced)
        exact = reference(q, k, v, **functions)[0]
        torch.testing.assert_close(out, exact.float(), atol=1e-4, rtol=0)
        optimiser.zero_grad()
        out.sum().backward()
        torch.testing.assert_close(
            logs.grad, torch.autograd.grad(exact.sum(), logs)[0], atol=1e-3, rtol=1e-3
        )
        optimiser.step()


def test_a_traced_slice_follows_a_parameter_into_other_memory(device):
    tensors = inputs(queries=20, keys=30, size=8, dtype=torch.float32, device=device)
    table = torch.nn.Parameter(torch.ones(2, 3, device=device))

    def score_mod(s, _b, h, _i, _j):
        return s * table[h, 1:].sum()

    traced = attnjit.trace(score_mod=score_mod, device=device)
    table.data = table.data / 4
    expected = attnjit.attention(*tensors, score_mod=score_mod)
    assert torch.equal(attnjit.attention(*tensors, **traced), expected)


def test_a_traced_function_refuses_to_outlive_a_shape(device):
    table = torch.tensor([0.5, 0.25, -1], device=device)
    traced = attnjit.trace(score_mod=lambda s, *_: (s * table[table > 0]).sum(), device=device)
    table.abs_()
    with pytest.raises(ValueError, match=r"keep its shape, \[\(2,\)\], found \[\(3,\)\]"):
        attnjit.attention(*inputs(device=device), **traced)


def test_trace_holds_plain_tensors_and_refuses_numbers_read_from_them(device):
    table = torch.ones(2, 3, device=device)
    plain = attnjit.trace(score_mod=lambda s, _b, h, *_: s * table[h].sum(), device=device)
    (held,) = plain["tensors"].values()
    assert held is table

    def written_through_a_view():
        own = torch.zeros(4, device=device)
        own[1:].add_(table[0])
        return own.sum().item()

    for number in (
        lambda: table.max().item(),
        lambda: table.tolist()[0][0],
        lambda: int(table[0, 0]),
        written_through_a_view,
    ):
        with pytest.raises(NotImplementedError, match="a captured tensor, which may change"):
            attnjit.trace(score_mod=lambda s, *_, number=number: s * number(), device=device)
    attnjit.trace(score_mod=lambda s, *_: s * torch.ones(3).sum().item(), device=device)
