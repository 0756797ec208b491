"""Times attnjit alone, and while another stream's kernel holds some multiprocessors.

A collective under FSDP or DDP does that. Each call also runs with an `sm_margin` of as many.
"""

import argparse
import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tools.scoreboard.contenders import ours
from tools.scoreboard.inputs import Call, Inputs
from tools.scoreboard.results import OURS, PASSES, Result
from tools.scoreboard.timing import REPLAYS, Race
from tools.scoreboard.workload import Workload, load_workloads

_HELD = 16
_TARGETS = {("d128-4k-causal", "step"): 1.2}  # the most time, as a multiple of that alone
_LIMIT_SECONDS = 2
_LONGEST_PAUSE = 1000  # in microseconds, of one __nanosleep

# The flags are in the host's memory. Each block has its own, after the one that releases them all.
_HOLDING, _RELEASED = 1, 2
_SOURCE = f"""
__device__ unsigned long long nanoseconds() {{
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}}

extern "C" __global__ void hold(volatile int* flags, int pause) {{
  const unsigned long long start = nanoseconds();
  flags[1 + blockIdx.x] = {_HOLDING};
  __threadfence_system();
  while (nanoseconds() - start < {_LIMIT_SECONDS * 10**9}ull) {{
    if (flags[0]) {{
      flags[1 + blockIdx.x] = {_RELEASED};
      return;
    }}
    __nanosleep(1000 * pause);
  }}
}}
"""


class _Holder:
    """Each of its blocks takes all of a multiprocessor's shared memory.

    From sm_80 on every block needs some, so no other fits beside it.
    """

    def __init__(self, pause: int) -> None:
        self._pause = pause
        properties: Any = torch.cuda.get_device_properties()
        self._bytes = properties.shared_memory_per_block_optin
        self._kernel = torch.cuda._compile_kernel(_SOURCE, "hold")
        self._kernel.set_shared_memory_config(self._bytes)
        self._flags = torch.zeros(1 + _HELD, dtype=torch.int32).pin_memory()
        self._stream = torch.cuda.Stream(priority=-1)  # type: ignore[no-untyped-call]

    @contextmanager
    def holding(self) -> Iterator[None]:
        """From before the body starts until after it ends, or else this raises."""
        torch.cuda.synchronize()
        self._flags.zero_()
        arguments = [self._flags, self._pause]
        self._kernel((_HELD, 1, 1), (1, 1, 1), arguments, self._bytes, self._stream)
        try:
            deadline = time.monotonic() + _LIMIT_SECONDS
            while not self._all_are(_HOLDING):
                if time.monotonic() > deadline:
                    raise RuntimeError("the holding kernel did not start")
            yield
        finally:
            self._flags[0] = 1
            self._stream.synchronize()
        if not self._all_are(_RELEASED):
            raise RuntimeError(f"the call waited {_LIMIT_SECONDS} s for the holding kernel to end")

    def _all_are(self, state: int) -> bool:
        return self._flags[1:].tolist() == [state] * _HELD


@dataclass
class _Finding:
    alone: float
    held: float
    keeps_bits: bool  # when held
    results: Sequence[Tensor]


def _have_same_bits(these: Sequence[Tensor], those: Sequence[Tensor]) -> bool:
    pairs = zip(these, those, strict=True)
    return all(torch.equal(*(x.contiguous().view(torch.uint8) for x in pair)) for pair in pairs)


def _pass_of(x: Inputs, call: Call, grad_out: Tensor | None) -> Callable[[], list[Tensor]]:
    """The output, and with `grad_out` every gradient."""
    leaves = [y for y in (x.q, x.k, x.v, x.bias) if y is not None]

    def run() -> list[Tensor]:
        with torch.set_grad_enabled(grad_out is not None):
            out = call()
        gradients = () if grad_out is None else torch.autograd.grad(out, leaves, grad_out)
        return [out.detach(), *gradients]

    return run


def _compare(race: Race, holder: _Holder, work: Callable[[], list[Tensor]]) -> _Finding:
    timer, results = race.timer_of(work)
    timer()  # Loading a kernel or a graph could wait for the holder.
    expected = [x.clone() for x in results]
    alone, held, keeps_bits = [], [], True
    for _ in range(REPLAYS):
        alone.append(timer())
        for x in results:
            x.fill_(torch.nan)
        with holder.holding():
            held.append(timer())
        keeps_bits &= _have_same_bits(results, expected)
    return _Finding(statistics.median(alone), statistics.median(held), keeps_bits, expected)


def _is_right(x: Inputs, results: Sequence[Tensor], grad_out: Tensor | None) -> bool:
    error = x.error(results[0]) + (0 if grad_out is None else x.error(results[1], grad_out))
    return Result(x.workload.name, OURS, error=error).is_right


def _measure(race: Race, holder: _Holder, w: Workload) -> Iterator[str]:
    x = Inputs(w)
    for part in w.target:
        grad_out = None
        if part == "step":
            shape = w.batch, w.q_len, w.heads, w.v_dim
            grad_out = torch.randn(shape, dtype=x.q.dtype, device=x.device).transpose(1, 2)
        plain = None
        margins: list[dict[str, Any]] = [{}, {"sm_margin": _HELD}]
        for margin in margins:
            found = _compare(race, holder, _pass_of(x, ours.with_options(x, **margin), grad_out))
            plain = plain or found
            ratio, target = found.held / plain.alone, _TARGETS.get((w.name, part))
            cells = [
                f"alone {found.alone:7.1f}, held {found.held:7.1f}, x{ratio:.3f}",
                f"{'OVER' if ratio > target else 'within'} {target}" if target else "",
                "same bits" if found.keeps_bits else "OTHER BITS",
                "" if _have_same_bits(found.results, plain.results) else "the margin changes bits",
                "" if _is_right(x, found.results, grad_out) else "WRONG",
            ]
            label = f"sm_margin={_HELD}" if margin else "no margin"
            yield f"{w.name:16} {part:4} {label:12} " + "; ".join(filter(None, cells))


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.scoreboard.shared_gpu", description=__doc__)
    parser.add_argument(
        "--only",
        default="^(d128-4k-causal|documents|triangle-384|vit-197)$",
        metavar="REGEX",
        help="workloads, of those in workloads.json that have no dropout or mask function",
    )
    parser.add_argument(
        "--pause",
        type=int,
        default=_LONGEST_PAUSE,
        metavar="MICROSECONDS",
        help="between a holding block's reads of the host's memory, which slow other kernels",
    )
    options = parser.parse_args()
    if not 0 <= options.pause <= _LONGEST_PAUSE:
        parser.error(f"expected a pause from 0 to {_LONGEST_PAUSE}, found {options.pause}")
    offered = [w for w in load_workloads() if not (w.needs_functions or w.dropout)]
    workloads = [w for w in offered if re.search(options.only, w.name)]
    if not workloads:
        parser.error(f"no workload matches {options.only!r}")
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() < (8, 0):
        raise SystemExit("these timings need a GPU from sm_80 on, and PyTorch finds none")
    count = torch.cuda.get_device_properties().multi_processor_count
    print(f"{torch.cuda.get_device_name()}, with {_HELD} of {count} multiprocessors held")
    print("microseconds; a ratio is the time when held, over the time alone with no margin")
    race = Race(PASSES)
    holder = _Holder(options.pause)
    for workload in workloads:
        for line in _measure(race, holder, workload):
            print(line, flush=True)
        race.clear()


if __name__ == "__main__":
    main()
