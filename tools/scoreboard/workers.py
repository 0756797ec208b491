"""A process that holds a race, so that a peer which crashes or hangs takes nothing else with it."""

import contextlib
import multiprocessing
import os
import signal
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

from tools.scoreboard.timing import reason_of

# The processes fill the cores already, and FlashAttention-4 shares its kernels only if asked.
_DEFAULTS = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED": "1"}


@dataclass
class Loss:
    """The end of a worker."""

    reason: str
    stage: tuple[str, str] | None  # the contender and pass that it had announced last


def _serve(make_race: Callable[..., Any], pipe: Connection) -> None:
    os.setpgid(0, 0)  # so that its compilers end with it
    os.environ.update(_DEFAULTS | dict(os.environ))
    warnings.simplefilter("ignore")
    try:
        race = make_race(announce=lambda *stage: pipe.send(("stage", stage)))
        while True:
            method, arguments = pipe.recv()
            pipe.send(("answer", getattr(race, method)(*arguments)))
    except Exception as failure:
        with contextlib.suppress(OSError):
            pipe.send(("lost", reason_of(failure)))
    os._exit(1)  # destructors may hang in a lost context


class Worker:
    def __init__(self, make_race: Callable[..., Any], start_method: str) -> None:
        context: Any = multiprocessing.get_context(start_method)
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(make_race, theirs))
        self._process.start()
        theirs.close()
        self._stage: tuple[str, str] | None = None
        self._limit = self._since = 0.0

    def ask(self, limit: float, method: str, *arguments: object) -> None:
        """Starts a method of its race, which has `limit` seconds for each stage."""
        self._stage, self._limit, self._since = None, limit, time.monotonic()
        with contextlib.suppress(OSError):  # poll() finds that it has ended
            self.pipe.send((method, arguments))

    def poll(self) -> tuple[Any] | Loss | None:
        """The answer, once there is one."""
        try:
            while self.pipe.poll():
                kind, content = self.pipe.recv()
                if kind == "answer":
                    return (content,)
                if kind == "lost":
                    return self._lose(content)
                self._stage, self._since = content, time.monotonic()
        except (EOFError, OSError):
            self._process.join(1)
            return self._lose(f"its process ended with status {self._process.exitcode}")
        if time.monotonic() - self._since > self._limit:
            return self._lose(f"took more than {self._limit:g} s")
        return None

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()

    def _lose(self, reason: str) -> Loss:
        self.stop()
        self._process.join(10)  # its kernel must be off the GPU before anything is timed
        return Loss(reason, self._stage)


def next_answer(workers: Iterable[Worker]) -> tuple[Worker, Any]:
    """Waits for one of them to answer, or to be lost."""
    workers = list(workers)
    while True:
        for worker in workers:
            if outcome := worker.poll():
                return worker, outcome if isinstance(outcome, Loss) else outcome[0]
        wait([worker.pipe for worker in workers], 0.2)
