"""The tests use what tools/build --python left in build/, or in ATTNJIT_TEST_BUILD."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.register_assert_rewrite("tests.support.checks")

ROOT = Path(__file__).parent.parent
BUILD = Path(os.environ.get("ATTNJIT_TEST_BUILD", ROOT / "build")).absolute()

sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = str(BUILD / "python")
os.environ.setdefault("ATTNJIT_CACHE_DIR", str(BUILD / "test-cache"))
os.environ["ATTNJIT_TUNING"] = os.devnull
if not os.environ.get("ATTNJIT_EMULATE"):
    doctor = subprocess.run([BUILD / "attnjit", "doctor"], capture_output=True, check=False)
    os.environ["ATTNJIT_EMULATE"] = "off" if doctor.returncode == 0 else "sm_90a"

ON_GPU = os.environ["ATTNJIT_EMULATE"] == "off"


def pytest_report_header():
    return f"kernels run on the {'GPU' if ON_GPU else 'emulator'}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not ON_GPU:
        pytest.skip("needs a GPU")


def pytest_runtest_logfinish():
    torch.cuda.empty_cache()  # the workers share one GPU, and some tests take gigabytes


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def build():
    return BUILD


@pytest.fixture
def device():
    return "cuda" if ON_GPU else "cpu"


@pytest.fixture
def execute(tmp_path):
    """Runs a program in the test's folder. Keywords set environment variables."""

    def run(*command, **variables):
        return subprocess.run(
            list(map(str, command)),
            cwd=tmp_path,
            env=os.environ | {name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
            timeout=500,
            check=False,
        )

    return run


@pytest.fixture
def command(execute):
    return lambda *arguments, **variables: execute(BUILD / "attnjit", *arguments, **variables)


@pytest.fixture
def one_rank(tmp_path, monkeypatch):
    """A process group of this process alone."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()
