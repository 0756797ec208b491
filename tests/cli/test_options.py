"""Every row of runtime/call/options.hpp reaches every interface. Nothing here compiles a kernel.

A row needs no line here, unless an interface gives it a name or a form of its own.
"""

import json
import re

import pytest
import torch

import attnjit
from attnjit import _core
from attnjit._options import Options
from tests.support.checks import assert_refused, inputs
from tests.support.deployment import CHECKED_RUN, write_inputs, write_manifest

SAMPLES = {name: json.loads(sample) for name, sample in _core.option_samples().items()}
KEYWORDS = {"mask": "mask_mod", "score": "score_mod", "block_size": "block_mask"}

# The family of the samples declines this, and a refusal lists what `explain` would.
ODD_SIZE = 13

C_FIELDS = {
    "causal": "call.causal = ATTNJIT_CAUSAL_TOP_LEFT",
    "window": "call.window = (attnjit_window){{true, {0[0]}, {0[1]}}}",
    "dropout": "call.dropout_rate = {0}",
    "out_dtype": "call.out.dtype = ATTNJIT_F32",
    "mask": 'functions.mask = "{0}"',
    "score": 'functions.score = "{0}"',
    "block_size": "blocks.query_block = {0[0]}, blocks.key_block = {0[1]}",
    "family": 'call.family = "{0}"',
}

C_PROGRAM = """#include <attnjit/attnjit.h>
#include <stdio.h>
#define SET(field, x) \\
  field = _Generic(field, attnjit_optional_float: (attnjit_optional_float){true, x}, default: x)
int main(void) {
  const int64_t sizes[] = {1, 70, 2, %d};
  attnjit_functions functions = {sizeof functions};
  attnjit_block_lists blocks = {sizeof blocks};
  attnjit_attention call = {sizeof call, .blocks = &blocks, .functions = &functions};
  call.q = call.k = call.v = (attnjit_tensor){NULL, ATTNJIT_BF16, 4, sizes, NULL};
  %s;
  char* json;
  if (attnjit_explain(&call, NULL, &json) != ATTNJIT_OK) puts(attnjit_last_error());
}
"""


def flag_of(name):
    return "--" + name.replace("_", "-")


def flags_of(values):
    def text(value):
        return ",".join(map(str, value)) if isinstance(value, list) else value

    return [flag_of(name) + ("" if x is True else f"={text(x)}") for name, x in values.items()]


def assert_lists_the_samples(refusal):
    lines = refusal.partition("The call has:")[2].strip().splitlines()
    found = dict(line.strip().split(": ", 1) for line in lines if not re.search(r": \w+ \[", line))
    found = {name.removesuffix(" function"): text for name, text in found.items()}
    for name, text in found.items():
        if not isinstance(SAMPLES[name], str):
            found[name] = json.loads(text.replace("(", "[").replace(")", "]"))
    assert found == SAMPLES, refusal


def test_c_takes_every_option(execute, root, build, tmp_path):
    statements = [
        C_FIELDS[name].format(x) if name in C_FIELDS else f"SET(call.{name}, {json.dumps(x)})"
        for name, x in SAMPLES.items()
    ]
    (tmp_path / "all.c").write_text(C_PROGRAM % (ODD_SIZE, ";\n  ".join(statements)))
    paths = f"-I{root}/runtime/include", f"-L{build}", f"-Wl,-rpath,{build}"
    compiled = execute("cc", "-std=c11", "all.c", *paths, "-lattnjit_c", "-o", "all")
    assert compiled.returncode == 0, compiled.stderr
    assert_lists_the_samples(execute("./all").stdout)


def test_python_takes_every_option(device):
    options = {KEYWORDS.get(name, name): x for name, x in SAMPLES.items()}
    counts = torch.zeros(1, 1, 1, dtype=torch.int32, device=device)
    options["block_mask"] = attnjit.BlockLists(
        counts, counts[..., None], block_size=SAMPLES["block_size"]
    )
    options["out_dtype"] = torch.float32
    with pytest.raises(ValueError, match="no kernel family serves") as refusal:
        attnjit.explain(*inputs(size=ODD_SIZE, device=device), **options)
    assert_lists_the_samples(str(refusal.value))


