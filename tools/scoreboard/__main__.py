"""Times attnjit beside its peers, on tidy calls and on those that applications make.

Each call is captured in a CUDA graph, alone (fwd) and with its gradients (step). A figure is the
median of 15 replays, each after an L2 flush, with the contenders alternating.
"""

import argparse
import math
import re
import time
from pathlib import Path

import torch

from tools.scoreboard.applications import APPLICATIONS
from tools.scoreboard.contenders import CONTENDERS, SDPA_BACKENDS
from tools.scoreboard.report import describe, summary
from tools.scoreboard.results import OURS, PASSES, Run
from tools.scoreboard.schedule import Settings, measure
from tools.scoreboard.sweep import draw_calls
from tools.scoreboard.workload import Workload, load_workloads


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m tools.scoreboard", description=__doc__)
    add, add_rows = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add_rows(
        "--other-shapes",
        action="store_true",
        help="time twenty shapes that the table of schedules was not tuned on",
    )
    add_rows(
        "--sweep", action="store_true", help="time 200 calls of real models against SDPA's backends"
    )
    add("--seed", type=int, default=0, help="of the sweep")
    add("--only", default="", metavar="REGEX", help="workloads, by name or group")
    add(
        "--with",
        dest="contenders",
        default="^(?!flex-tuned)",
        metavar="REGEX",
        help=f"of {', '.join(CONTENDERS)}; flex-tuned runs only if named, and needs --workers 1",
    )
    add("--every-peer", action="store_true", help="leave none out to save time or memory")
    add("--forward-only", dest="passes", action="store_const", const=PASSES[:1], default=PASSES)
    add("--json", type=Path, metavar="FILE", help="also record the run there, row by row")
    add("--workers", type=int, default=8)
    add(
        "--limit",
        type=float,
        default=100,
        metavar="SECONDS",
        help="for one contender's pass on one row",
    )
    add("--seconds", type=float, default=math.inf, help="begin no row after so many")
    return parser


def _workloads(options: argparse.Namespace) -> list[Workload]:
    if options.sweep:
        return draw_calls(options.seed)
    if options.other_shapes:
        return load_workloads("other_shapes.json")
    return load_workloads() + APPLICATIONS


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    workloads = {
        w.name: w for w in _workloads(options) if re.search(options.only, f"{w.name} {w.group}")
    }
    offered = (OURS, *SDPA_BACKENDS) if options.sweep else CONTENDERS
    contenders = [name for name in offered if re.search(options.contenders, name)]
    if not workloads:
        parser.error(f"no workload matches {options.only!r}")
    if not contenders:
        parser.error(f"no contender matches {options.contenders!r}")
    if options.workers < 1:
        parser.error("expected at least one worker")
    if not torch.cuda.is_available():
        parser.exit(1, "the scoreboard needs a GPU, and PyTorch finds none\n")

    cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    run = Run(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {cudnn}")
    print(run.machine, f"microseconds, {'/'.join(options.passes)}", sep="\n", flush=True)
    settings = Settings(
        contenders,
        options.passes,
        options.workers,
        options.limit,
        options.seconds,
        options.every_peer,
    )
    start, places = time.monotonic(), {name: place for place, name in enumerate(workloads)}
    for results in measure(list(workloads.values()), settings):
        run.results = sorted(run.results + results, key=lambda result: places[result.workload])
        if options.json:
            run.write(options.json)
        print(describe(workloads[results[0].workload], results), flush=True)
    print("", *summary(run), sep="\n")
    rows = run.rows()
    if missed := [name.split()[0] for name in workloads if name not in rows]:
        print(f"not reached: --only '^({'|'.join(missed)}) '")
    print(f"{len(rows)} rows in {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
