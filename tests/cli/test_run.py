"""attnjit run, on files that the safetensors library writes and reads."""

import json
import struct

import pytest
import torch
from safetensors.torch import load_file, save, save_file

from tests.support.checks import (
    assert_gradients_close,
    assert_refused,
    assert_right,
    gradients_of,
    inputs,
    noise,
)
from tests.support.reference import reference

IN, OUT = "in.safetensors", "out.safetensors"
Q, K, V = inputs(key_heads=1)
GOOD = {"q": Q, "k": K, "v": V}


@pytest.fixture
def run(command, tmp_path):
    save_file(GOOD, tmp_path / IN, metadata={"format": "pt"})
    return lambda *flags, **variables: command("run", IN, "-o", OUT, *flags, **variables)


@pytest.fixture
def check_output(tmp_path):
    def check(**options):
        outputs = load_file(tmp_path / OUT)
        assert sorted(outputs) == ["lse", "out"]
        assert_right(outputs["out"], outputs["lse"], Q, K, V, **options)

    return check


@pytest.fixture
def check_refusal(run, tmp_path):
    """A refused run leaves no file behind, and an older output as it was."""

    def check(status, *phrases, flags=(), **variables):
        before = set(tmp_path.iterdir())
        assert_refused(run(*flags, **variables), status, *phrases)
        assert set(tmp_path.iterdir()) == before
        (tmp_path / OUT).write_text("older")
        assert run(*flags, **variables).returncode == status
        assert (tmp_path / OUT).read_text() == "older"
        (tmp_path / OUT).unlink()

    return check


@pytest.mark.parametrize(
    "options", [{}, {"causal": "top-left"}, {"causal": "bottom-right", "scale": -0.25}]
)
def test_the_output_matches_the_reference(run, check_output, options):
    result = run("--check", *(f"--{name}={value}" for name, value in options.items()))
    assert (result.returncode, result.stdout) == (0, "")
    assert "within rounding of the float64 reference" in result.stderr
    check_output(**options)


def test_gradients_under_dropout_with_the_keep_mask(run, tmp_path):
    grad_out, sinks = noise(*Q.shape, seed=7), torch.tensor([1.0, 3.0])
    save_file(GOOD | {"grad_out": grad_out, "sinks": sinks}, tmp_path / IN)
    flags = "--causal=top-left", "--dropout=0.25", f"--seed={2**64 - 1}", "--offset=3"
    assert run(*flags, "--keep-mask", "--check").returncode == 0
    outputs = load_file(tmp_path / OUT)
    options = {"causal": "top-left", "dropout": 0.25, "keep": outputs["keep"], "sinks": sinks}
    assert_right(outputs["out"], outputs["lse"], Q, K, V, **options)
    exact = options | {name: x.double() for name, x in (GOOD | {"sinks": sinks}).items()}
    expected = gradients_of(reference, exact, grad_out)[2]
    assert_gradients_close({name: outputs[f"grad_{name}"] for name in expected}, expected, Q.dtype)


def exact_tangents(tensors, **options):
    """What PyTorch's forward mode makes of the float64 reference and of its gradients."""

    def results(*moved):
        def attend(q, k, v):
            return reference(q, k, v, **options)

        (out, lse), pull_back = torch.func.vjp(attend, *moved)
        gradients = pull_back((tensors["grad_out"].double(), torch.zeros_like(lse)))
        return out, lse, *gradients

    primals = tuple(tensors[name].double() for name in "qkv")
    tangents = tuple(tensors[f"tangent_{name}"].double() for name in "qkv")
    names = (f"tangent_{name}" for name in ("out", "lse", "grad_q", "grad_k", "grad_v"))
    return dict(zip(names, torch.func.jvp(results, primals, tangents)[1], strict=True))


