"""append_kv in files and manifests."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.appending import append_slowly, assert_same, quantised
from tests.support.checks import assert_refused, inputs, noise
from tests.support.deployment import advice_of, report_of, write_manifest

APPEND = "append", "in.safetensors", "-o", "out.safetensors", "--json"


def test_a_recorded_append_is_warmed_and_served(command, tmp_path):
    q, k, v = inputs(2, 3, 3, 4, 2, 32)
    call = {"q": q, "k": k, "v": v, "kv_lengths": torch.tensor([3, 7]).int()}
    call |= {"rotary_cos": noise(8, 8, seed=4), "rotary_sin": noise(8, 8, seed=5)}
    for name in "kv":
        call[f"{name}_cache"] = torch.ones(2, 8, 2, 32).to(torch.float8_e4m3fn)
        call[f"{name}_scale"] = torch.ones(2, 8, 2)
    save_file(call, tmp_path / "in.safetensors")
    served = {
        "ATTNJIT_CACHE_DIR": "kernels",
        "ATTNJIT_COMPILE": "off",
        "ATTNJIT_RECORD": "calls.json",
    }
    entry = {"operation": "append_kv", "dtype": "bf16", "kv_dtype": "e4m3"}
    assert advice_of(command(*APPEND, **served)) == entry
    report_of(command("warm", "calls.json", "-o", "kernels", "--json"))
    report_of(command(*APPEND, "--rotary-interleaved", **served))
    assert json.loads((tmp_path / "calls.json").read_text())["calls"] == [entry]
    assert report_of(command("warm", "kernels", "-o", "kernels", "--json"))["missing"] == 0

    call |= {"q_out": torch.empty_like(q), "rotary_interleaved": True}
    append_slowly(call)
    outputs = load_file(tmp_path / "out.safetensors")
    assert sorted(outputs) == ["k_cache", "k_scale", "q_out", "v_cache", "v_scale"]
    for name, found in outputs.items():
        assert_same(found, call[name], name)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_gpus_without_a_conversion_to_8_bits_give_the_same_bytes(command, tmp_path, dtype):
    k = torch.arange(-(2**15), 2**15).short().view(torch.float16).view(1, -1, 256)
    call = {"k": k, "k_cache": torch.zeros_like(k, dtype=dtype), "slots": torch.arange(256)}
    save_file(call, tmp_path / "in.safetensors")
    report_of(command(*APPEND, ATTNJIT_EMULATE="sm_80"))
    assert_same(load_file(tmp_path / "out.safetensors")["k_cache"], quantised(k.float(), dtype))


def test_one_item_or_flag_warms_both_operations(command, tmp_path):
    def kernels(*arguments):
        return report_of(command("warm", *arguments, "--dry-run", "--json"))["kernels"]

    manifest = write_manifest(tmp_path, {"operation": ["attention", "append_kv"], "head_size": 16})
    assert kernels(manifest) == kernels("--head-size=16", "--append-kv") > kernels("--head-size=16")
    tuned = report_of(command("tune", manifest, "--dry-run", "--json"))
    assert tuned == report_of(command("tune", "--head-size=16", "--dry-run", "--json"))


def test_a_misspelt_tensor_is_refused(command, tmp_path):
    k = noise(1, 1, 1, 16)
    save_file(
        {"k": k, "k_cache": k.clone(), "slot_mapping": torch.zeros(1).int()},
        tmp_path / "in.safetensors",
    )
    assert_refused(command(*APPEND), 2, "unknown tensor 'slot_mapping'")
