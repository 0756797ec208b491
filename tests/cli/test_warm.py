"""attnjit warm, and serving from what it leaves."""

import json
import os

import torch

from tests.support.checks import assert_refused, noise
from tests.support.deployment import (
    CHECKED_RUN,
    DECODING,
    NO_GPU,
    advice_of,
    report_of,
    write_inputs,
    write_manifest,
)


def test_warming_needs_no_gpu_and_skips_what_is_there(command, tmp_path):
    write_manifest(tmp_path, DECODING)
    warm = "warm", "calls.json", "--arch=sm_80,sm_90a", "-o", "cache", "--json"
    first = command(*warm, **NO_GPU, ATTNJIT_COMPILE="off")
    kernels = report_of(first)["kernels"]
    assert f"[{kernels}/{kernels}] sm_90a" in first.stderr
    entries = report_of(command("cache", "list", "cache", "--json"))["entries"]
    assert len(entries) == kernels
    forwards = sorted((e for e in entries if e["call"]), key=lambda e: e["architecture"])
    assert [(e["architecture"], e["format"], e["call"]) for e in forwards] == [
        (name, "cubin", {"dtype": "bf16", "head_size": 16})
        for name in ("sm_80", "sm_90a")
        for _tile in ("few rows", "many rows")
    ]

    assert report_of(command(*warm, **NO_GPU, ATTNJIT_NVRTC="/nonexistent"))["missing"] == 0
    (tmp_path / "cache" / entries[-1]["file"]).write_bytes(b"")
    os.utime(tmp_path / "cache" / entries[0]["file"], (0, 0))
    assert report_of(command(*warm, **NO_GPU))["missing"] == 1
    pruned = report_of(command("cache", "prune", "cache", "--max-age=1d", "--json"))
    assert pruned["deleted"]["files"] == 0

    # An older cache stands for the manifest of its calls, at every length.
    write_manifest(tmp_path, {"head_size": 16})
    counts = [
        report_of(command("warm", source, "--dry-run", "--json", "-o", "new", **NO_GPU))["kernels"]
        for source in ("cache", "calls.json")
    ]
    assert counts[0] == counts[1] > kernels / 2


def test_flags_stand_for_a_manifest_of_one_call(command, tmp_path):
    def kernels(*call):
        run = command("warm", "--arch=sm_90a", "--dry-run", "--json", "-o", "none", *call)
        return report_of(run)["kernels"]

    manifest = write_manifest(tmp_path, {"head_size": 64, "causal": "top-left"})
    flags = "--head-size=64", "--causal=top-left"
    assert kernels(*flags, "--queries=1") == kernels(manifest)
    assert kernels(*flags, "--backward") == kernels(manifest, "--backward") > kernels(manifest)
    assert_refused(command("warm", manifest, *flags), 2, "both a manifest and --head-size")
    assert_refused(command("warm", "--arch=sm_90a", "--backward"), 2, "found neither")
    assert_refused(command("warm", *flags, "--schedule=tiles=3"), 2, "error: schedule", "'tiles'")


def test_following_a_miss_advice_makes_a_moved_cache_serve(command, tmp_path):
    lengths = torch.tensor([7], dtype=torch.int32)
    write_inputs(tmp_path, kv_lengths=lengths, sinks=torch.ones(1), grad_out=noise(1, 1, 1, 16))
    serving = {
        "ATTNJIT_CACHE_DIR": tmp_path / "own",
        "ATTNJIT_CACHE_READ_ONLY": "absent::moved",
        "ATTNJIT_COMPILE": "off",
    }
    miss = command(*CHECKED_RUN, "--softcap=3", **serving)
    assert_refused(miss, 1, "compiling is off", "absent (No such file", "attnjit warm MANIFEST")
    advised = advice_of(miss)
    write_manifest(tmp_path, advised | {"max_queries": 1})
    assert command("warm", "calls.json", "--backward", "-o", "shipped").returncode == 0
    (tmp_path / "shipped").rename(tmp_path / "moved")
    assert report_of(command(*CHECKED_RUN, "--softcap=3", **serving))["from_cache"]
    assert not (tmp_path / "own").exists()
    assert_refused(command(*CHECKED_RUN, **serving | {"ATTNJIT_COMPILE": "?"}), 2, "on or off")