def test_tangents_are_drawn_or_read(run, tmp_path):
    flags = "--causal=bottom-right", "--check", "--json"
    report = json.loads(run(*flags, "--double-backward").stdout)
    assert 0 < report["tangent_error"] < 2**-8
    assert 0 < report["tangent_gradient_error"] < 2**-7
    drawn = load_file(tmp_path / OUT)
    expected = exact_tangents(GOOD | drawn, causal="bottom-right")
    assert_gradients_close(drawn, expected, Q.dtype)

    assert run(*flags, "--jvp").returncode == 0
    assert sorted(load_file(tmp_path / OUT)) == sorted(
        ["out", "lse", *(f"tangent_{name}" for name in ("q", "k", "v", "out", "lse"))]
    )

    given = {f"tangent_{name}": -drawn[f"tangent_{name}"] for name in "qkv"}
    save_file(GOOD | given | {"grad_out": drawn["grad_out"]}, tmp_path / IN)
    assert run(*flags).returncode == 0
    opposite = {name: -exact for name, exact in expected.items()}
    assert_gradients_close(load_file(tmp_path / OUT), opposite, Q.dtype)


def test_tangents_are_refused_without_a_tensor_to_match(check_refusal, tmp_path):
    save_file(GOOD | {"tangent_bias": noise(70, 150)}, tmp_path / IN)
    check_refusal(2, "tangent_bias: expected a call that has a bias")


def test_a_file_of_parts_is_merged(run, tmp_path):
    parts = [reference(Q, K[:, keys], V[:, keys]) for keys in (slice(99), slice(99, None))]
    outs, lses = (torch.stack(x).float().contiguous() for x in zip(*parts, strict=True))
    save_file({"out_parts": outs, "lse_parts": lses}, tmp_path / IN)
    assert_refused(run("--causal=top-left"), 2, "takes no flags")
    assert run("--json").returncode == 0
    outputs = load_file(tmp_path / OUT)
    for name, exact in zip(("out", "lse"), reference(Q, K, V), strict=True):
        torch.testing.assert_close(outputs[name], exact.float())


def test_a_damaged_cache_entry_is_replaced(run, check_output, tmp_path):
    def came_from_cache():
        report = json.loads(run("--json", ATTNJIT_CACHE_DIR=tmp_path / "cache").stdout)
        check_output()
        return report["from_cache"]

    assert not came_from_cache()
    (entry,) = (tmp_path / "cache").iterdir()
    whole = entry.read_bytes()
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for damaged in b"", whole[:middle], flipped:
        entry.write_bytes(damaged)
        assert not came_from_cache()
        assert came_from_cache()


def test_an_unusable_cache_costs_one_warning(run, check_output, tmp_path):
    result = run(ATTNJIT_CACHE_DIR=tmp_path / IN / "cache")
    assert result.stderr.count("warning") == 1
    check_output()


def test_without_nvrtc_only_cached_kernels_run(run, check_output, check_refusal, tmp_path):
    cache = tmp_path / "cache"
    check_refusal(1, "NVRTC was not found", ATTNJIT_CACHE_DIR=cache, ATTNJIT_NVRTC="/nonexistent")
    check_refusal(1, "cannot load NVRTC", ATTNJIT_CACHE_DIR=cache, ATTNJIT_NVRTC=tmp_path / IN)
    run(ATTNJIT_CACHE_DIR=cache)
    (tmp_path / OUT).unlink()
    run(ATTNJIT_CACHE_DIR=cache, ATTNJIT_NVRTC="/nonexistent")
    check_output()


def test_without_a_gpu_the_emulator_runs_unless_forbidden(run, check_output, check_refusal):
    check_refusal(1, "no GPU is available", ATTNJIT_EMULATE="off", CUDA_VISIBLE_DEVICES="")
    assert "so the emulator runs" in run(ATTNJIT_EMULATE="", CUDA_VISIBLE_DEVICES="").stderr
    check_output()


