"""Captures contenders in CUDA graphs, checks their results, and times their replays."""

import copy
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from tools.scoreboard.contenders import CONTENDERS
from tools.scoreboard.inputs import Contender, Inputs
from tools.scoreboard.results import BASELINE, OURS, Result
from tools.scoreboard.workload import Workload

REPLAYS = 15
_EIGHT_BIT_TOLERANCE = 0.06  # the weights are rounded to e4m3 too, which alone costs about 0.03
_SPREAD_TOLERANCE = 0.03  # with few keys that count, dQ is a small difference of rounded terms

Value = TypeVar("Value")


class SpoiltError(Exception):
    """A contender has left this process unable to use the GPU."""


def with_extra_bytes(step: Callable[[], Sequence[Tensor]]) -> tuple[Sequence[Tensor], int]:
    """A step's results, and the most device memory that it took beyond them."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    results = step()
    return results, torch.cuda.max_memory_allocated() - before - sum(x.nbytes for x in results)


def reason_of(failure: BaseException) -> str:
    """On one line. A compiler's message is at the end of a long one."""
    text = " ".join(str(failure).split())
    text = text if len(text) < 600 else f"{text[:200]} ... {text[-400:]}"
    return text if type(failure) is NotImplementedError else f"{type(failure).__name__}: {text}"


@dataclass
class _Entry:
    result: Result
    graphs: dict[str, torch.cuda.CUDAGraph] = field(default_factory=dict)
    held: list[object] = field(default_factory=list)  # graphs do not keep their tensors alive


