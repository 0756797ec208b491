"""One call with both functions, as the command and the reference each take it."""

import torch
from safetensors.torch import load_file, save_file

from tests.support.checks import assert_gradients_close, assert_right, gradients_of, inputs, noise
from tests.support.reference import reference

MASK = "kv_idx < ends[q_idx] + more * h"
SCORE = """// Größere Abstände share the table's ends.
const int k = min(max(q_idx - kv_idx, -8), 8);
return gain * score + table[h][k + 8];"""

Q, K, V = inputs(queries=40, keys=56, size=16)
MATRICES = {"q": Q, "k": K, "v": V}
NAMED = {"ends": torch.arange(5, 45).int(), "table": noise(2, 17, dtype=torch.float32)}
GRAD_OUT = noise(*Q.shape, seed=7)
SIZES = "--batch=1", "--heads=2", "--head-size=16", "--queries=40", "--keys=56"
RUN = "run", "in.safetensors", "-o", "out.safetensors"


def function_flags(more=20, gain=0.5):
    return "--mask", MASK, "--score", SCORE, f"--scalar=more={more}", f"--scalar=gain={gain}"


def callables(ends, table, more=20, gain=0.5):
    return {
        "mask_mod": lambda _b, h, i, j: j < ends[i] + more * h,
        "score_mod": lambda s, _b, h, i, j: gain * s + table[h, (i - j).clamp(-8, 8) + 8],
    }


def lists_of(kind, *rows):
    """Of the kind "mask" or "full", for every batch entry and head."""
    indices = [row + [0] * (max(map(len, rows)) - len(row)) for row in rows]
    return {
        f"{kind}_block_cnt": torch.tensor([[list(map(len, rows))]]).int(),
        f"{kind}_block_idx": torch.tensor([[indices]]).int(),
    }


def write_call(folder, **tensors):
    save_file(MATRICES | tensors, folder / "in.safetensors")


def outputs_of(run, folder):
    assert run.returncode == 0, run.stderr
    return load_file(folder / "out.safetensors")


def assert_learned(outputs, ends, table, **scalars):
    """Holds the output, the LSE and the gradients of q, k, v and the table to the reference."""
    assert_right(outputs["out"], outputs["lse"], Q, K, V, **callables(ends, table, **scalars))
    table = table.double().requires_grad_()
    exact = {name: x.double() for name, x in MATRICES.items()} | callables(ends, table, **scalars)
    expected = gradients_of(reference, exact, GRAD_OUT)[2]
    (expected["table"],) = torch.autograd.grad(reference(**exact)[0], table, GRAD_OUT.double())
    assert_gradients_close({name: outputs[f"grad_{name}"] for name in expected}, expected, Q.dtype)