@pytest.mark.parametrize("action", ["explain", "warm"])
def test_the_command_takes_every_option(command, action):
    assert_lists_the_samples(command(action, f"--head-size={ODD_SIZE}", *flags_of(SAMPLES)).stderr)


def test_a_manifest_takes_every_option(command, tmp_path):
    manifest = write_manifest(tmp_path, SAMPLES | {"head_size": ODD_SIZE})
    assert_lists_the_samples(command("warm", manifest, "--dry-run").stderr)


def test_a_recording_has_the_calls_own_values(command, tmp_path):
    def recorded(values, *flags):
        variables = {"ATTNJIT_RECORD": "calls.json", "ATTNJIT_CACHE_DIR": tmp_path / "empty"}
        run = command(*CHECKED_RUN, *flags_of(values), *flags, **variables, ATTNJIT_COMPILE="off")
        assert_refused(run, 1, "compiling is off")
        return json.loads((tmp_path / "calls.json").read_text())["calls"][-1]

    write_inputs(tmp_path)
    sizes = {"dtype": "bf16", "head_size": 16, "batch": 1, "heads": 1, "queries": 1, "keys": 9}
    own = SAMPLES | {"causal": "bottom-right", "window": [2**62 + 1, -1], "family": "portable"}
    own |= {"softcap": 2.7, "dropout": 0.3, "masked_score": -7, "score": "score * gain + n"}
    entry = recorded(own, "--scalar=gain=3.0", "--scalar=n=4")
    assert json.dumps(entry.pop("scalars")) == '{"gain": 3.0, "n": 4}'
    assert entry == sizes | own
    assert recorded({"masked_score": "-inf"}) == sizes  # which JSON cannot hold


def test_the_types_and_the_manual_name_every_option(root):
    declared = Options.__annotations__
    assert [name for name in SAMPLES if KEYWORDS.get(name, name) not in declared] == []
    assert [name for name in declared if f"\n    {name}: " not in attnjit.attention.__doc__] == []
    flags, fields = ((root / f"docs/{page}.md").read_text() for page in ("cli", "manifests"))
    assert [name for name in SAMPLES if not re.search(f"`{flag_of(name)}[ =`]", flags)] == []
    assert [name for name in SAMPLES if f"`{name}`" not in fields] == []


@pytest.mark.parametrize("value", [3, torch.ones(1)])
@pytest.mark.parametrize("name", ["soft_cap", "own_tensors.table"])
def test_the_binding_refuses_a_name_that_it_does_not_know(name, value, device):
    """A program that a later release exported may have one."""
    is_tensor = isinstance(value, torch.Tensor)
    forms = [(x, "tensor") for x in "qkv"] + [(name, "tensor" if is_tensor else "integer")]
    tensors = [*inputs(device=device), *([value.to(device)] if is_tensor else [])]
    assert attnjit.attention  # which registers the operator
    with pytest.raises(TypeError, match=f"unknown argument '{name}'"):
        torch.ops.attnjit.attention(tensors, [] if is_tensor else [3], [], repr((1, forms)), False)


def test_the_command_spells_choices_as_manifests_do(command):
    flags = "--causal=Top_Left", "--family=PORTABLE", "--with=Key-Mask,sinks", "--pass=DQ"
    source = command("generate", *flags, "--emit=Source").stdout
    plain = "--causal=top-left", "--family=portable", "--with=key_mask,sinks", "--pass=dq"
    assert "_causal_key_mask" in source
    assert source == command("generate", *plain).stdout
    assert_refused(command("generate", "--with=bais"), 2, "--with: ", "(did you mean 'bias'?)")


def test_an_empty_family_forces_none(command):
    flags = "generate", "--arch=sm_90a"
    assert "hopper::forward" in command(*flags, "--family", "").stdout
