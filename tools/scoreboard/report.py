"""A run's file, and a workload's line of the scoreboard."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tools.scoreboard.contenders import OURS
from tools.scoreboard.timing import PASSES, Result
from tools.scoreboard.workload import Workload

_VERSION = 1


@dataclass
class Run:
    machine: str
    results: list[Result]

    def write(self, file: Path) -> None:
        file.write_text(json.dumps({"version": _VERSION, **asdict(self)}, indent=1) + "\n")

    @staticmethod
    def read(file: Path) -> "Run":
        stored = json.loads(file.read_text())
        if not isinstance(stored, dict) or stored.get("version") != _VERSION:
            raise ValueError(f"expected a run of version {_VERSION}, as --json writes it")
        return Run(stored["machine"], [Result(**result) for result in stored["results"]])


def against_best_peer(results: Sequence[Result], part: str) -> tuple[float, str] | None:
    """attnjit's speed over that peer's, and its name. A wrong result counts for neither side."""
    times = {
        result.contender: result.microseconds[part]
        for result in results
        if result.is_right and part in result.microseconds
    }
    ours = times.pop(OURS, None)
    if ours is None or not times:
        return None
    best = min(times, key=times.__getitem__)
    return times[best] / ours, best


def _rating(workload: Workload, results: Sequence[Result], part: str) -> str:
    found = against_best_peer(results, part)
    if found is None:
        return ""
    ratio, target = round(found[0], 2), workload.target[part]
    return f"{part} x{ratio}" + (f" SHORT of {target}" if ratio < target else "")


def describe(workload: Workload, results: Sequence[Result]) -> str:
    cells = [
        f"{result.contender} {'/'.join(map(str, result.microseconds.values()))}"
        + ("" if result.is_right else " WRONG")
        for result in results
        if result.microseconds
    ]
    cells += [_rating(workload, results, part) for part in PASSES]
    cells += [result.failure for result in results if result.contender == OURS]
    return f"{workload.name:17} " + " | ".join(filter(None, cells))
