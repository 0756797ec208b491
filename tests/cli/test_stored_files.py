"""The command opens, whole, the files that release 0.1.0 wrote in format 1.

They must never be written again. A new format gets a folder of its own beside theirs.
"""

import json
import shutil

import pytest

from tests.support.deployment import CHECKED_RUN, NO_GPU, report_of, write_inputs


@pytest.fixture(autouse=True)
def stored(root, tmp_path):
    """The test's folder gets a copy."""
    folder = root / "tests/stored/version_1"
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    return folder


def items_of(file, name):
    return json.loads(file.read_text())[name]


def test_a_cache_entry_is_described_kept_and_pruned(command, stored, tmp_path):
    (entry,) = (stored / "cache").iterdir()
    (listed,) = report_of(command("cache", "list", "cache", "--json"))["entries"]
    expected = {"file": entry.name, "architecture": "sm_90a", "pass": "advance_dropout"}
    expected |= {"family": "helper", "format": "cubin", "nvrtc": "13.0.88", "damaged": False}
    assert listed.items() >= expected.items()

    compiles = "generate", "--pass=sum", "--emit=ptx", "--json"
    report_of(command(*compiles, ATTNJIT_CACHE_DIR=tmp_path / "cache"))
    report_of(command("cache", "prune", "cache", "--damaged", "--json"))
    assert report_of(command("cache", "verify", "cache", "--json")) == {"entries": 2, "damaged": []}
    assert (tmp_path / "cache" / entry.name).read_bytes() == entry.read_bytes()

    report_of(command("cache", "prune", "cache", "--max-size=1", "--json"))
    assert not list((tmp_path / "cache").iterdir())


def test_a_manifest_keeps_its_meaning(command):
    warm = "warm", "manifest.json", "--arch=sm_80,sm_90a", "-o", "new", "--dry-run", "--json"
    assert report_of(command(*warm, **NO_GPU))["missing"] > 0
    tuning = report_of(command("tune", "manifest.json", "--dry-run", "--json", **NO_GPU))
    # A release may choose other kernels for the lengths, which adds other words to their names.
    features = [
        "forward bf16 d16 window softcap alibi sinks dropout",
        "dqkv bf16 d16 window softcap alibi dropout",
        "forward f16 d32 bias key mask masked score",
        "forward bf16 d16 decode paged i8",
        "forward f32 d8v16 tf32 mask score function",
    ]
    names = [set(kernel["kernel"].split("_")) for kernel in tuning["kernels"]]
    assert [x for x in features if not any(name >= set(x.split()) for name in names)] == []


def test_a_recording_adds_to_a_manifest(command, stored, tmp_path):
    write_inputs(tmp_path)
    report_of(command(*CHECKED_RUN, ATTNJIT_RECORD="manifest.json"))
    *kept, _ = items_of(tmp_path / "manifest.json", "calls")
    assert kept == items_of(stored / "manifest.json", "calls")


@pytest.mark.parametrize(
    ("index", "flags"),
    [
        (0, "--pass=dkv --causal=top-left --with=kv_lengths"),
        (1, "--pass=dq --dtype=f16 --head-size=40"),
        (2, "--dtype=f32 --head-size=64"),
    ],
)
def test_a_tuned_schedule_is_still_chosen(command, stored, index, flags):
    entry = items_of(stored / "tuning.json", "entries")[index]
    explain = "explain", "--arch=sm_90a", "--json", *flags.split()
    run = command(*explain, **NO_GPU, ATTNJIT_TUNING="tuning.json")
    report = report_of(run)
    assert (report["schedule_source"], report["family"], run.stderr) == (
        "tuning",
        entry["family"],
        "",
    )
    assert set(report["schedule"].split(",")) >= set(entry["schedule"].split(","))


def test_the_tuner_keeps_a_tuning_files_entries(command, stored, tmp_path):
    assert command("tune", "--merge", "tuning.json", "-o", "merged.json").returncode == 0
    merged = items_of(tmp_path / "merged.json", "entries")
    assert merged == items_of(stored / "tuning.json", "entries")
