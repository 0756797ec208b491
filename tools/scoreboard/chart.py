"""Draws a recorded run: every workload's speed over its best peer's, losses included."""

import argparse
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tools.scoreboard.contenders import TITLES
from tools.scoreboard.report import known_rows
from tools.scoreboard.results import PASSES, Result, Run, against_best_peer

_HEADINGS = {"fwd": "Forward", "step": "Forward and backward"}
_WIN, _LOSS = "#2b6cb0", "#c53030"


def _draw_bars(axes: Axes, rows: list[list[Result]], part: str) -> None:
    """Bars start at a tie. The axis is logarithmic, so half and twice the speed are as long."""
    axes.set_title(_HEADINGS[part])
    axes.axvline(1, color="black", linewidth=0.8)
    speeds = [1.0]
    for place, results in enumerate(rows):
        if found := against_best_peer(results, part):
            speed, peer = found
            label, colour = f"{speed:.2f}x {TITLES[peer]}", _WIN if speed >= 1 else _LOSS
            axes.barh(place, speed - 1, left=1, color=colour)
        elif any(part in result.microseconds for result in results):
            speed, label, colour = 1, "no right result on one side", _LOSS
        else:
            continue
        speeds.append(speed)
        axes.text(max(speed, 1) * 1.02, place, label, color=colour, va="center", fontsize=8)
    axes.set_xscale("log")
    axes.minorticks_off()
    ticks = [1 / 64, 1 / 16, 0.25, 0.5, 1, 2, 4, 8]
    axes.set_xticks(ticks, [f"{tick:.2g}x" for tick in ticks])
    span = max(2, max(speeds) / min(speeds))
    axes.set_xlim(0.9 * min(speeds), max(speeds) * span**0.6)  # with room for the labels
    axes.spines[["top", "right"]].set_visible(False)


def draw(run: Run, file: Path) -> None:
    known = known_rows(run)
    names, rows = [w.name for w, _ in known], [results for _, results in known]
    figure = Figure(figsize=(9, 1.2 + 0.21 * len(names)), layout="constrained")
    figure.suptitle(f"attnjit's speed over the best peer's\n{run.machine}", fontsize=11)
    panels = figure.subplots(1, len(PASSES), sharey=True)
    for axes, part in zip(panels, PASSES, strict=True):
        _draw_bars(axes, rows, part)
    panels[0].set_yticks(range(len(names)), names, fontsize=8)
    panels[0].set_ylim(len(names) - 0.5, -0.5)
    # The same run then gives the same file, whose text stays text.
    with matplotlib.rc_context({"svg.hashsalt": "attnjit", "svg.fonttype": "none"}):
        figure.savefig(file, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.scoreboard.chart", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="as the scoreboard's --json writes them")
    parser.add_argument("chart", type=Path, help="an .svg or .png file")
    options = parser.parse_args()
    try:
        run = Run.read(*options.runs)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if not known_rows(run):
        parser.error("found none of the scoreboard's rows")
    draw(run, options.chart)


if __name__ == "__main__":
    main()
