import dataclasses
import os
import sys
import time

import pytest
import torch

from tools.scoreboard import report, sweep
from tools.scoreboard.applications import APPLICATIONS
from tools.scoreboard.contenders import CONTENDERS
from tools.scoreboard.inputs import Inputs
from tools.scoreboard.results import BASELINE, PASSES, Result, Run
from tools.scoreboard.schedule import Settings, measure
from tools.scoreboard.timing import reason_of
from tools.scoreboard.workload import load_workloads

WORKLOADS = {workload.name: workload for workload in load_workloads() + APPLICATIONS}
WORKLOADS |= {w.within[0].name: w.within[0] for w in APPLICATIONS if w.within}


def small(name, **changes):
    sizes = {"batch": 2, "heads": 2, "kv_heads": 2, "q_len": 40, "kv_len": 40}
    return dataclasses.replace(WORKLOADS[name], **sizes | {"head_dim": 32, "v_dim": 32} | changes)


def results_of(workload, **times):
    return [Result(workload, name, {"fwd": time}) for name, time in times.items()]


@pytest.mark.parametrize(
    "workload",
    [
        small("gqa-8k-causal", kv_heads=1, layout="fused"),
        small("prefix-lm", prefix=9),
        small("mask-additive-causal"),
        small("a band with lengths", batch=3),
        small("triangle-padded", batch=4, residues=30),
        small("packed-sentences", batch=1, lengths=[9, 31]),
        small("serve-chunk-fp8-cache", batch=1, q_len=6, lengths=[5, 1], kv_lengths=[17, 23]),
        small("mla-2-queries", kv_heads=1, q_len=2, head_dim=48, page_size=8),
    ],
    ids=lambda workload: workload.name,
)
def test_attnjit_computes_the_workload(device, workload):
    x = Inputs(workload, device)
    with torch.no_grad():
        out = CONTENDERS["attnjit"](x)()
    assert x.error(out) < 0.005
    assert x.error(out.flip(1)) > 0.5


def test_a_mask_matrix_and_its_baseline_are_the_same_mask():
    matrix, band = (
        Inputs(small(name, batch=4), "cpu") for name in ("mask-bool-causal", "a band with lengths")
    )
    assert band.kept_keys.tolist() == [20, 27, 34, 40]
    assert band.error(CONTENDERS["math"](matrix)()) < 0.005


def test_the_sweep_is_repeatable_and_varied():
    calls = sweep.draw_calls()
    assert calls == sweep.draw_calls() != sweep.draw_calls(1)
    assert len({w.name for w in calls}) == 200
    assert {w.layout for w in calls} == {"bshd", "bhsd", "fused"}
    assert {w.attn_mask for w in calls} == {None, "boolean", "additive"}
    assert all(w.attn_mask or w.shortest == 1 for w in calls)
    assert {w.dtype for w in calls} == {"float16", "bfloat16"}


def test_the_sweeps_calls_are_valid_and_agree_with_the_check():
    calls = sweep.draw_calls()
    assert all(w.heads % w.kv_heads == 0 for w in calls)
    assert all(w.q_len == w.kv_len for w in calls if w.is_causal or w.layout == "fused")
    for w in {(w.mask, w.attn_mask, w.attn_mask_of_keys): w for w in calls}.values():
        sizes = {"heads": 2, "kv_heads": min(w.kv_heads, 2), "batch": min(w.batch, 3)}
        lengths = {"q_len": min(w.q_len, 8), "kv_len": 8 if w.kv_len == w.q_len else 12}
        x = Inputs(dataclasses.replace(w, **sizes, **lengths), "cpu")
        assert x.error(CONTENDERS["math"](x)()) < 0.005, w.name


@pytest.mark.parametrize(
    ("contender", "module", "name"),
    [
        ("fa3", "fa3_fwd_interface", "d128-4k"),
        ("fa4", "flash_attn.cute", "d128-4k"),
        ("flashinfer", "flashinfer", "d128-4k"),
        ("cueq", "cuequivariance_ops_torch.triangle_attention", "swin-49"),
    ],
)
def test_a_missing_peer_is_reported(monkeypatch, contender, module, name):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError) as raised:
        CONTENDERS[contender](Inputs(small(name, head_dim=64), "cpu"))
    run = Run("", [Result(name, contender, failure=reason_of(raised.value))])
    (line,) = report.summary(run)
    assert line.startswith(f"{contender} on {name}: ModuleNotFoundError")


