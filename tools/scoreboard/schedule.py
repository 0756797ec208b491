"""Deals rows to workers. They compile side by side, and then take turns on an idle GPU."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tools.scoreboard.contenders import slow_build, why_left_out
from tools.scoreboard.results import BASELINE, OURS, Result
from tools.scoreboard.timing import Race
from tools.scoreboard.workers import Loss, Worker, next_answer
from tools.scoreboard.workload import Workload

_LEAST_FREE_MEMORY = 0.4  # left for the rows that are under way when dealing stops
_ROWS_PER_WORKER = 5  # in a round; only then are results recorded
_BUILD_LIMITS = 3  # a slow build may take so many time limits


@dataclass
class Settings:
    contenders: Sequence[str]
    passes: Sequence[str]
    workers: int
    limit: float  # seconds for one pass of one contender on one row
    seconds: float = float("inf")  # after which no row is begun
    every_peer: bool = False
    race: Callable[..., Any] = Race
    start_method: str = "spawn"


@dataclass(eq=False)
class _Row:
    workload: Workload
    passes: dict[str, Sequence[str]]  # by contender
    failures: dict[str, str] = field(default_factory=dict)
    retried: bool = False

    def drop(self, contender: str, reason: str, part: str = "fwd") -> None:
        """From that pass on."""
        self.failures[contender] = reason
        if part == "fwd":
            del self.passes[contender]
        else:
            self.passes[contender] = ["fwd"]

    def blame(self, loss: Loss) -> None:
        """An unknown cause earns a second try. So does lack of memory, which others may hold."""
        if not self.retried and (not loss.stage or "out of memory" in loss.reason):
            self.retried = True
        elif loss.stage:
            self.drop(loss.stage[0], loss.reason, loss.stage[1])
        else:
            for contender in list(self.passes):
                self.drop(contender, loss.reason)

    def builds(self) -> dict[Hashable, str]:
        return {build: name for name in self.passes if (build := slow_build(self.workload, name))}

    def completed(self, results: Sequence[Result]) -> list[Result]:
        found = {result.contender: result for result in results}
        for name, reason in self.failures.items():
            found.setdefault(name, Result(self.workload.name, name)).failure = reason
        return list(found.values())


class _Schedule:
    def __init__(self, workloads: Sequence[Workload], settings: Settings) -> None:
        self._settings = settings
        self._deadline = time.monotonic() + settings.seconds
        self._waiting = [self._row(workload) for workload in workloads]
        self._unbuilt = {
            build: (row.workload, name)
            for row in self._waiting
            for build, name in row.builds().items()
        }
        self._held: dict[Worker, list[_Row]] = {}  # every worker, with the rows that it has ready
        self._busy: dict[Worker, Any] = {}  # with a row, or the name of a build

    def results(self) -> Iterator[list[Result]]:
        try:
            while self._waiting and time.monotonic() < self._deadline:
                self._prepare_round()
                yield from self._time_round()
        finally:
            for worker in self._held:
                worker.stop()

    def _row(self, workload: Workload) -> _Row:
        names = list(self._settings.contenders)
        if workload.within and OURS in names:
            names.insert(names.index(OURS) + 1, BASELINE)
        row = _Row(workload, dict.fromkeys(names, self._settings.passes))
        for name in names:
            if not self._settings.every_peer and (reason := why_left_out(workload, name)):
                row.drop(name, f"left out: {reason}")
        return row

    def _prepare_round(self) -> None:
        room = _ROWS_PER_WORKER * self._settings.workers
        while True:
            while room > 0 and time.monotonic() < self._deadline and self._deal():
                room -= 1
            if not self._busy:
                return
            worker, answer = next_answer(self._busy)
            task = self._busy.pop(worker)
            if isinstance(answer, Loss):
                self._forget(worker)
            if not isinstance(task, _Row):
                self._finish_build(task, answer.reason if isinstance(answer, Loss) else answer)
            elif isinstance(answer, Loss):
                task.blame(answer)
                self._waiting.insert(0, task)
                room = 0 if "out of memory" in answer.reason else room
            else:
                self._held[worker].append(task)
                room = 0 if answer < _LEAST_FREE_MEMORY else room

    def _deal(self) -> bool:
        """Builds come first, since they take longest. Rows that need one wait for it."""
        build = next((b for b in self._unbuilt if b not in self._busy.values()), None)
        row = next((r for r in self._waiting if not r.builds().keys() & self._unbuilt), None)
        if not (build or row) or len(self._busy) == self._settings.workers:
            return False
        worker, limit = self._idle_worker(), self._settings.limit
        if build:
            worker.ask(_BUILD_LIMITS * limit, "build", *self._unbuilt[build])
        elif row:
            self._waiting.remove(row)
            worker.ask(limit, "enter_row", row.workload, row.passes)
        self._busy[worker] = build or row
        return True

    def _idle_worker(self) -> Worker:
        worker = next((worker for worker in self._held if worker not in self._busy), None)
        if not worker:
            settings = self._settings
            worker = Worker(partial(settings.race, settings.passes), settings.start_method)
            self._held[worker] = []
        return worker

    def _finish_build(self, build: Hashable, failure: str) -> None:
        """A build that failed would fail again for each row, and as slowly."""
        del self._unbuilt[build]
        for row in self._waiting:
            if failure and (contender := row.builds().get(build)):
                row.drop(contender, failure)

    def _forget(self, worker: Worker) -> None:
        self._waiting[:0] = self._held.pop(worker)

    def _time_round(self) -> Iterator[list[Result]]:
        for worker, rows in list(self._held.items()):
            while rows:
                answer = self._call(worker, "run_row", rows[0].workload.name)
                if isinstance(answer, Loss):
                    rows[0].blame(answer)
                    break
                yield rows.pop(0).completed(answer)
            else:
                self._call(worker, "clear")

    def _call(self, worker: Worker, method: str, *arguments: object) -> Any:
        worker.ask(self._settings.limit, method, *arguments)
        _, answer = next_answer([worker])
        if isinstance(answer, Loss):
            self._forget(worker)
        return answer


def measure(workloads: Sequence[Workload], settings: Settings) -> Iterator[list[Result]]:
    """Each row's results, as soon as it has been timed."""
    return _Schedule(workloads, settings).results()