def test_every_gpus_tuned_schedule_is_warmed(command, tmp_path):
    variant = {"architecture": "sm_80", "pass": "forward", "dtype": "bf16", "mask": "none"}
    variant |= {
        "head_size": 16,
        "value_size": 16,
        "short_keys": 0,
        "features": ["decode", "few_rows"],
    }
    common = {"variant": variant, "lengths": [0, 128], "family": "portable"}
    entries = [common | {"gpu": f"GPU {n}", "schedule": f"block_n={n}"} for n in (16, 48)]
    (tmp_path / "tuning.json").write_text(json.dumps({"version": 1, "entries": entries}))
    warm = "warm", write_manifest(tmp_path, DECODING), "--arch=sm_80", "--dry-run", "--json"
    untuned = report_of(command(*warm))["kernels"]
    assert report_of(command(*warm, ATTNJIT_TUNING="tuning.json"))["kernels"] == untuned + 2
    flags = "--arch=sm_80", "--head-size=16", "--queries=1"
    miss = command("explain", *flags, ATTNJIT_TUNING="tuning.json", ATTNJIT_COMPILE="off")
    assert_refused(miss, 1, "from the tuning file")


def test_a_recording_gains_each_kind_of_call_once(command, tmp_path):
    file = tmp_path / "used" / "calls.json"
    for keys, flags in [(9, []), (20, []), (9, ["--window=3,2"])]:
        write_inputs(tmp_path, keys=keys)
        report_of(command(*CHECKED_RUN, *flags, ATTNJIT_RECORD=file))
    assert command(*CHECKED_RUN, "--schedule=blocks=3", ATTNJIT_RECORD=file).returncode == 2
    plain = {"dtype": "bf16", "head_size": 16, "batch": 1, "heads": 1, "queries": 1, "keys": 9}
    assert json.loads(file.read_text())["calls"] == [plain, plain | {"window": [3, 2]}]

    file.write_text('// mine\n{"version": 1, "calls": [\n{"dtype": "f32"} // rare\n]}')
    report_of(command(*CHECKED_RUN, ATTNJIT_RECORD=file))
    *kept, added, _ = file.read_text().splitlines()
    assert kept == ["// mine", '{"version": 1, "calls": [', "// rare", '{"dtype":"f32"},']
    assert json.loads(added) == plain

    file.write_text("notes")
    run = command(*CHECKED_RUN, ATTNJIT_RECORD=file)
    assert (run.returncode, file.read_text()) == (0, "notes")
    assert "warning: a call is not recorded" in run.stderr


def test_a_recording_keeps_the_diagonal_and_the_outputs_type(command, tmp_path):
    write_inputs(tmp_path, grad_out=noise(1, 1, 1, 16).float())
    flags = "--window=3,2", "--diagonal=-5", "--out-dtype=float32"
    variables = {"ATTNJIT_RECORD": "calls.json", "ATTNJIT_CACHE_DIR": tmp_path / "used"}
    report_of(command(*CHECKED_RUN, *flags, **variables))
    last = json.loads((tmp_path / "calls.json").read_text())["calls"][-1]
    assert last.items() >= {"window": [3, 2], "diagonal": -5, "out_dtype": "f32"}.items()
    entries = report_of(command("cache", "list", "used", "--json"))["entries"]
    calls = [entry["call"] for entry in entries if entry["call"]]
    assert {"dtype": "bf16", "head_size": 16, "out_dtype": "f32", "backward": True} in calls
    assert_refused(command(*CHECKED_RUN, "--out-dtype=f16"), 2, "expected the type f32")


def test_warming_fails_where_it_cannot_store(command, tmp_path):
    run = command("warm", write_manifest(tmp_path, DECODING), ATTNJIT_CACHE_DIR="calls.json/cache")
    assert run.returncode == 1
    assert "cannot create calls.json" in run.stderr
    assert_refused(command("warm", tmp_path), 2, "a directory with no kernels")
