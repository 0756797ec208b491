"""attnjit generate, explain, bench and doctor."""

import json

import pytest

from tests.support.checks import assert_refused
from tests.support.deployment import NO_GPU


def test_generate_needs_no_gpu(command, tmp_path):
    call = ("generate", "--dtype=f16", "--head-size=64", "--queries=100", "--causal=top-left")
    source = command(*call, ATTNJIT_NVRTC="/nonexistent", **NO_GPU).stdout
    assert "kHeadSize = 64" in source
    assert "attnjit_forward_f16_d64_keys128_causal" in source
    assert json.loads(command(*call, "--json").stdout)["text"] == source

    for name in "kernel.ptx", "kernel.cubin":
        assert command(*call, "-o", name, **NO_GPU).returncode == 0
    assert "wgmma.mma_async" in (tmp_path / "kernel.ptx").read_text()
    assert (tmp_path / "kernel.cubin").read_bytes().startswith(b"\x7fELF")


def test_an_output_keeps_its_links_and_permissions(command, execute, build, tmp_path):
    source = command("generate").stdout
    target, link = tmp_path / "target", tmp_path / "link"
    link.symlink_to("target")
    command("generate", "-o", "link")
    target.chmod(0o600)
    command("generate", "-o", "link")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == (source, 0o600)

    execute("sh", "-c", '"$0" generate -o /dev/stdout >>target', build / "attnjit")
    assert target.read_text() == 2 * source
    assert command("generate", "-o", "-").stdout == source


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--emit=cubin"], "-o FILE"),
        (["--family=ampere"], "--family: expected one of pair, serving, decode, hopper, portable"),
        (["--arch=hopper"], "such as sm_90a"),
        (["--dtype=int8"], "'int8'"),
        (["--pass=dbias"], "its backward has common_keys, row_terms, dkvq, dq, dkv"),
        (["--queries=4k"], "--queries: expected a whole number"),
        (["--head-size=0"], "--head-size: expected a whole number from 1 to 65536, found '0'"),
        (["--value-size=65537"], "--value-size: expected a whole number from 1 to 65536"),
    ],
)
def test_generate_refuses(command, tmp_path, flags, phrase):
    assert_refused(command("generate", *flags), 2, phrase)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (
            ["--arch=sm_80", "--family=hopper"],
            "the hopper family, which is forced, needs sm_90a (H100, H200), found sm_80",
        ),
        (
            ["--arch=sm_50"],
            "the portable family, which comes nearest, needs sm_60 or later, found sm_50",
        ),
        (["--arch=sm_90a", "--kv-dtype=i8", "--dropout=0.1"], "nearest, does not support dropout"),
    ],
)
def test_a_call_that_no_family_serves_gets_the_nearest_reasons_first(command, flags, words):
    run = command("generate", *flags)
    assert (run.returncode, run.stdout) == (2, "")
    first, *inputs = run.stderr.splitlines()
    assert words in first
    assert inputs[0] == "  q: bf16 [4, 4096, 16, 128]"
    assert "family," not in "".join(inputs)


def test_explain(command):
    report = json.loads(command("explain", "--head-size=256", "--arch=sm_90a", "--json").stdout)
    assert (report["family"], report["registers"], report["spilled_bytes"]) == ("hopper", 168, 0)
    assert 200_000 < report["shared_bytes"] <= 227 * 1024
    assert report["schedule"] in command("explain", "--head-size=256", **NO_GPU).stdout


def test_explain_shows_the_inputs_and_every_reason(command):
    flags = "--arch=sm_86", "--dtype=f32", "--head-size=13", "--value-size=8", "--tf32"
    report = json.loads(command("explain", *flags, "--json").stdout)
    assert report["kernel"] == "attnjit_forward_f32_d13v8_unaligned_tf32"
    assert (report["family"], report["families"]["portable"]) == ("portable", [])
    assert report["inputs"][0] == "q: f32 [4, 4096, 16, 13]"
    assert report["shared_bytes"] <= 99 * 1024
    reasons = report["families"]["hopper"]
    assert len(reasons) == 5
    assert reasons[-1] == "does not support tf32"
    text = command("explain", *flags).stdout
    assert all(f"hopper {reason}" in text for reason in reasons)


