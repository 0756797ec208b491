"""Callables give what PyTorch gives, or an error that names what cannot be traced."""

import math
import operator
import random

import pytest
import torch
from torch.nn import functional

import attnjit
from tests.support.checks import assert_learns, assert_trains, inputs, noise
from tests.support.reference import at_every_score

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
