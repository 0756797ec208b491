"""Ring attention and DTensors under torchrun, with gloo. On a GPU, the ranks share it."""

import sys

import pytest
import torch

from attnjit.distributed import ring_attention
from tests.support.checks import assert_stands_in, inputs
from tests.support.reference import reference


@pytest.fixture
def torchrun(execute, root, build):
    def run(ranks, *command):
        launcher = sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"
        loopback = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
        variables = {"PYTHONPATH": f"{root}:{build}/python", "GLOO_SOCKET_IFNAME": "lo"}
        done = execute(*launcher, *loopback, *command, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_one_two_and_four_ranks_give_the_one_rank_result(torchrun, root, device):
    assert torchrun(4, root / "tests/libraries/ring_worker.py", device).count("is right") == 4


def test_dtensors_give_the_results_of_whole_tensors(torchrun, root, device):
    assert torchrun(4, root / "tests/libraries/dtensor_worker.py", device).count("is right") == 4


def test_the_example(torchrun, root, device):
    options = f"--device={device}", "--backend=gloo", "--length=280", "--heads=1"
    assert "2 ranks" in torchrun(2, root / "examples/context_parallel.py", *options)


@pytest.mark.usefixtures("one_rank")
def test_a_compiled_caller_and_a_backward_under_autocast_keep_their_gradients(device):
    tensors = inputs(queries=18, keys=18, size=16, dtype=torch.float32, device=device)

    @torch.compile(backend="aot_eager")
    def attend(*leaves):
        with torch.autocast(device, enabled=False):
            return ring_attention(*leaves)

    with torch.autocast(device, torch.bfloat16):
        assert_stands_in(attend, lambda *x: reference(*x)[0], *tensors)


def test_a_call_without_a_process_group_says_how_to_start():
    with pytest.raises(RuntimeError, match="torchrun"):
        ring_attention(*torch.zeros(3, 1, 2, 1, 8))
