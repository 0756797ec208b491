"""No fault of the disk or of another process gives a wrong kernel, a hang or a failed call."""

import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.deployment import CHECKED_RUN, report_of, write_inputs

UNPRIVILEGED = 65534 if os.geteuid() == 0 else None
KERNELS = 2  # the run decodes, and merges its parts


@pytest.fixture
def start(build, tmp_path):
    write_inputs(tmp_path)

    def start_run(fault=""):
        variables = {"ATTNJIT_CACHE_DIR": "cache", "ATTNJIT_TEST_FAULT": fault}
        if fault:
            variables["LD_PRELOAD"] = str(build / "libattnjit_faulty_disk.so")
        return subprocess.Popen(
            [build / "attnjit", *CHECKED_RUN],
            cwd=tmp_path,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start_run


def finish(process):
    output = process.communicate(timeout=300)
    return subprocess.CompletedProcess(process.args, process.returncode, *output)


def assert_clean(command, entries):
    report = report_of(command("cache", "verify", "cache", "--json"))
    assert report == {"entries": entries, "damaged": []}


def test_32_processes_on_a_cold_cache_end_right_or_killed(start, command):
    generator = random.Random(0)
    processes = [start(("", "", "missing", "stale")[i % 4]) for i in range(32)]
    victims = generator.sample(processes, 16)
    for victim in victims:
        time.sleep(generator.uniform(0, 0.4))
        victim.kill()
    for process in processes:
        run = finish(process)
        assert run.returncode in ((0, -signal.SIGKILL) if process in victims else (0,)), run.stderr
    assert_clean(command, KERNELS)


@pytest.mark.parametrize("fault", ["missing", "stale"])
def test_an_entry_that_cannot_be_read_back_is_compiled(start, fault):
    for _ in range(2):
        assert not report_of(finish(start(fault)))["from_cache"]
    assert report_of(finish(start()))["from_cache"]


@pytest.mark.parametrize("fault", ["die-writing", "die-renaming"])
def test_a_killed_writer_holds_nobody_up(start, command, fault):
    assert finish(start(fault)).returncode == -signal.SIGKILL
    assert_clean(command, 0)
    assert not report_of(finish(start()))["from_cache"]
    assert_clean(command, KERNELS)


def test_a_full_disk_costs_one_warning(start, tmp_path):
    run = finish(start("full"))
    assert not report_of(run)["from_cache"]
    assert (run.stderr.count("warning"), "No space left" in run.stderr) == (1, True)
    assert not list((tmp_path / "cache").iterdir())


@pytest.fixture
def public_folder(build):
    """With the command in it, since another user may not reach the build."""
    with tempfile.TemporaryDirectory() as name:
        for file in ("attnjit", "libattnjit_emulator.so"):
            shutil.copy(build / file, name)
        write_inputs(Path(name))
        yield Path(name)


def test_a_user_with_no_home_to_write_to(public_folder):
    places = ("HOME", "XDG_CACHE_HOME", "ATTNJIT_CACHE_DIR")
    bare = {name: value for name, value in os.environ.items() if name not in places}

    def run(*arguments, user=UNPRIVILEGED, **variables):
        return subprocess.run(
            ["./attnjit", *arguments],
            cwd=public_folder,
            env=bare | variables,
            user=user,
            capture_output=True,
            text=True,
            check=False,
        )

    report_of(run(*CHECKED_RUN, user=None, ATTNJIT_CACHE_DIR="shipped"))
    for path in (public_folder, *public_folder.rglob("*")):
        path.chmod(0o555)
    hit = run(*CHECKED_RUN, ATTNJIT_CACHE_READ_ONLY="shipped")
    assert (report_of(hit)["from_cache"], "warning" in hit.stderr) == (True, False)

    if run("doctor").returncode != 0:
        pytest.skip("another user cannot read this NVRTC")
    for home in ({}, {"HOME": str(public_folder)}):
        miss = run(*CHECKED_RUN, **home)
        assert (report_of(miss)["from_cache"], miss.stderr.count("warning")) == (False, 1)
