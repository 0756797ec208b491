"""Times builds of attnjit against each other, on the rows of workloads.json.

Each build has a process of its own, and their replays alternate. Ratios are to the first build.
"""

import argparse
import multiprocessing
import random
import re
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from tools.scoreboard.results import PASSES
from tools.scoreboard.workload import Workload, load_workloads

if TYPE_CHECKING:
    from tools.scoreboard.timing import Race


@cache
def _race() -> "Race":
    # This imports attnjit, which only a build's process can find.
    from tools.scoreboard.timing import Race

    return Race(PASSES)


def _use(folder: Path) -> None:
    sys.path.insert(0, str(folder))


def _enter(workload: Workload) -> list[str]:
    return _race().enter_alone(workload)


def _replay(part: str) -> float:
    return _race().replay(part)


def _describe(workload: Workload, builds: list[ProcessPoolExecutor], replays: int) -> str:
    entered = [build.submit(_enter, workload) for build in builds]
    if failures := [str(error) for each in entered if (error := each.exception())]:
        return failures[0]
    columns = []
    for part in entered[0].result():
        times: dict[ProcessPoolExecutor, list[float]] = {build: [] for build in builds}
        for _ in range(replays):
            # A hot GPU's clock goes by what ran just before.
            for build in random.sample(builds, len(builds)):
                times[build].append(build.submit(_replay, part).result())
        first, *others = map(statistics.median, times.values())
        columns.append(f"{part} {first:7.1f} " + " ".join(f"{x / first:.3f}" for x in others))
    return "   ".join(columns)


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.scoreboard.builds", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="such as build/python")
    parser.add_argument("--only", default="", metavar="REGEX", help="workloads, by name or group")
    parser.add_argument("--replays", type=int, default=41)
    parser.add_argument(
        "--common-part", type=float, default=0, metavar="SIZE", help="add one to each head's keys"
    )
    options = parser.parse_args()
    for folder in options.folders:
        if not (folder / "attnjit").is_dir():
            parser.error(f"{folder} has no attnjit package")
    if not torch.cuda.is_available():
        parser.exit(1, "builds are timed on a GPU, and PyTorch finds none\n")

    print(f"{torch.cuda.get_device_name()}; microseconds, and ratios to them")
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        builds = [
            stack.enter_context(ProcessPoolExecutor(1, context, _use, (folder,)))
            for folder in options.folders
        ]
        for w in load_workloads():
            if re.search(options.only, f"{w.name} {w.group}"):
                own = replace(w, common_part=options.common_part)
                print(f"{w.name:17} {_describe(own, builds, options.replays)}", flush=True)


if __name__ == "__main__":
    main()
