"""Describing, warming and recording the kernels of the JVP and the double backward."""

import json

import pytest

import attnjit
from tests.support.checks import assert_refused, inputs
from tests.support.deployment import NO_GPU, report_of, write_manifest

SMALL = {"head_size": 16, "max_queries": 1}


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("jvp", []),
        ("d2q", []),
        ("d2kv", []),
        ("d2k", ["--head-size=256"]),
        ("d2v", ["--head-size=256"]),
        ("d2bias", ["--with=bias"]),
        ("d2keybias", ["--with=bias"]),
        ("tangent_terms", []),
    ],
)
def test_each_pass_is_generated(command, name, flags):
    report = report_of(command("generate", f"--pass={name}", *flags, "--json", **NO_GPU))
    assert report["kernel"].startswith(f"attnjit_{name}")


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (
            ["--pass=d2k"],
            "double backward has common_keys, row_terms, tangent_terms, d2q, d2kv",
        ),
        (["--pass=jvp", "--head-size=512"], "no kernel family serves the JVP"),
        (["--pass=d2kv", "--page-size=16"], "has no double backward for pages"),
        (["--pass=jvp", "--schedule=jvp.bias_stages=2"], "unknown field 'bias_stages'"),
    ],
)
def test_a_pass_that_the_call_lacks_is_refused(command, flags, phrase):
    run = command("explain", *flags, **NO_GPU)
    assert (run.returncode, run.stdout) == (2, "")
    assert phrase in run.stderr


def test_fields_flags_and_keywords_warm_the_same_kernels(command, tmp_path):
    def warm(call, *flags):
        manifest = write_manifest(tmp_path, SMALL | call)
        return command("warm", manifest, "--dry-run", "--json", *flags, **NO_GPU)

    def kernels(call, *flags):
        return report_of(warm(call, *flags))["kernels"]

    plain = kernels({})
    assert kernels({"jvp": True}) == kernels({}, "--jvp") == plain + 1
    both = kernels({"jvp": True, "backward": True})
    # d2q, d2kv and tangent_terms.
    assert kernels({"double_backward": True}) == kernels({}, "--double-backward") == both + 3
    options = {"architectures": "sm_80", "dry_run": True}
    more = {"jvp": True}, {"double_backward": True}
    counts = [attnjit.warm(tmp_path / "calls.json", **options, **x)["kernels"] for x in ({}, *more)]
    assert counts[0] < counts[1] < counts[2]

    # A flag passes over a call that has no such derivative, and a field refuses it.
    wide = {"head_size": 512}
    assert kernels(wide, "--double-backward") == kernels(wide, "--backward")
    forced = {"head_size": 256, "family": "hopper"}
    assert kernels(forced, "--double-backward") == kernels(forced, "--backward")
    refusal = warm(wide | {"jvp": True})
    assert refusal.returncode == 2
    assert "call 1: no kernel family serves the JVP" in refusal.stderr
    large = {"dtype": "f16", "head_size": 256, "double_backward": True}
    assert "serves the double backward" in warm(large, "--arch=sm_60").stderr
    assert_refused(warm({"double_backward": "yes"}), 2, "double_backward: expected")


def test_the_tuner_takes_only_the_forward_and_the_backward(command, tmp_path):
    def kernels(**fields):
        manifest = write_manifest(tmp_path, {"head_size": 16} | fields)
        report = report_of(command("tune", manifest, "--dry-run", "--json", **NO_GPU))
        return [kernel["kernel"] for kernel in report["kernels"]]

    assert kernels(jvp=True) == kernels()
    assert kernels(double_backward=True) == kernels(backward=True) != kernels()


def test_python_explains_prepares_and_records_them(device, tmp_path):
    q, k, v = inputs(queries=1, size=16, device=device)
    manifest = tmp_path / "calls.json"

    def recorded():
        calls = json.loads(manifest.read_text())["calls"]
        return [[name for name, value in call.items() if value is True] for call in calls]

    attnjit.configure_cache(record=manifest)
    try:
        attnjit.prepare(q, k, v, jvp=True, max_queries=1)
        assert attnjit.explain_jvp(q, k, v)["kernel"] == "attnjit_jvp_bf16_d16"
        assert recorded() == [[], ["jvp"]]
        kernels = [each["kernel"] for each in attnjit.explain_double_backward(q, k, v)]
        assert kernels == ["attnjit_d2q_bf16_d16", "attnjit_d2kv_bf16_d16"]
        # That entry stands for the backward too.
        attnjit.prepare(q, k, v, double_backward=True, max_queries=1)
        assert recorded() == [[], ["jvp"], ["double_backward"]]
    finally:
        attnjit.configure_cache()
