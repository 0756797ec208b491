"""The files that the tests of warming and of the cache share."""

import json
import re

from safetensors.torch import save_file

from tests.support.checks import inputs

# One small kernel, which compiles quickly.
DECODING = {"head_size": 16, "max_queries": 1}
NO_GPU = {"ATTNJIT_EMULATE": "off", "CUDA_VISIBLE_DEVICES": ""}
CHECKED_RUN = ("run", "in.safetensors", "-o", "/dev/null", "--check", "--json")


def write_manifest(folder, *calls):
    (folder / "calls.json").write_text(json.dumps({"version": 1, "calls": calls}))
    return folder / "calls.json"


def write_inputs(folder, queries=1, keys=9, size=16, **more):
    q, k, v = inputs(queries=queries, keys=keys, size=size, heads=1)
    save_file({"q": q, "k": k, "v": v} | more, folder / "in.safetensors")


def report_of(run):
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def advice_of(miss):
    """The manifest entry that a miss asks for."""
    return json.loads(re.search(r"Add (.*) to the manifest", miss.stderr)[1])
