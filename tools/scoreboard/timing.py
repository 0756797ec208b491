"""Captures contenders in CUDA graphs, checks their results, and times their replays."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import torch

from tools.scoreboard.contenders import CONTENDERS, OURS, Contender
from tools.scoreboard.workload import Inputs, Workload

PASSES = ("fwd", "step")

_REPLAYS = 15
_LARGEST_ERROR = 0.015

Value = TypeVar("Value")


def with_extra_bytes(
    step: Callable[[], Sequence[torch.Tensor]],
) -> tuple[Sequence[torch.Tensor], int]:
    """A step's results, and the most device memory that it took beyond them."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    results = step()
    return results, torch.cuda.max_memory_allocated() - before - sum(x.nbytes for x in results)


@dataclass
class Result:
    workload: str
    contender: str
    microseconds: dict[str, float] = field(default_factory=dict)  # by pass
    first_call_seconds: float | None = None
    error: float = 0  # the output's plus dQ's; not taken under dropout
    failure: str = ""

    @property
    def is_right(self) -> bool:
        return self.error < _LARGEST_ERROR

    def beside(self, base: "Result") -> str:
        """Its times, each with its ratio to the other's."""
        if self.failure or not self.is_right:
            return f"{self.contender}: {self.failure or 'WRONG'}"
        times = (
            f"{t:.1f} ({t / base.microseconds[part]:.3f})" for part, t in self.microseconds.items()
        )
        return f"{self.contender} {' / '.join(times)}"


@dataclass
class _Entry:
    result: Result
    graphs: dict[str, torch.cuda.CUDAGraph] = field(default_factory=dict)
    held: list[object] = field(default_factory=list)  # graphs do not keep their tensors alive


class Race:
    """The graphs of one process."""

    def __init__(
        self, passes: Sequence[str], contenders: Mapping[str, Contender] = CONTENDERS
    ) -> None:
        torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
        self._passes = passes
        self._contenders = contenders
        self._pool = torch.cuda.graph_pool_handle()
        self._larger_than_l2 = torch.ones(64 << 20, device="cuda")
        self._entries: list[_Entry] = []

    def enter(self, workload: Workload, contender: str) -> None:
        entry = _Entry(Result(workload.name, contender))
        try:
            self._prepare(entry, Inputs(workload))
        except NotImplementedError:
            if not entry.graphs:
                return
        except Exception as failure:  # one contender's failure must not end the run
            entry.result.failure = f"{type(failure).__name__}: {failure}"[:160]
        self._entries.append(entry)

    def run(self) -> list[Result]:
        for workload in dict.fromkeys(entry.result.workload for entry in self._entries):
            for part in self._passes:
                rivals = [
                    entry
                    for entry in self._entries
                    if entry.result.workload == workload and part in entry.graphs
                ]
                # Contenders alternate, so that a drifting clock treats all alike.
                rounds = [[self._time(e.graphs[part]) for e in rivals] for _ in range(_REPLAYS)]
                for entry, times in zip(rivals, zip(*rounds, strict=True), strict=True):
                    entry.result.microseconds[part] = round(statistics.median(times), 1)
        return [entry.result for entry in self._entries]

    def enter_alone(self, workload: Workload) -> list[str]:
        """Replaces all entries with attnjit's, and returns its passes."""
        self._entries.clear()
        self._pool = torch.cuda.graph_pool_handle()
        torch.cuda.empty_cache()
        self.enter(workload, OURS)
        (entry,) = self._entries
        if entry.result.failure or not entry.result.is_right:
            raise RuntimeError(entry.result.failure or "WRONG")
        return list(entry.graphs)

    def replay(self, part: str) -> float:
        """The microseconds of one replay, of what `enter_alone` entered."""
        (entry,) = self._entries
        return self._time(entry.graphs[part])

    def microseconds_of(self, call: Callable[[], object]) -> float:
        """For work that is no contender's."""
        graph, _, _ = self._capture(call)
        return statistics.median(self._time(graph) for _ in range(_REPLAYS))

    def _prepare(self, entry: _Entry, x: Inputs) -> None:
        call = self._contenders[entry.result.contender](x)
        entry.held += [x, call]
        with torch.no_grad():
            entry.graphs["fwd"], out, entry.result.first_call_seconds = self._capture(call)
        if not x.workload.dropout:
            entry.result.error = x.error(out)
        if not (x.workload.trains and "step" in self._passes):
            return
        grad_out = torch.randn_like(out)
        entry.held.append(grad_out)
        leaves = [tensor for tensor in (x.q, x.k, x.v, x.bias) if tensor is not None]
        entry.graphs["step"], gradients, _ = self._capture(
            lambda: torch.autograd.grad(call(), leaves, grad_out)
        )
        if not x.workload.dropout:
            entry.result.error += x.error(gradients[0], grad_out)

    def _capture(self, call: Callable[[], Value]) -> tuple[torch.cuda.CUDAGraph, Value, float]:
        start = time.perf_counter()
        value = call()
        torch.cuda.synchronize()
        first_call_seconds = time.perf_counter() - start
        call()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._pool, stream=torch.cuda.current_stream()):
            call()
        return graph, value, first_call_seconds

    def _time(self, graph: torch.cuda.CUDAGraph) -> float:
        start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        self._larger_than_l2.sum()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return 1e3 * start.elapsed_time(end)
