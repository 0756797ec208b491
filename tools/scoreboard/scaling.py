"""Measures time and memory at ten times a workload's length, and at ten times its batch.

python -m tools.scoreboard.scaling
"""

from dataclasses import replace

import torch
from torch import Tensor

from tools.scoreboard.contenders import CONTENDERS
from tools.scoreboard.inputs import Inputs
from tools.scoreboard.results import OURS, PASSES
from tools.scoreboard.timing import Race, with_extra_bytes
from tools.scoreboard.workload import Workload, load_workloads

_NAMES = "d128-4k-causal", "window-1k", "triangle-256", "decode-32x4k"
_FACTOR = 10


def _extra_bytes(workload: Workload) -> int:
    x = Inputs(workload)
    call = CONTENDERS[OURS](x)

    def step() -> tuple[Tensor, ...]:
        out = call()
        leaves = [y for y in (x.q, x.k, x.v, x.bias) if y is not None]
        return out, *(torch.autograd.grad(out, leaves, out.detach()) if workload.trains else ())

    return with_extra_bytes(step)[1]


def _measure(usual: Workload) -> None:
    queries = usual.q_len * (_FACTOR if usual.trains else 1)
    forms = [
        usual,
        replace(usual, name="  its length x10", q_len=queries, kv_len=usual.kv_len * _FACTOR),
        replace(usual, name="  its batch x10", batch=usual.batch * _FACTOR),
    ]
    race = Race(PASSES)
    for form in forms:
        race.enter(form, OURS)
    results = race.run()
    for form, result in zip(forms, results, strict=True):
        print(f"{form.name:17} {result.beside(results[0])}; {_extra_bytes(form) / 2**20:.1f} MiB")


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("these timings need a GPU, and PyTorch finds none")
    print(torch.cuda.get_device_name())
    print(
        "microseconds, forward / step, with the ratio to the usual size; memory beyond the results"
    )
    for workload in load_workloads():
        if workload.name in _NAMES:
            _measure(workload)


if __name__ == "__main__":
    main()
