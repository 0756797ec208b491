"""Functions and block lists in the cache, in manifests and in recordings."""

import json
import re

import pytest
import torch

import attnjit
from tests.cli.custom_call import (
    GRAD_OUT,
    MASK,
    MATRICES,
    NAMED,
    RUN,
    SCORE,
    assert_learned,
    function_flags,
    lists_of,
    outputs_of,
    write_call,
)
from tests.support.checks import assert_refused, assert_right
from tests.support.deployment import advice_of, report_of, write_manifest

# Each covers a single bucket of lengths.
SHORT = {"max_queries": 64, "max_keys": 64, "min_queries": 40, "min_keys": 40}


def test_only_a_changed_body_is_a_miss(command, tmp_path):
    cache = tmp_path / "cache"

    def is_hit(mask="kv_idx < ends[q_idx] + more", score="score", ends=NAMED["ends"], more=1):
        write_call(tmp_path, ends=ends)
        flags = f"--mask={mask}", f"--score={score}", f"--scalar=more={more}", "--family=portable"
        before = set(cache.glob("*"))
        run = command(*RUN, *flags, "--json", ATTNJIT_CACHE_DIR=cache)
        outputs = outputs_of(run, tmp_path)
        reach = more if "+" in mask else -more
        assert_right(
            outputs["out"],
            outputs["lse"],
            **MATRICES,
            mask_mod=lambda _b, _h, i, j: j < ends[i.clamp(max=len(ends) - 1)] + reach,
            scale=-0.25 if "-" in score else 0.25,
        )
        assert report_of(run)["from_cache"] == (set(cache.glob("*")) == before)
        return report_of(run)["from_cache"]

    changes = [{}, {"mask": "kv_idx < ends[q_idx] - more"}, {"score": "-score"}]
    assert not any(is_hit(**change) for change in changes)
    assert is_hit(more=9)
    assert is_hit(ends=torch.tensor([50, 2, 30]).int())
    cache = cache.rename(tmp_path / "moved")
    assert all(is_hit(**change) for change in changes)


def assert_python_is_served(cache, device):
    """What `prepare` has loaded needs no cache any more."""
    named = {name: x.to(device) for name, x in NAMED.items()}
    matrices = {name: x.to(device) for name, x in MATRICES.items()}
    of_mask = {"tensors": {"ends": named["ends"]}, "scalars": {"more": 20}}
    both = {"tensors": named, "scalars": {"more": 20, "gain": 0.5}, "score_mod": SCORE}
    try:
        attnjit.configure_cache(directory=cache, compile=False)
        attnjit.prepare(**matrices, **both, mask_mod=MASK, backward=True, **SHORT)
        attnjit.configure_cache(directory=cache / "empty", compile=False)
        blocks = attnjit.build_blocks(MASK, 40, 56, heads=2, device=device, **of_mask)
        leaves = {n: x.clone().requires_grad_() for n, x in matrices.items()}
        leaves["table"] = named["table"] = named["table"].clone().requires_grad_()
        q, k, v, _ = leaves.values()
        out, lse = attnjit.attention(q, k, v, block_mask=blocks, return_lse=True, **both)
        out.backward(GRAD_OUT.to(device))
    finally:
        attnjit.configure_cache()
    outputs = {"out": out, "lse": lse} | {f"grad_{name}": x.grad for name, x in leaves.items()}
    assert_learned({name: x.cpu() for name, x in outputs.items()}, **NAMED)


