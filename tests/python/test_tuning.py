import json

import pytest

import attnjit
from tests.support.checks import inputs


def test_a_dry_run_from_tensors_and_from_a_manifest(tmp_path):
    options = {"dry_run": True, "backward": True, "architecture": "sm_80"}
    kernels = attnjit.tune(*inputs(queries=300, keys=300), causal="top-left", **options)
    assert kernels[1]["kernel"] == "attnjit_dq_bf16_d64_causal"
    assert kernels[1]["ranking"][0] == kernels[1]["present"]
    assert kernels[1]["present"]["microseconds"] is None

    call = {"head_size": 64, "queries": 300, "causal": "top-left"}
    (tmp_path / "calls.json").write_text(json.dumps({"version": 1, "calls": [call]}))
    assert attnjit.tune_manifest(tmp_path / "calls.json", **options) == kernels


def test_bad_input(tmp_path):
    with pytest.raises(ValueError, match="since tuning chooses it"):
        attnjit.tune(*inputs(), schedule="stages=2", dry_run=True)
    with pytest.raises(ValueError, match=r"absent\.json"):
        attnjit.tune_manifest(tmp_path / "absent.json")


@pytest.mark.gpu
def test_progress_can_stop_a_run(tmp_path):
    def stop(line):
        if "timed" in line:
            raise KeyboardInterrupt

    call = inputs(8, 512, 512, 8, device="cuda")
    with pytest.raises(KeyboardInterrupt):
        attnjit.tune(*call, file=tmp_path / "tuning.json", progress=stop)
    assert list(tmp_path.glob("*.progress"))
    (kernel,) = attnjit.tune(*call, file=tmp_path / "tuning.json")
    assert kernel["ranking"][0]["microseconds"] > 0
