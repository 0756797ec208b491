"""Functions and block lists in attnjit run, explain, generate, bench and tune."""

import re
from xml.etree import ElementTree

import pytest
import torch

from tests.cli.custom_call import (
    GRAD_OUT,
    MASK,
    MATRICES,
    NAMED,
    RUN,
    SCORE,
    SIZES,
    assert_learned,
    function_flags,
    lists_of,
    outputs_of,
    write_call,
)
from tests.support.checks import assert_refused, assert_right
from tests.support.deployment import NO_GPU, report_of, write_manifest

MAY_EMULATE = NO_GPU | {"ATTNJIT_EMULATE": ""}
FROM_FILE = *SIZES, "--tensors=in.safetensors"
LISTS = lists_of("mask", [1], [], [0]) | lists_of("full", [0], [], [1])
LIST_BLOCKS = "--block-size=16, 32"


def listed(outputs, kind):
    """For each head, the blocks of each row."""
    counts, indices = (outputs[f"{kind}_block_{part}"][0].tolist() for part in ("cnt", "idx"))
    return [
        [row[:count] for count, row in zip(*head, strict=True)]
        for head in zip(counts, indices, strict=True)
    ]


def test_run_gives_a_tensor_its_gradient_with_built_lists_and_without(command, tmp_path):
    write_call(tmp_path, grad_out=GRAD_OUT, **NAMED)
    outputs = outputs_of(command(*RUN, *function_flags()), tmp_path)
    assert sorted(outputs) == ["grad_k", "grad_q", "grad_table", "grad_v", "lse", "out"]
    assert_learned(outputs, **NAMED)

    built = command(*RUN, *function_flags(), "--build-blocks=exact", "--block-size=16", "--check")
    outputs = outputs_of(built, tmp_path)
    assert_learned(outputs, **NAMED)
    assert listed(outputs, "full") == [[[], [0], [0, 1]], [[0], [0, 1], [0, 1, 2, 3]]]
    assert listed(outputs, "mask") == [[[0, 1], [1, 2], [2]], [[1, 2], [2, 3], []]]


def test_five_points_miss_a_row_that_exact_building_finds(command, tmp_path):
    ends = torch.zeros(40).int().index_fill(0, torch.tensor(3), 56)
    write_call(tmp_path, **NAMED | {"ends": ends})
    for how, first_row in [("exact", [0, 1, 2, 3]), ("five-points", [])]:
        run = command(*RUN, *function_flags(more=0), f"--build-blocks={how}", "--block-size=16")
        assert listed(outputs_of(run, tmp_path), "mask")[0] == [first_row, [], []]