def test_record_warm_and_serve(command, device, tmp_path):
    lists = lists_of("mask", [0], [0, 1], [1])
    recording = {"ATTNJIT_RECORD": tmp_path / "calls.json"}
    write_call(tmp_path, **lists)
    outputs_of(command(*RUN, "--block-size=16,32", **recording), tmp_path)
    write_call(tmp_path, grad_out=GRAD_OUT, **NAMED)
    for more in 20, 3:
        outputs_of(command(*RUN, *function_flags(more=more), **recording), tmp_path)

    calls = json.loads((tmp_path / "calls.json").read_text())["calls"]
    sizes = {"dtype": "bf16", "head_size": 16, "batch": 1, "heads": 2, "queries": 40, "keys": 56}
    tensors = {"ends": {"dtype": "i32", "shape": [40]}, "table": {"dtype": "f32", "shape": [2, 17]}}
    functions = sizes | {"mask": MASK, "score": SCORE, "tensors": tensors}
    functions["scalars"] = {"more": 20, "gain": 0.5}
    of_lists = sizes | {"with": ["block_lists"], "block_size": [16, 32]}
    assert calls == [of_lists, functions, functions | {"backward": True}]

    # As an editor on Windows would save it, with such line ends in the function too.
    calls[2]["score"] = SCORE.replace("\n", "\r\n")
    document = {"version": 1, "calls": [call | SHORT for call in calls]}
    text = json.dumps(document, indent=2, ensure_ascii=False)
    (tmp_path / "calls.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    warming = report_of(command("warm", "calls.json", "-o", "shipped", "--json"))

    lines = command("cache", "list", "shipped").stdout.splitlines()
    entries = report_of(command("cache", "list", "shipped", "--json"))["entries"]
    assert len(lines) == len(entries) == warming["kernels"]
    assert any(re.search(r'"score":"// Größere[^"]{40,60}\.\.\."', line) for line in lines)
    assert {entry["call"].get("score") for entry in entries if entry["call"]} == {None, SCORE}

    serving = {"ATTNJIT_CACHE_DIR": tmp_path / "shipped", "ATTNJIT_COMPILE": "off"}
    named = {"ends": NAMED["ends"].flip(0), "table": -NAMED["table"]}
    scalars = {"more": -4, "gain": 1.5}
    write_call(tmp_path, grad_out=GRAD_OUT, **named)
    for flags in [], ["--build-blocks=exact", "--block-size=32", "--check"]:
        run = command(*RUN, *function_flags(**scalars), *flags, **serving)
        assert_learned(outputs_of(run, tmp_path), **named, **scalars)
    write_call(tmp_path, **lists_of("mask", [0]))
    outputs = outputs_of(command(*RUN, **serving), tmp_path)
    assert_right(outputs["out"], outputs["lse"], **MATRICES)
    assert_python_is_served(tmp_path / "shipped", device)


def test_a_miss_advises_an_entry_with_the_functions(command, tmp_path):
    write_call(tmp_path, **NAMED)
    serving = {"ATTNJIT_CACHE_DIR": tmp_path / "empty", "ATTNJIT_COMPILE": "off"}
    miss = command(*RUN, *function_flags(), **serving)
    assert_refused(miss, 1, "compiling is off", "attnjit warm MANIFEST")
    advised = advice_of(miss)
    assert (advised["mask"], advised["score"]) == (MASK, SCORE)
    assert {name: type(x) for name, x in advised["scalars"].items()} == {"more": int, "gain": float}
    assert advised["tensors"]["table"] == {"dtype": "f32", "shape": [1, 1]}
    manifest = write_manifest(tmp_path, advised | SHORT)
    report_of(command("warm", manifest, "--backward", "-o", "empty", "--json"))
    assert report_of(command(*RUN, "--json", *function_flags(), **serving))["from_cache"]


def test_warm_names_the_call_whose_function_does_not_compile(command, tmp_path):
    calls = {"head_size": 16, "max_queries": 1}, {"score": "return\n  scroe;"}
    run = command("warm", write_manifest(tmp_path, *calls), "--arch=sm_80", "-o", "cache", "-j1")
    assert (run.returncode, run.stdout) == (2, "")
    assert "calls.json: call 2: expected functions that compile" in run.stderr
    assert 'score function(2): error: identifier "scroe"' in run.stderr


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        ({"mask": ""}, "mask: expected CUDA C++"),
        ({"mask": True}, "mask: expected text, found true"),
        ({"scalars": {"n": 1}}, "expected a mask or score function"),
        ({"mask": "n", "scalars": {"n": "1"}}, 'scalars: expected a number, found "1"'),
        ({"mask": "n", "scalars": {"n": 2**31}}, "an int of 32 bits, or a float"),
        ({"mask": "n", "scalars": {"a b": 1}}, "found 'a b'"),
        ({"mask": "t", "tensors": ["t"]}, "tensors: expected up to 16 tensors such as"),
        ({"mask": "t", "tensors": {"t": {"dtype": "f32"}}}, "tensors: expected tensors such as"),
        ({"mask": "t", "tensors": {"t": {"dtype": "f64", "shape": []}}}, "found 'f64'"),
        ({"mask": "t", "tensors": {"t": {"dtype": "i32", "shape": [1] * 6}}}, "5 axes at most"),
        ({"with": ["block_lists"], "block_size": 24}, "multiples of 16, found 24 by 24"),
        ({"with": ["block_lists"], "block_size": [16, 32, 64]}, "a size, or [queries, keys]"),
        ({"with": ["block_lists"], "sequences": 2}, "no block lists for packed sequences"),
    ],
)
def test_a_bad_manifest_is_refused(command, tmp_path, call, phrase):
    assert_refused(command("warm", write_manifest(tmp_path, {}, call)), 2, "call 2: ", phrase)
