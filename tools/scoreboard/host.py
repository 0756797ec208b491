"""Measures what calls from Python cost on the host. `attnjit bench --host` covers C++."""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Literal

import torch
from torch.nn.functional import scaled_dot_product_attention

import attnjit
from tools.scoreboard.timing import with_extra_bytes

Causal = Literal["top-left"] | None

_CALLS = 200  # few enough that the launch queue never fills
_ROUNDS = 51


def _noise(length: int, head_size: int) -> torch.Tensor:
    return torch.randn(1, length, 8, head_size, device="cuda", dtype=torch.bfloat16)


def _seconds(call: Callable[[], object], calls: int = 1) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - start) / calls


def _first_calls(cache: str) -> dict[str, float]:
    """Needs a process of its own. Another kernel's call loads NVRTC and starts PyTorch up."""
    os.environ["ATTNJIT_CACHE_DIR"] = cache
    other = _noise(1, 64).half().requires_grad_()
    torch.autograd.grad(attnjit.attention(other, other, other), other, other.detach())

    def first_calls(head_size: int, causal: Causal) -> dict[str, float]:
        x = _noise(4096, head_size).requires_grad_()
        torch.empty(8 * x.nbytes, dtype=torch.uint8, device="cuda")  # fills PyTorch's pool
        outs: list[torch.Tensor] = []
        forward = _seconds(lambda: outs.append(attnjit.attention(x, x, x, causal=causal)))
        backward = _seconds(lambda: torch.autograd.grad(outs, x, x.detach()))
        name = f"d{head_size}{'-causal' if causal else ''}"
        return {name: forward, f"{name} with backward": forward + backward}

    calls = (first_calls(size, causal) for size in (64, 128, 256) for causal in (None, "top-left"))
    return {name: seconds for times in calls for name, seconds in times.items()}


def _print_medians(title: str, rounds: Sequence[dict[str, float]], unit: float) -> None:
    medians = {name: statistics.median(times[name] for times in rounds) for name in rounds[0]}
    print(f"{title}:", ", ".join(f"{name} {medians[name] / unit:.1f}" for name in medians))


def _report_first_calls(processes: int) -> None:
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        for state in "empty", "warm":
            rounds = []
            for cache in range(processes):
                with ProcessPoolExecutor(1, spawn) as pool:
                    rounds.append(pool.submit(_first_calls, f"{folder}/{cache}").result())
            _print_medians(f"first call, {state} cache, ms", rounds, 1e-3)


def _report_later_calls() -> None:
    q, k, v = (_noise(16, 64) for _ in range(3))
    by_head = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    calls: dict[str, Callable[[], object]] = {
        "attnjit": lambda: attnjit.attention(q, k, v),
        "attnjit with LSE": lambda: attnjit.attention(q, k, v, return_lse=True),
        "attnjit.scaled_dot_product_attention": lambda: attnjit.scaled_dot_product_attention(
            *by_head
        ),
        "scaled_dot_product_attention": lambda: scaled_dot_product_attention(*by_head),
    }
    rounds = [{name: _seconds(calls[name], _CALLS) for name in calls} for _ in range(_ROUNDS)]
    _print_medians("later call, us", rounds, 1e-6)


def _report_memory() -> None:
    q, k, v = (_noise(32768, 128).requires_grad_() for _ in range(3))

    def step() -> tuple[torch.Tensor, ...]:
        out = attnjit.attention(q, k, v)
        return out, *torch.autograd.grad(out, (q, k, v), q.detach())

    _, extra = with_extra_bytes(step)
    print(
        f"device memory of a step beyond its outputs: {extra / q[..., 0].numel():.1f} bytes a row"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.scoreboard.host", description=__doc__)
    parser.add_argument("--processes", type=int, default=3, help="to take first calls' medians of")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("host costs are measured with a GPU, and PyTorch finds none")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    _report_later_calls()
    _report_memory()
    _report_first_calls(options.processes)


if __name__ == "__main__":
    main()