def test_run_takes_lists_from_its_file(command, tmp_path):
    write_call(tmp_path, **LISTS)
    outputs = outputs_of(command(*RUN, LIST_BLOCKS), tmp_path)
    shown = (torch.arange(40) // 16 != 1)[:, None]
    assert_right(outputs["out"], outputs["lse"], **MATRICES, mask=shown)


@pytest.mark.parametrize(
    ("tensors", "flags", "phrase"),
    [
        ({}, ["--mask", ""], "--mask: expected CUDA C++, found nothing"),
        ({}, ["--score=score * n", "--scalar=n"], "--scalar: expected NAME=VALUE"),
        ({}, ["--score=score * n", "--scalar=n=0,5"], "found 'n=0,5'"),
        ({}, ["--score=score * n", "--scalar=n=2147483648"], "an int of 32 bits or a float"),
        ({}, ["--score=score * n", "--scalar=n=1", "--scalar=n=2"], "n: expected one tensor or"),
        ({}, ["--mask=true", "--scalar=h=1"], "h: expected another name"),
        ({}, ["--scalar=n=1"], "expected a mask or score function"),
        ({}, ["--build-blocks=exact"], "--build-blocks: expected --mask"),
        ({}, ["--mask=true", "--build-blocks=fast"], "five-points"),
        ({}, ["--mask=true", "--build-blocks=exact", "--block-size=24"], "multiples of 16"),
        ({}, ["--block-size=64x128"], "--block-size: expected a whole number from 1 up"),
        (NAMED, ["--mask=kv_idx < ends[q_idx]"], "unknown tensor 'table'"),
        ({"bias": NAMED["table"]}, ["--score=score + bias[h][0]"], "bias: the call has its own"),
        ({"tensors.n": NAMED["ends"]}, ["--mask=n[0]"], "expected a name without 'tensors.'"),
        (LISTS, ["--mask=true", "--build-blocks=exact", LIST_BLOCKS], "neither lists nor"),
        (LISTS, [], "other blocks than 128 by 128"),
        (LISTS | lists_of("full", [1], [], []), [LIST_BLOCKS], "expected each block once"),
        (lists_of("mask", [2], [], []), [LIST_BLOCKS], "a block from 0 to 1, found 2"),
    ],
)
def test_run_refuses(command, tmp_path, tensors, flags, phrase):
    write_call(tmp_path, **tensors)
    assert_refused(command(*RUN, *flags), 2, phrase)
    assert not (tmp_path / "out.safetensors").exists()


@pytest.mark.parametrize(
    ("action", "flag", "text", "place"),
    [
        (RUN, "--mask", "// Meine Maske\r\nreturn q_idx >= kv_index;", "mask function(2)"),
        (["explain"], "--score", "score + kv_index", "score function(1)"),
    ],
)
def test_a_compile_error_points_at_the_text(command, tmp_path, action, flag, text, place):
    write_call(tmp_path)
    run = command(*action, flag, text)
    assert (run.returncode, run.stdout) == (2, "")
    _, error, line, caret = run.stderr.strip().splitlines()
    assert error == f'{place}: error: identifier "kv_index" is undefined'
    assert (line.strip(), caret.index("^")) == (text.splitlines()[-1], line.index("kv_index"))


def blocks_in(svg, kind):
    """Each one's row and column."""
    path = ElementTree.parse(svg).find(f"{{http://www.w3.org/2000/svg}}path[@class='{kind}']")
    runs = (map(int, run) for run in re.findall(r"M(\d+) (\d+)H(\d+)", path.get("d")))
    return [(row, column) for first, row, end in runs for column in range(first, end)]


def test_explain_draws_a_function_on_the_file_that_run_takes(command, tmp_path):
    write_call(tmp_path, grad_out=GRAD_OUT, **NAMED)
    call = "explain", *FROM_FILE, *function_flags(), "--arch=sm_90a"
    run = command(*call, "--svg=mask.svg", "--block-size=32")
    report, picture = run.stdout.split("\n\n")
    assert picture.splitlines() == [
        "▒▒▒▒ · ·",
        "██▒▒▒▒ ·",
        "████▒▒ ·",
        "density 66.7%: 3 full and 5 partial blocks of 12, each 16 queries by 16 keys",
    ]
    assert "--block-size applies to block lists" in run.stderr
    assert blocks_in(tmp_path / "mask.svg", "full") == [(1, 0), (2, 0), (2, 1)]
    assert blocks_in(tmp_path / "mask.svg", "partial") == [(0, 0), (0, 1), (1, 1), (1, 2), (2, 2)]
    assert re.findall(r"tensors\.(\w+)", report) == ["ends", "table"]
    assert f"\n{'':21}{SCORE.splitlines()[-1]}\n" in report

    other = report_of(command(*call, "--draw-head=1", "--json"))["mask"]
    assert (other["full_blocks"], other["partial_blocks"], other["density"]) == (7, 4, 11 / 12)
    assert_refused(command(*call, "--draw-batch=1"), 2, "one of 1 batch entries")

    undrawn = command(*call, "--json", **NO_GPU)
    assert "mask" not in report_of(undrawn)
    assert "no picture: there is no GPU" in undrawn.stderr
    assert_refused(command(*call, "--svg=none.svg", **NO_GPU), 2, "--svg: there is no GPU")


def test_explain_draws_lists_without_a_gpu(command, tmp_path):
    write_call(tmp_path, **LISTS)
    drawn = report_of(command("explain", *FROM_FILE, LIST_BLOCKS, "--json", **MAY_EMULATE))["mask"]
    assert drawn["text"].splitlines()[:3] == ["██▒▒", " · ·", "▒▒██"]
    assert (drawn["query_block"], drawn["key_block"]) == (16, 32)
    unknown = command("explain", *SIZES, "--with=block_lists", "--svg=none.svg", **MAY_EMULATE)
    assert_refused(unknown, 2, "give them with --tensors")
    assert not (tmp_path / "none.svg").exists()


def test_generate_bakes_in_the_text_and_no_value(command, tmp_path):
    write_call(tmp_path, **NAMED)

    def source(*flags, **scalars):
        run = command("generate", *FROM_FILE, *function_flags(**scalars), *flags, **NO_GPU)
        assert run.returncode == 0, run.stderr
        return run.stdout

    assert MASK in source()
    assert SCORE in source("--pass=dtensor")
    assert source() == source(more=-3, gain="1e-3f") != source(gain=1)
    assert_refused(command("generate", "--pass=build_blocks"), 2, "needs --mask")
    assert_refused(command("generate", *FROM_FILE, "--mask=true"), 2, "a tensor that --mask or")


def test_tune_lists_the_same_kernels_for_flags_and_for_a_manifest(command, tmp_path):
    def kernels(*arguments):
        run = command("tune", "--dry-run", "--backward", "--json", *arguments, **NO_GPU)
        return report_of(run)["kernels"]

    write_call(tmp_path, **NAMED)
    of_functions = kernels(*FROM_FILE, *function_flags())
    of_lists = kernels(*SIZES, "--with=block_lists", "--block-size=16")
    assert [k["kernel"].split("_")[1] for k in of_functions] == ["forward", "dq", "dkv", "dtensor"]
    assert of_lists[0]["kernel"] == "attnjit_forward_bf16_d16_block_lists_few_tiles"
    assert {tried["family"] for tried in of_lists[0]["ranking"]} == {"hopper", "portable"}

    sizes = {"head_size": 16, "queries": 40, "keys": 56}
    tensors = {"ends": {"dtype": "i32", "shape": [40]}, "table": {"dtype": "f32", "shape": [2, 17]}}
    functions = {"mask": MASK, "score": SCORE, "scalars": {"more": 1, "gain": 2.0}}
    manifest = write_manifest(
        tmp_path,
        sizes | functions | {"tensors": tensors},
        sizes | {"with": ["block_lists"], "block_size": 16},
    )
    assert kernels(manifest) == of_functions + of_lists


@pytest.mark.gpu
def test_bench_counts_only_the_blocks_that_are_shown(command):
    call = "bench", "--json", "--batch=2", "--heads=8", "--queries=1024", "--repeats=3"
    for flags in [], ["--build-blocks=exact"]:
        run = command(*call, "--mask=q_idx / 256 == kv_idx / 256", *flags)
        (result,) = report_of(run)["results"]
        operations = 4 * 2 * 8 * 1024 * 256 * 128
        assert result["tflops"] * result["microseconds"] == pytest.approx(operations / 1e6)
