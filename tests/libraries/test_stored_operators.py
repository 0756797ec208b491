"""The operators take the arguments that programs exported in format 1 hold.

The stored file has them as they were written, with names in place of the tensors.
It must never be written again.
"""

import json
from pathlib import Path

import pytest
import torch

from attnjit import attention, dropout_mask  # noqa: F401, since it registers the operators
from tests.support.checks import (
    assert_gradients_close,
    assert_right,
    gradients_of,
    inputs,
    noise,
)
from tests.support.reference import reference

STORED = Path(__file__).parent.parent / "stored/version_1/operators.json"


def tensors_of(device):
    q, k, v = inputs(device=device)

    def integers(values):
        return torch.tensor(values, dtype=torch.int32, device=device)

    return {
        "q": q,
        "k": k,
        "v": v,
        "grad_out": noise(*q.shape, device=device, seed=7),
        "bias": noise(70, 150, device=device, seed=3),
        "mask": noise(1, 1, 70, 150, device=device, seed=4) > -1,
        "key_mask": noise(1, 150, device=device, seed=5) > -1,
        "per_head": torch.tensor([0.5, 0.25], device=device),
        "q_starts": integers([0, 30, 70]),
        "kv_starts": integers([0, 60, 150]),
        "kv_lengths": integers([50, 90]),
        "block_counts": integers([[[1]]]),
        "block_indices": integers([[[[0]]]]),
    }


def meaning_of(name, x):
    """The reference's options for a stored call."""
    return {
        "band": {"causal": "top-left", "window": (9, 0), "scale": 0.1, "bias": x["bias"]}
        | {"dropout": 0.25, "dropout_state": (2**63 + 5, 1)},
        "packed": {own: x[own] for own in ("q_starts", "kv_starts", "kv_lengths")}
        | {"causal": "bottom-right", "softcap": 5.0, "sinks": x["per_head"]},
        "masks": {"mask": x["mask"], "key_mask": x["key_mask"], "masked_score": -3.0},
        "functions": {
            "mask_mod": lambda _b, _h, i, j: (j <= i + 80) & (j < 128),
            "score_mod": lambda s, _b, h, _i, _j: s * x["per_head"][h] * 1.5,
        },
    }[name]


def arguments_of(stored, tensors):
    names, *others = stored
    return [tensors[name] for name in names], *others


@pytest.mark.parametrize("name", ["band", "packed", "masks", "functions"])
def test_stored_arguments_give_the_right_results(device, name):
    stored, tensors = json.loads(STORED.read_text())[name], tensors_of(device)
    matrices, options = {own: tensors[own] for own in "qkv"}, meaning_of(name, tensors)
    if "dropout" in options:
        options["keep"] = dropout_mask(**matrices, **options)
        del options["dropout_state"]

    out, lse, statistics = torch.ops.attnjit.attention(*arguments_of(stored["attention"], tensors))
    assert_right(out, lse, **matrices, **options)

    tensors |= {"out": out, "statistics": statistics}
    arguments = arguments_of(stored["attention_backward"], tensors)
    found = torch.ops.attnjit.attention_backward(*arguments)
    exact = {own: x.double() for own, x in matrices.items()} | options
    expected = gradients_of(reference, exact, tensors["grad_out"])[2]
    expected = {own: expected[own] for own in arguments[-1].split()}
    assert_gradients_close(dict(zip(expected, found, strict=True)), expected, out.dtype)
