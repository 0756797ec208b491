import math

import pytest

from tools.conformance.case import Case
from tools.conformance.check import fault, mismatch
from tools.conformance.groups import GROUPS
from tools.conformance.reference import expected_outputs
from tools.conformance.tensors import Tensor


@pytest.mark.parametrize(
    "case",
    [case for group in GROUPS.values() for case in group],
    ids=lambda case: case.name,
)
def test_the_command_conforms(build, case):
    assert fault(build / "attnjit", case) == ""


def test_a_fault_names_each_architecture_that_has_it(build):
    case = Case("small", (1, 2, 3, 1, 8))
    found = fault(build / "attnjit", case, ["sm_80", "nonsense"])
    assert found.startswith("as nonsense, exit ")
    assert "as sm_80" not in found


def test_the_reference_on_a_worked_example():
    columns = {"q": [1], "k": [0, 1, 2], "v": [1, 2, 6], "grad_out": [1]}
    inputs = {name: Tensor("F32", (1, len(x), 1, 1), x) for name, x in columns.items()}
    outputs = expected_outputs(Case("worked", (1, 1, 3, 1, 1), backward=True), inputs)
    for name, expected in {
        "out": [4.570933],
        "lse": [2.407606],
        "grad_q": [1.272167],
        "grad_k": [-0.321493, -0.629181, 0.950674],
        "grad_v": [0.090031, 0.244728, 0.665241],
    }.items():
        assert outputs[name].values == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("wrong", [1.1, math.nan, math.inf])
def test_a_wrong_element_is_named(wrong):
    expected, found = Tensor("F32", [2], [1, 1]), Tensor("F32", [2], [1.01, wrong])
    assert mismatch("out", found, expected, "BF16").startswith("out: element 1 ")
