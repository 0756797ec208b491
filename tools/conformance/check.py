"""Runs a case through the command and judges the result."""

import math
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tools.conformance.case import Case, make_inputs
from tools.conformance.reference import expected_outputs
from tools.conformance.tensors import Tensor, Tensors, load, save

_TOLERANCES = {"BF16": 1e-2, "F16": 2e-3, "F32": 5e-5}


def _bounds(name: str, expected: list[float], tolerance: float) -> list[float]:
    if name == "lse":
        return [tolerance + 1e-6 * abs(x) if x > -math.inf else 0 for x in expected]
    # Each element is held to its own size plus the typical one.
    tolerance *= 2 if name == "out" else 5
    typical = max(math.sqrt(sum(x * x for x in expected) / max(len(expected), 1)), 0.05)
    return [tolerance * (abs(x) + 2 * typical) for x in expected]


def mismatch(name: str, found: Tensor | None, expected: Tensor, dtype: str) -> str:
    """Describes the first element out of tolerance; empty if there is none."""
    if found is None or found.shape != expected.shape:
        return f"{name}: expected the shape {expected.shape}, found {found and found.shape}"
    bounds = _bounds(name, expected.values, _TOLERANCES[dtype])
    for at, (x, y, bound) in enumerate(zip(found.values, expected.values, bounds, strict=True)):
        if x != y and not abs(x - y) <= bound:
            return f"{name}: element {at} is {x:.6g}, expected {y:.6g}"
    return ""


def _fault_of_run(
    program: Path, case: Case, source: Path, outputs: Tensors, variables: dict[str, str]
) -> str:
    result = source.with_name("out.safetensors")
    result.unlink(missing_ok=True)  # an earlier run's must not pass for this one's
    command = [str(program), "run", str(source), "-o", str(result), *case.flags()]
    run = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    if run.returncode != 0:
        return f"exit {run.returncode}: {run.stderr.strip()[-200:]}"
    found = load(result)
    if "out" in found and found["out"].dtype != (case.out_dtype or case.dtype):
        return f"out: expected the type {case.out_dtype or case.dtype}, found {found['out'].dtype}"
    faults = (
        mismatch(name, found.get(name), expected, case.dtype) for name, expected in outputs.items()
    )
    return "; ".join(filter(None, faults))


def fault(program: Path, case: Case, emulated: Sequence[str] = ()) -> str:
    """What the program gets wrong in this case; empty if nothing.

    It runs on the emulator as each architecture in `emulated`, or else once, where it would anyway.
    """
    inputs = make_inputs(case)
    outputs = expected_outputs(case, inputs)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in.safetensors")
        save(source, inputs)
        if not emulated:
            return _fault_of_run(program, case, source, outputs, {})
        return "; ".join(
            f"as {name}, {problem}"
            for name in emulated
            if (problem := _fault_of_run(program, case, source, outputs, {"ATTNJIT_EMULATE": name}))
        )