class Race:
    """The graphs of one process. It announces a contender and a pass before any work for them."""

    def __init__(
        self,
        passes: Sequence[str],
        contenders: Mapping[str, Contender] = CONTENDERS,
        announce: Callable[[str, str], None] = lambda _contender, _part: None,
    ) -> None:
        torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
        self._passes = passes
        self._contenders = {BASELINE: CONTENDERS[OURS], **contenders}
        self._announce = announce
        self._pool = torch.cuda.graph_pool_handle()
        self._larger_than_l2 = torch.ones(64 << 20, device="cuda")
        self._entries: list[_Entry] = []
        self._pool_keeper: torch.cuda.CUDAGraph | None = None

    def enter(self, workload: Workload, contender: str) -> None:
        self._enter(Inputs(workload), contender, self._passes)

    def enter_row(self, workload: Workload, passes: Mapping[str, Sequence[str]]) -> float:
        """Enters each contender for its passes. Returns the share of memory that is still free."""
        x = Inputs(workload)
        for contender, own in passes.items():
            if contender == BASELINE and workload.within:
                self._enter(Inputs(replace(workload.within[0], name=workload.name)), contender, own)
            else:
                self._enter(copy.copy(x), contender, own)
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info()
        return free / total

    def build(self, workload: Workload, contender: str) -> str:
        """Has a contender fill its cache on disk. Returns why it could not, if so."""
        try:
            self._contenders[contender](Inputs(workload))
        except Exception as failure:
            return reason_of(failure)
        return ""

    def run(self) -> list[Result]:
        names = dict.fromkeys(entry.result.workload for entry in self._entries)
        return [result for name in names for result in self.run_row(name)]

    def run_row(self, workload: str) -> list[Result]:
        row = [entry for entry in self._entries if entry.result.workload == workload]
        for part in self._passes:
            rivals = [entry for entry in row if part in entry.graphs]
            # Contenders alternate, so that a drifting clock treats all alike.
            rounds = [[self._time_entry(e, part) for e in rivals] for _ in range(REPLAYS)]
            for entry, times in zip(rivals, zip(*rounds, strict=True), strict=True):
                entry.result.microseconds[part] = round(statistics.median(times), 1)
        return [entry.result for entry in row]

    def clear(self) -> None:
        self._entries.clear()
        self._pool, self._pool_keeper = torch.cuda.graph_pool_handle(), None
        torch.cuda.empty_cache()

    def enter_alone(self, workload: Workload) -> list[str]:
        """Replaces all entries with attnjit's, and returns its passes."""
        self.clear()
        self.enter(workload, OURS)
        (entry,) = self._entries
        if entry.result.failure or not entry.result.is_right:
            raise RuntimeError(entry.result.failure or "WRONG")
        return list(entry.graphs)

    def replay(self, part: str) -> float:
        """The microseconds of one replay, of what `enter_alone` entered."""
        (entry,) = self._entries
        return self._time(entry.graphs[part])

    def timer_of(self, call: Callable[[], Value]) -> tuple[Callable[[], float], Value]:
        """For work that is no contender's: what times a replay, and the results that it writes."""
        graph, value, _ = self._capture(call)
        return partial(self._time, graph), value

    def microseconds_of(self, call: Callable[[], object]) -> float:
        timer, _ = self.timer_of(call)
        return statistics.median(timer() for _ in range(REPLAYS))

    def _enter(self, x: Inputs, contender: str, passes: Sequence[str]) -> None:
        entry = _Entry(Result(x.workload.name, contender))
        if x.workload.eight_bits or x.workload.quantised:
            entry.result.tolerance = _EIGHT_BIT_TOLERANCE
        elif x.workload.spread > 1:
            entry.result.tolerance = _SPREAD_TOLERANCE
        torch.backends.cuda.matmul.allow_tf32 = x.workload.tf32
        try:
            self._prepare(entry, x, passes)
        except (SpoiltError, torch.OutOfMemoryError):
            raise
        except Exception as failure:  # one contender's failure must not end the run
            entry.result.failure = reason_of(failure)
            torch.cuda.synchronize()  # raises again if the context is lost
        self._entries.append(entry)

    def _prepare(self, entry: _Entry, x: Inputs, passes: Sequence[str]) -> None:
        result = entry.result
        self._announce(result.contender, "fwd")
        call = self._contenders[result.contender](x)
        with torch.no_grad():
            graph, out, result.first_call_seconds = self._capture(call)
            result.error = self._error(graph, x, out)
        entry.graphs["fwd"] = graph
        entry.held += [x, call]
        if not (x.workload.trains and "step" in passes):
            return
        self._announce(result.contender, "step")
        grad_out = torch.randn_like(out)
        del out
        leaves = [tensor for tensor in (x.q, x.k, x.v, x.bias) if tensor is not None]
        graph, gradients, _ = self._capture(lambda: torch.autograd.grad(call(), leaves, grad_out))
        error = result.error + self._error(graph, x, gradients[0], grad_out)
        if result.is_right and not error < result.tolerance:
            raise ArithmeticError(f"the step is WRONG, by {error:.3f}")  # the forward still counts
        entry.graphs["step"], result.error = graph, error
        entry.held.append(grad_out)

    def _error(
        self, graph: torch.cuda.CUDAGraph, x: Inputs, found: Tensor, grad_out: Tensor | None = None
    ) -> float:
        """Of a replay, so that work which escaped the capture cannot pass for speed."""
        found.detach().zero_()
        graph.replay()
        torch.cuda.synchronize()
        return 0 if x.workload.dropout else x.error(found, grad_out)

    def _capture(self, call: Callable[[], Value]) -> tuple[torch.cuda.CUDAGraph, Value, float]:
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        first_call_seconds = time.perf_counter() - start
        call()
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, pool=self._pool, stream=torch.cuda.current_stream()):
                value = call()
        except Exception as failure:  # PyTorch's allocator and generator stay in the capture
            raise SpoiltError(
                f"in a capture, {reason_of(failure.__context__ or failure)}"
            ) from failure
        self._pool_keeper = graph  # a pool cannot be used again once its last graph is gone
        return graph, value, first_call_seconds

    def _time_entry(self, entry: _Entry, part: str) -> float:
        self._announce(entry.result.contender, part)
        return self._time(entry.graphs[part])

    def _time(self, graph: torch.cuda.CUDAGraph) -> float:
        start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        self._larger_than_l2.sum()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return 1e3 * start.elapsed_time(end)