@pytest.mark.parametrize(
    ("tensors", "phrase"),
    [
        ({"q": Q, "k": K}, "expected the tensors q, k and v, found no v"),
        (GOOD | {"attn_bias": noise(3)}, "unknown tensor 'attn_bias'"),
        (GOOD | {"bias": noise(3)}, "bias: expected a shape that broadcasts to [1, 2, 70, 150]"),
        (GOOD | {"kv_lengths": torch.tensor([151]).int()}, "a length from 0 to 150, found 151"),
        (GOOD | {"grad_out": noise(1, 70, 2, 32)}, "grad_out: expected the shape [1, 70, 2, 64]"),
        (GOOD | {"grad_lse": noise(1, 2, 70).float()}, "expected grad_out beside grad_lse"),
        (
            {"out_parts": noise(2, 1, 3, 4), "lse_parts": noise(3, 1, 1, 3)},
            "the same 1 to 32 parts",
        ),
        (GOOD | {"q": Q[0, 0]}, "q: expected the shape [batch, length, heads, size]"),
        (GOOD | {"v": noise(1, 9, 1, 64)}, "v: expected the shape [1, 150, 1, 64]"),
        (GOOD | {"k": K.half()}, "k: expected the type bf16, found f16"),
        (GOOD | {"k": K.double()}, '"F64"'),
        (dict(zip("qkv", inputs(heads=3, key_heads=2), strict=True)), "divides q's 3, found 2"),
    ],
)
def test_wrong_tensors(check_refusal, tmp_path, tensors, phrase):
    save_file(tensors, tmp_path / IN)
    check_refusal(2, phrase)


@pytest.mark.parametrize("kept", [0, 7, 8, 50, 1000, -1])
def test_a_truncated_file(check_refusal, tmp_path, kept):
    (tmp_path / IN).write_bytes(save(GOOD)[:kept])
    check_refusal(2, IN, "truncated")


@pytest.mark.parametrize(
    ("header", "phrase"),
    [
        ("[]", "not a JSON object"),
        ('{"q": 1}', "q: expected a tensor's description"),
        ('{"q": {"dtype": "F16", "shape": [-1], "data_offsets": [0, 2]}}', "list of counts"),
        ('{"q": {"dtype": "F16", "shape": [3], "data_offsets": [0, 2]}}', "expected 6 bytes"),
        ('{"q": {}, "q": {}}', "twice"),
        ('{"q": {"dtype": "F16", "shape": [0], "data_offsets": [0, 0]}}', "belongs to no tensor"),
        (
            json.dumps({x: {"dtype": "F16", "shape": [], "data_offsets": [0, 2]} for x in "qk"}),
            "belongs to two tensors",
        ),
    ],
)
def test_a_malformed_header(check_refusal, tmp_path, header, phrase):
    (tmp_path / IN).write_bytes(struct.pack("<Q", len(header)) + header.encode() + bytes(2))
    check_refusal(2, phrase)


def test_a_file_of_another_kind_or_none(check_refusal, tmp_path):
    torch.save(GOOD, tmp_path / IN)
    check_refusal(2, "torch.save")
    (tmp_path / IN).unlink()
    check_refusal(2, IN, "No such file")


@pytest.mark.parametrize(
    ("flag", "phrase"),
    [
        ("--causal=left", "top-left"),
        ("--scale=nan", "finite"),
        ("--scale=0,5", "--scale"),
        ("--schedule=stages=9", "from 1 to 8"),
        ("--window=3", "LEFT,RIGHT"),
        ("--window=-2,0", "--window: expected a whole number from -1"),
        ("--dropout=1.01", "a rate from 0 to 1"),
        ("--seed=-1", "--seed: expected a whole number"),
        ("--keep-mask", "--dropout above zero"),
        ("--frobnicate", "--frobnicate"),
    ],
)
def test_a_bad_flag(check_refusal, flag, phrase):
    check_refusal(2, phrase, flags=[flag])


def test_a_bad_setting(check_refusal):
    check_refusal(2, "ATTNJIT_EMULATE", "'yes'", ATTNJIT_EMULATE="yes")
    check_refusal(2, "'nonesuch'", ATTNJIT_FAMILY="nonesuch")


@pytest.mark.usefixtures("run")
def test_a_bad_output_path(command):
    assert_refused(command("run", IN, "-o", IN), 2, "would replace the input")
    assert_refused(command("run", IN, "-o", "absent/out"), 2, "there is no directory")
    assert_refused(command("run", IN, "-o", "."), 2, "the name of a file")
