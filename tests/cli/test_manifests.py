"""How warm and tune read manifests."""

import json

import pytest

from tests.support.checks import assert_refused
from tests.support.deployment import report_of, write_manifest


def kernels_in(command, manifest, *flags):
    run = command("warm", manifest, "--dry-run", "--json", "--arch=sm_80", "-o", "none", *flags)
    return report_of(run)["kernels"]


def test_comments_and_other_spellings_change_nothing(command, tmp_path):
    plain = kernels_in(command, write_manifest(tmp_path, {"causal": "top-left"}))
    text = """// Für die Modelle
    {"version": 1, /* the only one */ "name": "a // b", "calls": [
      {"dtype": ["bf16", "bfloat16", "BF16", "torch.bfloat16"], "causal": "Top_Left"} // all alike
    ]}"""
    (tmp_path / "mine.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert kernels_in(command, "mine.json") == plain
    assert not (tmp_path / "none").exists()


def test_a_block_size_counts_only_with_lists(command, tmp_path):
    plain = kernels_in(command, write_manifest(tmp_path, {}))
    assert kernels_in(command, write_manifest(tmp_path, {"block_size": 8})) == plain


@pytest.mark.parametrize("name", ["llama", "deepseek", "bert", "openfold"])
def test_the_shipped_manifests_serve_warm_and_tune(command, root, name):
    manifest = root / f"examples/manifests/{name}.json"
    assert kernels_in(command, manifest) < kernels_in(command, manifest, "--backward")
    assert report_of(command("tune", "--dry-run", "--json", manifest))["kernels"]


@pytest.mark.parametrize("action", ["warm", "tune"])
@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        ({"headsize": 64}, "line 6, call 2: headsize: unknown field (did you mean 'head_size'?)"),
        ({"heads": 2, "dtype": "bflaot16"}, "line 7, call 2: dtype: expected the type"),
        ({"dtype": "bflaot16"}, "(did you mean 'bfloat16'?)"),
        ({"value_size": 70_000}, "value_size: expected a whole number from 1 to 65536"),
        ({"head_size": "64"}, 'head_size: expected a whole number from 1 to 65536, found "64"'),
        ({"head_size": []}, "at least one value"),
        ({"causal": True}, "one of top-left, bottom-right; found true"),
        ({"with": ["bais"]}, "(did you mean 'bias'?)"),
        ({"family": "hoper"}, "(did you mean 'hopper'?)"),
        ({"heads": 4, "kv_heads": 3}, "line 5, call 2: k: expected a number of heads that divides"),
        ({"min_keys": 9, "max_keys": 8}, "min_keys <= max_keys"),
        ({"batch": [1] * 200, "heads": [1] * 200}, "10000 calls at most"),
        (64, "line 5, call 2: expected an object"),
    ],
)
def test_a_bad_manifest_is_refused_before_any_work(command, tmp_path, action, call, phrase):
    (tmp_path / "calls.json").write_text(json.dumps({"version": 1, "calls": [{}, call]}, indent=1))
    assert_refused(command(action, "calls.json"), 2, "calls.json: ", phrase)


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        ({"family": "hopper"}, "no kernel family serves"),
        ({"schedule": "blocks=3"}, "blocks"),
        ({"schedule": "dq.stages=8,dq.block_n=256", "backward": True}, "does not fit"),
    ],
)
def test_a_call_that_gets_no_kernel_is_not_warmed(command, tmp_path, call, phrase):
    run = command("warm", write_manifest(tmp_path, {}, call), "--arch=sm_80", "-o", "cache")
    assert run.returncode == 2
    assert "calls.json: call 2: " in run.stderr
    assert phrase in run.stderr
    assert not (tmp_path / "cache").exists()


def test_a_manifest_takes_any_dropout_rate_below_one(command, tmp_path):
    """Even one that a call refuses, since all rates have the same kernels."""

    def kernels_of(rate):
        calls = [{"head_size": 16, "queries": 40, "keys": 40, "dropout": rate}]
        (tmp_path / "calls.json").write_text(json.dumps({"version": 1, "calls": calls}))
        report = report_of(command("tune", "calls.json", "--dry-run", "--json"))
        return [kernel["kernel"] for kernel in report["kernels"]]

    assert kernels_of(0.99999) == kernels_of(0.1)
