"""What a run finds, and the file that holds it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

OURS = "attnjit"
BASELINE = "baseline"  # attnjit on the call that a row's `within` names, timed in the same turns
PASSES = ("fwd", "step")

_VERSION = 1


@dataclass
class Result:
    workload: str
    contender: str
    microseconds: dict[str, float] = field(default_factory=dict)  # by pass
    first_call_seconds: float | None = None
    error: float = 0  # the output's plus dQ's; not taken under dropout
    failure: str = ""  # why a pass has no time
    tolerance: float = 0.015

    @property
    def is_right(self) -> bool:
        return self.error < self.tolerance

    def beside(self, base: "Result") -> str:
        """Its times, each with its ratio to the other's."""
        if self.failure or not self.is_right:
            return f"{self.contender}: {self.failure or 'WRONG'}"
        times = (
            f"{t:.1f} ({t / base.microseconds[part]:.3f})" for part, t in self.microseconds.items()
        )
        return f"{self.contender} {' / '.join(times)}"


def right_times(results: Sequence[Result], part: str) -> dict[str, float]:
    """By contender. A wrong result counts for neither side."""
    return {
        r.contender: r.microseconds[part] for r in results if r.is_right and part in r.microseconds
    }


def against_best_peer(results: Sequence[Result], part: str) -> tuple[float, str] | None:
    """attnjit's speed over that peer's, and its name."""
    times = right_times(results, part)
    times.pop(BASELINE, None)
    ours = times.pop(OURS, None)
    if ours is None or not times:
        return None
    best = min(times, key=times.__getitem__)
    return times[best] / ours, best


@dataclass
class Run:
    machine: str
    results: list[Result] = field(default_factory=list)

    def rows(self) -> dict[str, list[Result]]:
        rows: dict[str, list[Result]] = {}
        for result in self.results:
            rows.setdefault(result.workload, []).append(result)
        return rows

    def write(self, file: Path) -> None:
        """Whole or not at all, since a run may be ended at any time."""
        draft = file.with_name(f"{file.name}.part")
        draft.write_text(json.dumps({"version": _VERSION, **asdict(self)}, indent=1) + "\n")
        draft.replace(file)

    @staticmethod
    def read(*files: Path) -> "Run":
        """A later file's row replaces an earlier one's, so that a row's times are of one run."""
        machines, rows = [], {}
        for file in files:
            stored = json.loads(file.read_text())
            if not isinstance(stored, dict) or stored.get("version") != _VERSION:
                raise ValueError(
                    f"{file}: expected a run of version {_VERSION}, as --json writes it"
                )
            machines.append(stored["machine"])
            rows.update(Run("", [Result(**result) for result in stored["results"]]).rows())
        return Run("; ".join(dict.fromkeys(machines)), [r for row in rows.values() for r in row])
