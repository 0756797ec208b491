"""Pages, quantised keys and splits in files, flags and manifests."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.checks import assert_refused, assert_right, inputs
from tests.support.deployment import DECODING, report_of, write_inputs, write_manifest

RUN = "run", "in.safetensors", "-o", "out.safetensors", "--check", "--json"
LENGTHS = torch.tensor([300, 41], dtype=torch.int32)


def write_pages(folder, dtype, **changes):
    """Writes a call whose pages lie in reverse. Returns its plain q, k and v."""
    q, k, v = inputs(2, 1, 320, 4, 2, 16)
    k, v = ((16 * x).to(dtype) for x in (k, v))
    pools = [x.view(torch.int8).view(40, 16, 2, 16).flip(0).view(dtype) for x in (k, v)]
    call = {
        "q": q,
        "k": pools[0],
        "v": pools[1],
        "k_scale": torch.tensor([1 / 16]),
        "v_scale": torch.tensor([1 / 8]),
        "kv_lengths": LENGTHS,
        "page_table": torch.arange(39, -1, -1).int().view(2, 20),
    }
    save_file(call | changes, folder / "in.safetensors")
    return q, k.double() / 16, v.double() / 8


@pytest.mark.parametrize(
    ("dtype", "name", "flag"),
    [(torch.float8_e4m3fn, "e4m3", "--splits=3"), (torch.int8, "i8", "--batch-invariant")],
)
def test_a_recorded_call_is_warmed_and_served(command, tmp_path, dtype, name, flag):
    plain = write_pages(tmp_path, dtype)
    report_of(command(*RUN, flag, ATTNJIT_RECORD="calls.json"))
    (call,) = json.loads((tmp_path / "calls.json").read_text())["calls"]
    assert (call["kv_dtype"], call["page_size"]) == (name, 16)
    recorded = {"--splits=3": (3, None), "--batch-invariant": (None, True)}[flag]
    assert (call.get("splits"), call.get("batch_invariant")) == recorded

    report_of(command("warm", "calls.json", "-o", "kernels", "--json"))
    (tmp_path / "out.safetensors").unlink()
    report_of(command(*RUN, flag, ATTNJIT_CACHE_DIR="kernels", ATTNJIT_COMPILE="off"))
    outputs = load_file(tmp_path / "out.safetensors")
    assert_right(outputs["out"], outputs["lse"], *plain, kv_lengths=LENGTHS.tolist())


def test_a_file_of_latent_rows_and_listed_keys_runs_and_is_recorded(command, tmp_path):
    q, k, _ = inputs(1, 2, 32, 4, 1, 576)
    indices = torch.tensor([[[3, -1, 20], [31, 0, 7]]]).int()
    save_file(
        {"q": q, "k": k.view(2, 16, 1, 576), "key_indices": indices}, tmp_path / "in.safetensors"
    )
    assert_refused(command(*RUN, "--value-size=577"), 2, "no more columns than k has")
    report = report_of(command(*RUN, "--value-size=512", ATTNJIT_RECORD="calls.json"))
    outputs = load_file(tmp_path / "out.safetensors")
    mask = (indices[..., None] == torch.arange(32)).any(2)[:, None]
    assert_right(outputs["out"], outputs["lse"], q, k, k[..., :512], mask=mask)
    (call,) = json.loads((tmp_path / "calls.json").read_text())["calls"]
    assert (call["latent"], call["with"], call["keys"]) == (True, ["key_indices"], 3)
    sizes = "--head-size=576", "--value-size=512", "--heads=4", "--kv-heads=1", "--keys=3"
    explained = command("explain", *sizes, "--latent", "--with=key_indices", "--json")
    assert report_of(explained)["kernel"] == report["kernel"]


def test_warmed_lengths_serve_a_packed_invariant_call(command, tmp_path):
    call = {"head_size": 16, "with": ["kv_lengths"], "batch_invariant": True, "min_queries": 5000}
    report_of(command("warm", write_manifest(tmp_path, call), "-o", "kernels", "--json"))
    starts = torch.tensor([0, 100]).int()
    write_inputs(tmp_path, 100, 100, q_starts=starts, kv_starts=starts.clone())
    run = command(*RUN, "--batch-invariant", ATTNJIT_CACHE_DIR="kernels", ATTNJIT_COMPILE="off")
    assert report_of(run)["family"] == "serving"


def test_warming_covers_the_helpers_of_any_family_that_tuning_may_choose(command, tmp_path):
    manifest = write_manifest(tmp_path, DECODING | {"mask": "kv_idx != 3"})
    report_of(command("warm", manifest, "-o", "kernels", "--json"))
    listed = command("cache", "list", "kernels").stdout
    assert "merge_splits" in listed
    entries = [line for line in listed.splitlines() if " cubin " in line and "list_tiles" in line]
    assert len(entries) == 2  # the plain one, and the function's


def test_a_page_outside_the_pool_is_refused(command, tmp_path):
    write_pages(tmp_path, torch.int8, page_table=torch.full((2, 20), 40).int())
    assert_refused(command(*RUN), 2, "a page from 0 to 39, found 40")
    assert not (tmp_path / "out.safetensors").exists()


@pytest.mark.parametrize(
    ("flags", "family"),
    [
        (["--queries=1", "--keys=4096", "--page-size=16"], "decode"),
        (["--page-size=16"], "serving"),
        (["--page-size=16", "--with=key_mask"], "hopper"),
        (["--kv-dtype=e4m3"], "decode"),
        (["--splits=2"], "decode"),
    ],
)
def test_flags_choose_the_family(command, flags, family):
    report = report_of(command("explain", "--arch=sm_90a", "--head-size=16", "--json", *flags))
    assert report["family"] == family


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        ({"kv_dtype": "f16"}, "e4m3"),
        ({"latent": True, "value_size": 256}, "a value size up to the head size"),
        ({"with": ["token_scales"]}, "e4m3, e5m2 or i8"),
        ({"with": ["key_indices"], "causal": "top-left"}, "beside key_indices"),
        ({"operation": "append"}, "append_kv"),
        ({"page_size": -1}, "page_size"),
        ({"splits": 257}, "splits"),
    ],
)
def test_mistakes_in_a_manifest_are_named(command, tmp_path, call, phrase):
    assert_refused(command("warm", write_manifest(tmp_path, call), "--dry-run"), 2, phrase)


@pytest.mark.parametrize("action", ["warm", "tune"])
def test_only_a_call_that_asks_for_a_backward_of_pages_is_refused(command, tmp_path, action):
    def run(**call):
        manifest = write_manifest(tmp_path, {"page_size": 16} | call)
        return command(action, manifest, "--dry-run", "--arch=sm_80", "--backward")

    assert run().returncode == 0
    refused = run(backward=True)
    assert refused.returncode == 2
    assert "has no backward for pages" in refused.stderr
