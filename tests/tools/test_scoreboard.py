import dataclasses
import sys

import pytest

from tools.scoreboard.contenders import CONTENDERS
from tools.scoreboard.report import Run, describe
from tools.scoreboard.timing import Result
from tools.scoreboard.workload import Inputs, load_workloads

WORKLOADS = {workload.name: workload for workload in load_workloads()}


@pytest.mark.parametrize(
    ("name", "kv_heads"), [("gqa-8k-causal", 2), ("triangle-256", 4), ("prefix-lm", 4)]
)
def test_attnjit_computes_the_workload(device, name, kv_heads):
    small = dataclasses.replace(
        WORKLOADS[name], batch=2, heads=4, kv_heads=kv_heads, q_len=150, kv_len=150
    )
    x = Inputs(small, device)
    out = CONTENDERS["attnjit"](x)()
    assert x.error(out) < 0.005
    assert x.error(out.flip(1)) > 0.5


def test_a_rating_is_against_the_best_peer_that_is_right():
    times = {"attnjit": 100, "cudnn": 104, "flash2": 200}
    results = [Result("d64-4k", name, {"fwd": time}) for name, time in times.items()]
    results.append(Result("d64-4k", "flex", {"fwd": 1}, error=0.5))
    assert describe(WORKLOADS["d64-4k"], results).endswith("flex 1 WRONG | fwd x1.04 SHORT of 1.05")


def test_the_chart_shows_wins_losses_and_wrong_results(tmp_path):
    chart = pytest.importorskip("tools.scoreboard.chart")
    results = [
        Result("first", "attnjit", {"fwd": 100, "step": 400}),
        Result("first", "cudnn", {"fwd": 150, "step": 300}),
        Result("second", "attnjit", {"fwd": 1}, error=0.5),
        Result("second", "flex", {"fwd": 9}),
    ]
    Run("some GPU", results).write(tmp_path / "run.json")
    chart.draw(Run.read(tmp_path / "run.json"), tmp_path / "chart.svg")
    drawn = (tmp_path / "chart.svg").read_text()
    for text in "some GPU", "second", "1.50x cuDNN", "0.75x cuDNN", "no right result":
        assert drawn.count(text) == 1


def test_the_other_shapes_are_not_the_scoreboards():
    def shapes(workloads):
        return {(w.q_len, w.kv_len, w.head_dim, w.mask, w.softcap) for w in workloads}

    others = shapes(load_workloads("other_shapes.json"))
    assert len(others - shapes(WORKLOADS.values())) == 20


@pytest.mark.gpu
def test_a_whole_run(execute, root, build):
    flags = "--only=d128-1k", "--with=attnjit|cudnn", "--forward-only"
    run = execute(
        sys.executable, "-m", "tools.scoreboard", *flags, PYTHONPATH=f"{root}:{build}/python"
    )
    assert " | fwd x" in run.stdout, run.stderr
