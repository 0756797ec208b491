"""attnjit tune, its manifests, and what other commands make of its file."""

import json
import subprocess

import pytest

from tests.support.checks import assert_refused
from tests.support.deployment import NO_GPU, report_of

BARE = NO_GPU | {"ATTNJIT_NVRTC": "/nonexistent"}
VARIANT = {
    "architecture": "sm_90a",
    "dtype": "bf16",
    "features": [],
    "head_size": 128,
    "mask": "none",
    "pass": "forward",
    "short_keys": 0,
    "value_size": 128,
}


def write(path, key, *items):
    path.write_text(json.dumps({"version": 1, key: items}))
    return path


def entry(gpu, schedule="block_n=32"):
    key = {"gpu": gpu, "variant": VARIANT, "lengths": [1025, 4096]}
    return key | {"family": "hopper", "schedule": schedule}


def dry_run(command, *arguments):
    return report_of(command("tune", "--dry-run", "--json", *arguments, **BARE))["kernels"]


def test_a_dry_run_needs_neither_gpu_nor_compiler(command, tmp_path):
    flags = "--head-size=32", "--queries=2000", "--with=bias,key_mask", "--masked-score=-1e9"
    kernels = dry_run(command, *flags, "--backward", "-o", "tuning.json")
    assert [k["kernel"].split("_")[1] for k in kernels] == ["forward", "dqbias", "dkv"]
    every = ["pair", "hopper", "portable"]
    for kernel, first in zip(kernels, [every, ["pair"] * 3, every], strict=True):
        assert [tried["family"] for tried in kernel["ranking"][:3]] == first
        assert kernel["ranking"][0] == kernel["present"]
    text = command("tune", "--dry-run", *flags, **BARE).stdout
    assert all(tried["schedule"] in text for tried in kernels[0]["ranking"])
    assert {x["family"] for x in dry_run(command, "--arch=sm_80")[0]["ranking"]} == {"portable"}
    assert not list(tmp_path.iterdir())


def test_lists_in_a_manifest_multiply_out(command, tmp_path):
    calls = [
        {"head_size": [64, 80.0], "causal": [None, "top-left"], "with": ["sinks", "bias"]},
        {"name": "déjà", "with": [[], ["key_mask"]], "window": [9, 0], "sequences": 3},
        {"dtype": "FP32", "queries": 99, "head_size": 8, "backward": True},
    ]
    text = json.dumps({"version": 1, "calls": calls}, indent=2, ensure_ascii=False)
    (tmp_path / "my calls.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    names = [kernel["kernel"] for kernel in dry_run(command, "my calls.json")]
    assert [name.removeprefix("attnjit_") for name in names] == [
        "forward_bf16_d64_staged_bias_sinks_pair",
        "forward_bf16_d80_staged_bias_sinks_pair",
        "forward_bf16_d64_causal_staged_bias_sinks_pair",
        "forward_bf16_d80_causal_staged_bias_sinks_pair",
        "forward_bf16_d128_window_ragged",
        "forward_bf16_d128_window_ragged_key_mask",
        "forward_f32_d8_keys128_few_rows",
        "dq_f32_d8",
        "dkv_f32_d8",
    ]


def test_the_shipped_tables_manifest_reaches_the_tuned_families(command, root):
    kernels = dry_run(command, root / "generator/select/schedules.manifest.json")
    families = {kernel["present"]["family"] for kernel in kernels}
    assert families == {"pair", "hopper", "portable", "decode"}
    assert any("block_lists" in kernel["kernel"] for kernel in kernels)


def test_refusals(command, tmp_path):
    assert_refused(command("tune", "absent.json"), 2, "absent.json: No such file")
    assert_refused(command("tune", "/dev/zero"), 2, "16 MiB at most")
    assert_refused(command("tune", "calls.json", "--head-size=64"), 2, "excludes")
    assert_refused(command("tune", "--arch=sm_80"), 2, "--dry-run")
    assert_refused(command("tune", **BARE), 1, "needs a GPU")
    assert_refused(command("tune", ATTNJIT_EMULATE="sm_90a"), 1, "gives no timings")
    write(tmp_path / "calls.json", "calls", {})
    assert_refused(command("tune", "-o", "calls.json"), 2, 'a list called "entries"')


def test_a_new_process_uses_the_file(command, tmp_path):
    file = tmp_path / "data/attnjit/tuning.json"
    place = {"ATTNJIT_TUNING": "", "XDG_DATA_HOME": tmp_path / "data"}
    gpu = json.loads(command("doctor", "--json").stdout)["device"]["detail"].split(" (sm_")[0]
    write(tmp_path / "new.json", "entries", entry(gpu), entry("another", "block_n=16"))
    assert command("tune", "--merge", "new.json", **place).returncode == 0

    def explain():
        run = command("explain", "--json", "--queries=2000", **place)
        return json.loads(run.stdout), run.stderr

    report, warnings = explain()
    assert (report["schedule_source"], warnings) == ("tuning", "")
    assert "block_n=32" in report["schedule"]

    broken = file.read_text()[:-9]
    file.write_text(broken)
    report, warnings = explain()
    assert report["schedule_source"] != "tuning"
    assert f"warning: ignoring the tuning file {file}: expected JSON" in warnings
    assert_refused(command("tune", "--merge", "new.json", **place), 2, str(file))
    assert file.read_text() == broken


def test_merges_at_the_same_time_lose_nothing(build, tmp_path):
    (tmp_path / "link.json").symlink_to("all.json")
    names = [f"GPU {i}" for i in range(12)]
    sources = [write(tmp_path / name, "entries", entry(name)) for name in names]
    runs = [
        subprocess.Popen(
            [build / "attnjit", "tune", "-o", ("all.json", "link.json")[i % 2], "--merge", source],
            cwd=tmp_path,
            stdout=subprocess.DEVNULL,
        )
        for i, source in enumerate(sources)
    ]
    assert [run.wait() for run in runs] == [0] * len(runs)
    merged = json.loads((tmp_path / "all.json").read_text())["entries"]
    assert {item["gpu"] for item in merged} == set(names)


@pytest.mark.gpu
def test_a_whole_run(command, tmp_path):
    flags = "--head-size=32", "--batch=64", "--queries=256", "--with=bias,key_mask", "--json"
    place = {"ATTNJIT_TUNING": tmp_path / "tuning.json"}
    kernels = json.loads(command("tune", "--backward", *flags, **place).stdout)["kernels"]
    assert not [tried for kernel in kernels for tried in kernel["ranking"] if tried["fault"]]
    best = kernels[0]["ranking"][0] if kernels[0]["kept"] else kernels[0]["present"]
    assert json.loads(command("explain", *flags, **place).stdout)["schedule"] == best["schedule"]
