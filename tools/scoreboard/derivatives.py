"""Times the JVP and the double backward against the plain passes and jvp-flash-attention."""

import itertools
import statistics
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

import attnjit
from tools.scoreboard.accuracy import causal_unfused, errors_of, unfused
from tools.scoreboard.timing import REPLAYS, Race, SpoiltError, reason_of, with_extra_bytes

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
Work = Callable[[Attend, Sequence[Tensor]], Sequence[Tensor]]

_TOKENS, _LONG, _BATCH, _WIDTH = 4096, 65536, 4, 2048
_HEAD_SIZES = 64, 128
_TOLERANCE = 0.02


def inputs(shape: Sequence[int], device: str = "cuda") -> list[Tensor]:
    """q, k, v and their tangents: contiguous [batch, heads, length, size], as the peer needs."""
    generator = torch.Generator(device).manual_seed(0)
    return [
        torch.randn(shape, generator=generator, dtype=torch.bfloat16, device=device)
        for _ in range(6)
    ]


def forward(attend: Attend, x: Sequence[Tensor]) -> Sequence[Tensor]:
    return [attend(*x[:3])]


def with_tangent(attend: Attend, x: Sequence[Tensor]) -> Sequence[Tensor]:
    return torch.func.jvp(attend, tuple(x[:3]), tuple(x[3:]))


def step(attend: Attend, x: Sequence[Tensor]) -> Sequence[Tensor]:
    leaves = [y.detach().requires_grad_() for y in x[:3]]
    out = attend(*leaves)
    return torch.autograd.grad(out, leaves, out.detach())


def penalty_step(attend: Attend, x: Sequence[Tensor]) -> Sequence[Tensor]:
    """As in a model, the output's gradient depends on the output, so the backward runs twice."""
    leaves = [y.detach().requires_grad_() for y in x[:3]]
    out = attend(*leaves)
    gradients = torch.autograd.grad(out, leaves, out, create_graph=True)
    return torch.autograd.grad(gradients, leaves, [y.detach() for y in gradients])


def ours(causal: bool) -> Attend:
    return partial(attnjit.scaled_dot_product_attention, is_causal=causal)


def _peer(causal: bool) -> Attend:
    from jvp_flash_attention.jvp_attention import JVPAttn

    return partial(JVPAttn.fwd_dual, causal=causal)


def error_of(found: Sequence[Tensor], work: Work, x: Sequence[Tensor], causal: bool) -> float:
    """The largest of the results' errors, on the last head of the last sequence."""
    exact = work(causal_unfused if causal else unfused, [y[-1:, -1:].double() for y in x])
    return float(torch.tensor(errors_of([y[-1:, -1:] for y in found], exact)).max())


def _timer(
    race: Race, work: Work, attend: Attend, x: Sequence[Tensor], causal: bool
) -> Callable[[], float]:
    """It checks a replay, so that work which escaped the capture cannot pass for speed."""
    timer, results = race.timer_of(partial(work, attend, x))
    for y in results:
        y.zero_()
    timer()
    if not (error := error_of(results, work, x, causal)) < _TOLERANCE:
        raise ArithmeticError(f"{work.__name__} is WRONG, by {error:.3f}")
    return timer


def _compare(race: Race, size: int, causal: bool) -> None:
    x = inputs((_BATCH, _WIDTH // size, _TOKENS, size))
    works = forward, with_tangent, step, penalty_step
    timers = [_timer(race, work, ours(causal), x, causal) for work in works]
    peer = ""
    try:
        timers.append(_timer(race, with_tangent, _peer(causal), x, causal))
    except SpoiltError:
        raise
    except Exception as failure:  # the peer is optional
        peer = reason_of(failure)
    # They alternate, so that a drifting clock treats all alike.
    rounds = [[timer() for timer in timers] for _ in range(REPLAYS)]
    plain, moved, usual, penalty, *theirs = map(statistics.median, zip(*rounds, strict=True))
    if theirs:
        peer = f"{theirs[0]:.0f} ({theirs[0] / moved:.2f})"
    print(
        f"| d{size}-4k{'-causal' * causal} | {plain:.0f} | {moved:.0f} ({moved / plain:.2f}) "
        f"| {peer} | {usual:.0f} | {penalty:.0f} ({penalty / usual:.2f}) |",
        flush=True,
    )


def _measure_long(race: Race, size: int) -> None:
    """Too long for float64's matrices, so it checks only that the results are finite."""
    x = inputs((1, _WIDTH // size, _LONG, size))
    results, extra = with_extra_bytes(partial(penalty_step, ours(False), x))
    if not all(y.isfinite().all() for y in results):
        raise ArithmeticError(f"the penalty step is not finite at {_LONG} tokens")
    usual, penalty = (
        race.microseconds_of(partial(work, ours(False), x)) for work in (step, penalty_step)
    )
    figures = f"{usual:.0f} | {penalty:.0f} ({penalty / usual:.2f}) | {extra / 2**20:.0f}"
    print(f"| d{size}-64k | {figures} |", flush=True)


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("these timings need a GPU, and PyTorch finds none")
    print(torch.cuda.get_device_name())
    race = Race(())
    print("Microseconds")
    print(
        "| Workload | Forward | With its tangent (over the forward) "
        "| jvp-flash-attention (over attnjit) | Step | Penalty step (over the step) |"
    )
    for size, causal in itertools.product(_HEAD_SIZES, (False, True)):
        _compare(race, size, causal)
        race.clear()
    print("| Workload | Step | Penalty step (over the step) | Its MiB beyond the results |")
    for size in _HEAD_SIZES:
        _measure_long(race, size)
        race.clear()


if __name__ == "__main__":
    main()