def test_a_flag_forces_a_family_ahead_of_the_environment(command):
    def family(*flags):
        source = command("generate", "--arch=sm_90a", *flags, ATTNJIT_FAMILY="portable").stdout
        return "hopper" if "wgmma.mma_async" in source else "portable"

    assert (family(), family("--family=hopper")) == ("portable", "hopper")


@pytest.mark.parametrize(
    ("flags", "used", "unused"),
    [
        (["--arch=sm_100"], ["fma.rn.f32x2", "cp.async", "ldmatrix", "mma.sync"], ["wgmma"]),
        (["--arch=sm_75", "--dtype=f16"], ["m16n8k8", "ldmatrix"], ["cp.async"]),
        (["--arch=sm_75", "--dtype=bf16"], ["fma.rn.f32"], ["mma.sync"]),
    ],
)
def test_each_architecture_gets_its_own_instructions(command, flags, used, unused):
    ptx = command("generate", "--emit=ptx", "--head-size=16", *flags).stdout
    assert [name for name in used + unused if name in ptx] == used


def test_explain_a_pass_of_the_backward(command):
    flags = "--pass=dkv", "--head-size=64", "--causal=top-left", "--with=bias,sinks", "--json"
    report = json.loads(command("explain", *flags, **NO_GPU).stdout)
    assert report["kernel"] == "attnjit_dkv_bf16_d64_causal_staged_bias"
    assert report["schedule"].startswith("dkv.block_m=128,")


def test_bench_gives_no_timing_without_a_gpu(command):
    assert_refused(command("bench", **NO_GPU), 1, "needs a GPU")
    assert_refused(command("bench", ATTNJIT_EMULATE="sm_90a"), 1, "gives no timings")


def test_bench_times_one_stage(command):
    assert_refused(command("bench", "--backward", "--jvp"), 2, "excludes")
    assert_refused(command("bench", "--double-backward", "--host"), 2, "excludes")


@pytest.mark.gpu
def test_bench(command):
    call = ("bench", "--json", "--batch=2", "--heads=8", "--queries=1024")
    report = json.loads(command(*call, "--schedule=stages=1", "--schedule=stages=2").stdout)
    assert len(report["results"]) == 2
    for result in report["results"]:
        operations = 4 * 2 * 8 * 1024 * 1024 * 128
        assert result["tflops"] * result["microseconds"] == pytest.approx(operations / 1e6)
    features = "--with=bias,kv_lengths", "--dropout=0.1", "--window=99,0"
    assert (
        "dkv."
        in json.loads(command(*call, "--backward", *features).stdout)["results"][0]["schedule"]
    )
    assert json.loads(command(*call, "--host").stdout)["later_call_us"] > 0


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("flag", "products", "kernel"), [("--jvp", 5, "jvp."), ("--double-backward", 10, "d2kv.")]
)
def test_bench_of_tangents(command, flag, products, kernel):
    call = "bench", "--json", "--batch=2", "--heads=8", "--queries=1024", flag
    (result,) = json.loads(command(*call).stdout)["results"]
    assert kernel in result["schedule"]
    operations = 2 * products * 2 * 8 * 1024 * 1024 * 128
    assert result["tflops"] * result["microseconds"] == pytest.approx(operations / 1e6)


def test_doctor_says_how_to_fix_what_is_missing(command):
    healthy = command("doctor", "--json")
    assert (healthy.returncode, json.loads(healthy.stdout)["ready"]) == (0, True)

    broken = command(
        "doctor", "--json", ATTNJIT_NVRTC="/nonexistent", ATTNJIT_CACHE_DIR="/dev/null/x", **NO_GPU
    )
    report = json.loads(broken.stdout)
    assert (broken.returncode, report["ready"]) == (1, False)
    assert "ATTNJIT_EMULATE" in report["device"]["fix"]
    assert "ATTNJIT_NVRTC" in report["nvrtc"]["fix"]
    assert "ATTNJIT_CACHE_DIR" in report["cache"]["fix"]


def test_usage(command):
    assert_refused(command(), 2, "expected a command")
    assert_refused(command("rnu"), 2, "rnu")
    assert "doctor" in command("--help").stdout
