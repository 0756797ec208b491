"""8-bit products in files, flags and manifests, and on other GPUs."""

import json

import pytest
import torch
from safetensors.torch import save_file

from tests.support.checks import assert_refused, inputs
from tests.support.deployment import CHECKED_RUN, report_of, write_manifest


def write_call(folder, in_e4m3):
    tensors = dict(zip("qkv", inputs(queries=70, keys=300, heads=1), strict=True))
    if in_e4m3:
        tensors = {name: (8 * x).to(torch.float8_e4m3fn) for name, x in tensors.items()}
        tensors |= {f"{name}_scale": torch.tensor([1 / 8]) for name in "qkv"}
    save_file(tensors, folder / "in.safetensors")


def error_of(command, **variables):
    return report_of(command(*CHECKED_RUN, "--eight-bit", **variables))["relative_error"]


@pytest.mark.parametrize("in_e4m3", [False, True])
def test_a_recorded_call_is_warmed_and_served(command, tmp_path, in_e4m3):
    write_call(tmp_path, in_e4m3)
    error = error_of(command, ATTNJIT_RECORD="calls.json")
    assert 0.01 < error < 0.045
    (call,) = json.loads((tmp_path / "calls.json").read_text())["calls"]
    assert (call["eight_bit"], call.get("q_dtype")) == (True, "e4m3" if in_e4m3 else None)

    write_manifest(tmp_path, call | {"min_queries": 70, "min_keys": 300})
    report_of(command("warm", "calls.json", "-o", "kernels", "--json"))
    assert error_of(command, ATTNJIT_CACHE_DIR="kernels", ATTNJIT_COMPILE="off") == error


@pytest.mark.parametrize(("architecture", "in_e4m3"), [("sm_89", False), ("sm_120", True)])
def test_gpus_without_wgmma_have_them(command, tmp_path, architecture, in_e4m3):
    write_call(tmp_path, in_e4m3)
    assert 0.01 < error_of(command, ATTNJIT_EMULATE=architecture) < 0.045


def test_an_older_gpu_keeps_16_bits_and_refuses_e4m3(command):
    explain = "explain", "--arch=sm_80", "--head-size=64", "--json"
    reason = "needs sm_89 or later for 8-bit products, found sm_80"
    kernel = report_of(command(*explain, "--eight-bit"))
    assert kernel["kernel"] == "attnjit_forward_bf16_d64"
    assert kernel["warnings"] == [f"eight_bit has no effect, since it {reason}"]
    assert reason in command(*explain, "--q-dtype=fp8").stderr
    assert_refused(command(*explain, "--q-dtype=i8"), 2, "q_dtype: expected e4m3, found i8")
