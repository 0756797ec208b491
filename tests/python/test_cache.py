import json
import sys
from datetime import timedelta

import pytest

import attnjit
from tests.support.checks import assert_right, inputs
from tests.support.deployment import DECODING, write_manifest


@pytest.fixture
def configure():
    yield attnjit.configure_cache
    attnjit.configure_cache()


def test_record_warm_and_serve(configure, device, tmp_path):
    q, k, v = inputs(queries=1, size=24, device=device)
    options = {"family": "portable", "schedule": "block_n=48"}
    manifest, shipped = tmp_path / "calls.json", tmp_path / "shipped"
    configure(directory=tmp_path / "own", read_only=shipped, compile=False, record=manifest)
    with pytest.raises(attnjit.NotCachedError, match='"schedule":"block_n=48"'):
        attnjit.attention(q, k, v, **options)

    (recorded,) = json.loads(manifest.read_text())["calls"]
    write_manifest(tmp_path, recorded | {"max_queries": 1})
    lines = []
    warming = attnjit.warm(manifest, directory=shipped, progress=lines.append)
    assert len(lines) - 1 == warming["missing"] == len(attnjit.list_cache(shipped))
    assert_right(attnjit.attention(q, k, v, **options), None, q, k, v)

    assert attnjit.list_cache() == []
    assert attnjit.prune_cache(shipped, max_age=timedelta(days=1)) == {"files": 0, "bytes": 0}
    assert attnjit.clear_cache(shipped)["files"] == warming["kernels"]
    with pytest.raises(ValueError, match="max_bytes"):
        attnjit.prune_cache(max_bytes=-1)


FORKS = """
import os, signal, sys, threading, time, attnjit

def warm(directory):
    return attnjit.warm("calls.json", architectures="sm_80", directory=directory)

compiling = threading.Thread(target=warm, args=["parent"])
compiling.start()
children = []
for number in range(3):
    time.sleep(0.1)
    if (child := os.fork()) == 0:
        signal.alarm(120)
        os._exit(warm(f"child {number}")["missing"] == 0)
    children.append(child)
compiling.join()
print([os.waitpid(child, 0)[1] for child in children], "torch" in sys.modules)
"""


def test_a_child_that_is_forked_during_a_compile_can_compile(execute, tmp_path):
    write_manifest(tmp_path, DECODING)
    run = execute(sys.executable, "-c", FORKS)
    assert run.stdout == "[0, 0, 0] False\n", run.stderr
