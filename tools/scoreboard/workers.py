"""Worker processes, which compile side by side and then take turns on the GPU."""

import itertools
import multiprocessing
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from threading import Barrier

from tools.scoreboard.timing import Race, Result
from tools.scoreboard.workload import Workload

_COMPILE_TIMEOUT_SECONDS = 400


def _work(
    contenders: Sequence[str],
    passes: Sequence[str],
    compiled: Barrier,
    gpu: AbstractContextManager[bool],
    workloads: Sequence[Workload],
) -> list[Result]:
    warnings.simplefilter("ignore")
    race = Race(passes)
    for workload, contender in itertools.product(workloads, contenders):
        race.enter(workload, contender)
    compiled.wait()
    with gpu:
        return race.run()


def measure(
    workloads: Sequence[Workload], contenders: Sequence[str], passes: Sequence[str], workers: int
) -> list[Result]:
    count = min(workers, len(workloads))
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        compiled = manager.Barrier(count, timeout=_COMPILE_TIMEOUT_SECONDS)
        work = partial(_work, contenders, passes, compiled, manager.Lock())
        shares = pool.map(work, [workloads[i::count] for i in range(count)])
        results = [result for share in shares for result in share]
    return [result for w in workloads for result in results if result.workload == w.name]
