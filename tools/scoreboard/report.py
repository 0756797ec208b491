"""Prints recorded runs. Several files are read as one, in which later rows replace earlier ones."""

import argparse
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.scoreboard import sweep
from tools.scoreboard.applications import APPLICATIONS
from tools.scoreboard.contenders import PYTORCH_PEERS, TITLES
from tools.scoreboard.results import (
    BASELINE,
    OURS,
    PASSES,
    Result,
    Run,
    against_best_peer,
    right_times,
)
from tools.scoreboard.workload import Workload, load_workloads

Rows = Mapping[str, Sequence[Result]]


@dataclass
class _Rating:
    peer: str
    microseconds: float
    speed: float
    target: float

    @property
    def is_short(self) -> bool:
        return self.speed < self.target


def known_rows(run: Run) -> list[tuple[Workload, list[Result]]]:
    """In the scoreboard's order, and without the sweep's."""
    rows = run.rows()
    workloads = load_workloads() + APPLICATIONS + load_workloads("other_shapes.json")
    return [(w, rows[w.name]) for w in workloads if w.name in rows]


def _ratings(w: Workload, results: Sequence[Result], part: str) -> list[_Rating]:
    """Against the best peer, or against the best inside PyTorch and the best outside it."""
    if part not in w.target:
        return []
    fields = [(results, w.target[part])]
    if w.against_pytorch:
        fields = [
            ([r for r in results if r.contender in (OURS, *PYTORCH_PEERS)], w.target[part]),
            ([r for r in results if r.contender not in PYTORCH_PEERS], 1),
        ]
    times = right_times(results, part)
    return [
        _Rating(found[1], times[found[1]], found[0], target)
        for rivals, target in fields
        if (found := against_best_peer(rivals, part))
    ]


def describe(workload: Workload, results: Sequence[Result]) -> str:
    cells = [
        f"{result.contender} {'/'.join(map(str, result.microseconds.values()))}"
        + ("" if result.is_right else " WRONG")
        for result in results
        if result.microseconds
    ]
    cells += [
        f"{part} x{r.speed:.2f} {r.peer}" + (f" SHORT of {r.target}" if r.is_short else "")
        for part in PASSES
        for r in _ratings(workload, results, part)
    ]
    cells += [result.failure for result in results if result.contender == OURS]
    return f"{workload.name:22} " + " | ".join(filter(None, cells))


def _time(microseconds: float) -> str:
    return f"{microseconds:.{1 if microseconds < 99.95 else 0}f}"


def _speed(r: _Rating) -> str:
    digits = 3 if r.speed < 0.1 or (r.is_short and round(r.speed, 2) >= r.target) else 2
    speed = f"{r.speed:.{digits}f}"
    return f"**{speed}** ({r.target:g})" if r.is_short else f"{speed} ({r.target:g})"


def markdown(run: Run) -> Iterator[str]:
    rating = "Best peer | Speed (target)"
    yield f"| Workload | Forward, µs | {rating} | Step, µs | {rating} |"
    yield "|---" * 7 + "|"
    for w, results in known_rows(run):
        cells = [w.name]
        for part in PASSES:
            ours, ratings = right_times(results, part).get(OURS), _ratings(w, results, part)
            cells += [
                _time(ours) if ours else "no result" * (part in w.target),
                "<br>".join(f"{TITLES[r.peer]} {_time(r.microseconds)}" for r in ratings),
                "<br>".join(map(_speed, ratings)),
            ]
        yield f"| {' | '.join(cells)} |"


def _against_baselines(run: Run) -> Iterator[str]:
    for w, results in known_rows(run):
        if not w.within:
            continue
        other, most = w.within
        for part in PASSES:
            ours, base = (right_times(results, part).get(name) for name in (OURS, BASELINE))
            if ours and base:
                verdict = f"OVER {most}" if ours / base > most else f"within {most}"
                ratio = f"{ours / base:.3f} times its time on {other.name}"
                yield f"{w.name}'s {part} takes {ratio}, {verdict}"


def _absences(rows: Rows) -> Iterator[str]:
    """Each contender's reasons for having no time, with the rows."""
    names: dict[tuple[str, str], list[str]] = {}
    for name, results in rows.items():
        for r in results:
            if reason := r.failure if r.is_right else "WRONG":
                where = "the step: " if r.microseconds and r.is_right else ""
                names.setdefault((r.contender, where + reason), []).append(name.split()[0])
    for (contender, reason), found in sorted(names.items()):
        more = f" and {len(found) - 4} more" if len(found) > 4 else ""
        yield f"{contender} on {', '.join(found[:4])}{more}: {reason[:200]}"


def _sweep(rows: Rows) -> Iterator[str]:
    for part in PASSES:
        found = {name: against_best_peer(results, part) for name, results in rows.items()}
        speeds = sorted((*best, name) for name, best in found.items() if best)
        if speeds:
            slow = [each for each in speeds if each[0] < sweep.LEAST_SPEED]
            median = statistics.median(speed for speed, _, _ in speeds)
            yield (
                f"sweep {part}: {len(speeds)} calls, median x{median:.2f} (target "
                f"{sweep.MEDIAN_SPEED}), worst x{speeds[0][0]:.2f}, "
                f"{len(slow)} below {sweep.LEAST_SPEED}"
            )
            yield from (f"  x{speed:.3f} {peer}: {name}" for speed, peer, name in slow)
        for name, results in rows.items():
            if not found[name] and (times := right_times(results, part)):
                yield f"  {part} has {'no peer' if OURS in times else 'NO RESULT'}: {name}"


def summary(run: Run) -> Iterator[str]:
    """What follows the rows."""
    rows = run.rows()
    yield from _absences(rows)
    yield from _against_baselines(run)
    yield from _sweep({name: row for name, row in rows.items() if name.startswith(sweep.GROUP)})


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.scoreboard.report", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="as the scoreboard's --json writes them")
    parser.add_argument("--markdown", action="store_true", help="print the rows as a table")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write them there, as one")
    options = parser.parse_args()
    try:
        run = Run.read(*options.runs)
        if options.json:
            run.write(options.json)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    lines = markdown(run) if options.markdown else (describe(*row) for row in known_rows(run))
    print(run.machine, "", *lines, "", *summary(run), sep="\n")


if __name__ == "__main__":
    main()
