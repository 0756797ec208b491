import sys

import pytest


def test_forward_from_cpp(execute, build):
    assert execute(build / "example_forward").stdout == "query 0: 0\nquery 10: 5\nquery 199: 99.5\n"


def test_training_follows_pytorch(execute, root, device):
    small = ["--steps=3", "--batch=1", "--length=32", "--heads=1", "--layers=1"]
    run = execute(
        sys.executable, root / "examples/train.py", f"--device={device}", *small * (device == "cpu")
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "largest relative gap" in run.stdout


def test_meanflow_follows_pytorch(execute, root, device):
    small = ["--steps=4", "--batch=1", "--length=150", "--heads=1", "--layers=1"] * (
        device == "cpu"
    )
    example = root / "examples/meanflow.py", "--through-target", f"--device={device}"
    run = execute(sys.executable, *example, *small)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "largest relative gap" in run.stdout


def test_triangle_attention_matches_pytorch(execute, root, device):
    small = ["--residues=35", "--heads=1"] * (device == "cpu")
    example = root / "examples/triangle_attention.py"
    # On a CPU, each of PyTorch's threads sums its share of the norm's gradients in bf16.
    run = execute(sys.executable, example, f"--device={device}", *small, OMP_NUM_THREADS="2")
    assert run.returncode == 0, run.stdout + run.stderr
    assert [line.split()[0] for line in run.stdout.splitlines()] == ["starting"] * 2 + [
        "ending"
    ] * 2
    assert (" ms, peak " in run.stdout) == (device == "cuda")


def test_gpt2_matches_the_stock_model(execute, command, root, tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    pytest.importorskip("transformers")
    try:
        hub.hf_hub_download("openai-community/gpt2", "model.safetensors")
    except OSError as error:
        pytest.skip(f"GPT-2 cannot be downloaded: {error}")
    run = execute(
        sys.executable,
        root / "examples/gpt2.py",
        "--tokens=3",
        "--save-inputs=layers",
        ATTNJIT_RECORD="calls.json",
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert '"f32"' in (tmp_path / "calls.json").read_text()

    layers = list((tmp_path / "layers").iterdir())
    assert len(layers) == 12
    for layer in layers:
        checked = command("run", layer, "-o", "out", "--causal=top-left", "--check")
        assert checked.returncode == 0, checked.stderr


@pytest.mark.gpu
def test_the_c_engine_serves_a_mixed_batch_from_a_warmed_cache(command, execute, build, root):
    if not (build / "example_decode").exists():
        pytest.skip("needs the driver's library to link to")
    assert command("warm", root / "examples/manifests/llama.json", "-o", "kernels").returncode == 0
    alone = {"ATTNJIT_NVRTC": "/nonexistent", "ATTNJIT_CACHE_DIR": "own"}
    run = execute(build / "example_decode", "kernels", **alone)
    assert run.stdout.splitlines() == [
        "step 0: 5 to 2, none, none",
        "step 1: 1 to 2.5, 63 to 32, none",
        "step 2: 1 to 3, 63 to 63.5, none",
        "step 3: 1 to 3.5, 24 to 75.5, 39 to 21",
        "step 4: 1 to 4, 1 to 76, 1 to 21.5",
        "step 5: 1 to 4.5, 1 to 76.5, 1 to 22",
    ], run.stderr