class TroubledRace:
    """Needs no GPU. On one row a peer's step crashes, and on another a peer hangs."""

    def __init__(self, passes, announce):
        self.announce, self.rows = announce, {}

    def build(self, workload, contender):
        return "no nvcc"

    def enter_row(self, workload, passes):
        if workload.name == "d128-4k" and "step" in passes["fa4"]:
            self.announce("fa4", "step")
            os._exit(3)
        self.rows[workload.name] = passes
        return 1

    def run_row(self, name):
        if name == "d128-16k" and "fa4" in self.rows[name]:
            self.announce("fa4", "fwd")
            time.sleep(60)
        return [Result(name, c, dict.fromkeys(own, 1)) for c, own in self.rows[name].items()]

    def clear(self):
        self.rows.clear()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_run_outlives_peers_that_crash_hang_or_do_not_build():
    workloads = [WORKLOADS[name] for name in ("d64-4k", "d128-4k", "d128-16k", "spread-3")]
    settings = Settings(["attnjit", "fa4", "flashinfer"], PASSES, workers=2, limit=1.5)
    rows = measure(workloads, dataclasses.replace(settings, race=TroubledRace, start_method="fork"))
    found = {
        (r.workload, r.contender): (len(r.microseconds), r.failure) for row in rows for r in row
    }
    assert [found[w.name, "attnjit"] for w in workloads] == [(2, "")] * 4
    assert [name for name, contender in found if contender == BASELINE] == ["spread-3"]
    assert found["d128-4k", "fa4"] == (1, "its process ended with status 3")
    assert found["d128-16k", "fa4"] == (0, "took more than 1.5 s")
    assert found["d128-4k", "flashinfer"] == (0, "no nvcc")
    assert found["d64-4k", "flashinfer"][1].startswith("left out")


def test_a_rating_is_against_the_best_peer_that_is_right():
    results = results_of("d64-4k", attnjit=100, cudnn=200, fa3=104)
    results.append(Result("d64-4k", "flex", {"fwd": 1}, error=0.5))
    line = report.describe(WORKLOADS["d64-4k"], results)
    assert line.endswith("flex 1 WRONG | fwd x1.04 fa3 SHORT of 1.05")


def test_a_target_against_pytorch_stands_beside_a_tie_with_the_rest():
    run = Run("", results_of("window-1k", attnjit=100, flex=160, fa4=90))
    *_, line = report.markdown(run)
    assert "| 100 | Flex 160<br>FlashAttention-4 90.0 | 1.60 (1.5)<br>**0.90** (1) |" in line


def test_a_baseline_is_reported_and_is_no_peer():
    results = results_of("spread-8-f16", attnjit=104, baseline=100, fa4=130)
    assert report.describe(WORKLOADS["spread-8-f16"], results).endswith("fwd x1.25 fa4")
    assert list(report.summary(Run("", results))) == [
        "spread-8-f16's fwd takes 1.040 times its time on normal noise, OVER 1.03"
    ]


def test_the_sweeps_summary_names_the_slow_calls():
    peers = {"sweep-0": 5, "sweep-1": 15, "sweep-2": 20}
    results = [r for name, t in peers.items() for r in results_of(name, attnjit=10, cudnn=t)]
    assert list(report.summary(Run("", results))) == [
        "sweep fwd: 3 calls, median x1.50 (target 1.3), worst x0.50, 1 below 0.95",
        "  x0.500 cudnn: sweep-0",
    ]


def test_the_chart_of_two_runs_shows_wins_losses_and_wrong_results(tmp_path):
    chart = pytest.importorskip("tools.scoreboard.chart")
    wrong = Result("swin-49", "attnjit", {"fwd": 1}, error=0.5)
    first = [wrong, *results_of("swin-49", flex=9), *results_of("d64-4k", attnjit=9, fa4=1)]
    second = [
        Result("d64-4k", "attnjit", {"fwd": 100, "step": 400}),
        Result("d64-4k", "cudnn", {"fwd": 170, "step": 300}),
        Result("d64-4k", "fa3", {"fwd": 150}),
    ]
    files = tmp_path / "first.json", tmp_path / "second.json"
    for file, results in zip(files, (first, second), strict=True):
        Run("some GPU", results).write(file)
    chart.draw(Run.read(*files), tmp_path / "chart.svg")
    drawn = (tmp_path / "chart.svg").read_text()
    for text in "some GPU", "swin-49", "1.50x FlashAttention-3", "0.75x cuDNN", "no right result":
        assert drawn.count(text) == 1


def test_the_other_shapes_are_not_the_scoreboards():
    def shapes(workloads):
        return {(w.q_len, w.kv_len, w.head_dim, w.mask, w.softcap) for w in workloads}

    others = shapes(load_workloads("other_shapes.json"))
    assert len(others - shapes(load_workloads())) == 20


@pytest.mark.gpu
def test_a_whole_run(execute, root, build):
    flags = "--only=d128-1k", "--with=attnjit|cudnn", "--forward-only"
    run = execute(
        sys.executable, "-m", "tools.scoreboard", *flags, PYTHONPATH=f"{root}:{build}/python"
    )
    assert " | fwd x" in run.stdout, run.stderr


@pytest.mark.gpu
def test_a_shared_gpu_changes_no_bit(execute, root, build):
    command = sys.executable, "-m", "tools.scoreboard.shared_gpu", "--only=d128-1k"
    run = execute(*command, PYTHONPATH=f"{root}:{build}/python")
    assert run.stdout.count("same bits") == 4, run.stdout + run.stderr
    assert "WRONG" not in run.stdout
