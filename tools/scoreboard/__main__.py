"""Times attnjit beside its peers on the rows of workloads.json.

Each call is captured in a CUDA graph, alone (fwd) and with its gradients (step). A figure is the
median of 15 replays, each after an L2 flush, with the contenders alternating.
"""

import argparse
import re
from pathlib import Path

import torch

from tools.scoreboard.contenders import CONTENDERS
from tools.scoreboard.report import Run, describe
from tools.scoreboard.timing import PASSES
from tools.scoreboard.workers import measure
from tools.scoreboard.workload import load_workloads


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
    parser.add_argument(
        "--other-shapes",
        dest="file",
        action="store_const",
        const="other_shapes.json",
        default="workloads.json",
        help="time twenty shapes that the table of schedules was not tuned on",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also record the run there")
    parser.add_argument("--workers", type=int, default=8)
    options = parser.parse_args()
    workloads = [
        w for w in load_workloads(options.file) if re.search(options.only, f"{w.name} {w.group}")
    ]
    if not workloads:
        parser.error(f"no workload matches {options.only!r}")
    if not torch.cuda.is_available():
        parser.exit(1, "the scoreboard needs a GPU, and PyTorch finds none\n")

    contenders = [name for name in CONTENDERS if re.search(options.contenders, name)]
    results = measure(workloads, contenders, options.passes, options.workers)
    cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    machine = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {cudnn}"
    if options.json:
        Run(machine, results).write(options.json)
    print(machine)
    print(f"microseconds, {'/'.join(options.passes)}")
    for workload in workloads:
        print(describe(workload, [r for r in results if r.workload == workload.name]))


if __name__ == "__main__":
    main()
