"""A workload's line of the scoreboard."""

from collections.abc import Sequence

from tools.scoreboard.contenders import OURS
from tools.scoreboard.timing import PASSES, Result
from tools.scoreboard.workload import Workload


def _rating(workload: Workload, results: Sequence[Result], part: str) -> str:
    """attnjit's speed over the best peer's. A wrong result counts for neither side."""
    times = {
        result.contender: result.microseconds[part]
        for result in results
        if result.is_right and part in result.microseconds
    }
    ours = times.pop(OURS, None)
    if ours is None or not times:
        return ""
    ratio, target = round(min(times.values()) / ours, 2), workload.target[part]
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
