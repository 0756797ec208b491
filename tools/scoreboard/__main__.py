"""Times attnjit beside its peers on the rows of workloads.json.

Each call is captured in a CUDA graph, alone (fwd) and with its gradients (step). A figure is the
median of 15 replays, each after an L2 flush, with the contenders alternating. Workers compile
side by side and then take turns on the GPU.
"""

import argparse
import dataclasses
import json
import multiprocessing
import re
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from threading import Barrier, Lock

import torch

from tools.scoreboard.contenders import CONTENDERS
from tools.scoreboard.report import describe
from tools.scoreboard.timing import PASSES, Race, Result
from tools.scoreboard.workload import Workload, load_workloads

_COMPILE_TIMEOUT_SECONDS = 400


def _work(
    workloads: Sequence[Workload], options: argparse.Namespace, compiled: Barrier, gpu: "Lock"
) -> list[Result]:
    warnings.simplefilter("ignore")
    race = Race(options.passes)
    for workload in workloads:
        for contender in CONTENDERS:
            if re.search(options.contenders, contender):
                race.enter(workload, contender)
    compiled.wait()
    with gpu:
        return race.run()


def _measure(workloads: Sequence[Workload], options: argparse.Namespace) -> list[Result]:
    count = min(options.workers, len(workloads))
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        compiled, gpu = manager.Barrier(count, timeout=_COMPILE_TIMEOUT_SECONDS), manager.Lock()
        shares = [
            pool.submit(_work, workloads[i::count], options, compiled, gpu) for i in range(count)
        ]
        return [result for share in shares for result in share.result()]


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.scoreboard", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="workloads, by name or group")
    parser.add_argument(
        "--with",
        dest="contenders",
        default="^(?!flex-tuned)",
        metavar="REGEX",
        help=f"of {', '.join(CONTENDERS)}; the last runs only if named, and needs --workers 1",
    )
    parser.add_argument(
        "--forward-only", dest="passes", action="store_const", const=PASSES[:1], default=PASSES
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every result there")
    parser.add_argument("--workers", type=int, default=8)
    options = parser.parse_args()
    workloads = [w for w in load_workloads() if re.search(options.only, f"{w.name} {w.group}")]
    if not workloads:
        parser.error(f"no workload matches {options.only!r}")
    if not torch.cuda.is_available():
        parser.exit(1, "the scoreboard needs a GPU, and PyTorch finds none\n")

    results = _measure(workloads, options)
    if options.json:
        options.json.write_text(json.dumps([dataclasses.asdict(r) for r in results], indent=1))
    cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {cudnn}")
    print(f"microseconds, {'/'.join(options.passes)}")
    for workload in workloads:
        print(describe(workload, [r for r in results if r.workload == workload.name]))


if __name__ == "__main__":
    main()
