"""Neighbourhoods from the command, from manifests and from C."""

import pytest
import torch
from safetensors.torch import save_file

from tests.cli.custom_call import RUN, lists_of, outputs_of
from tests.support.checks import assert_refused, assert_right, inputs
from tests.support.deployment import NO_GPU, report_of, write_manifest
from tests.support.grids import dense_mask, order_of

SIZES = {"grid": (11, 15), "window": (8, 6), "tile": (4, 4), "step": (4, 2), "text_before": 3}
FLAG = "--neighbourhood=grid=11x15, window=8x6, tile=4x4, step=4x2, text_before=3"
MATRICES = dict(zip("qkv", inputs(1, 168, 168), strict=True))
QUICK = {"head_size": 16, "family": "portable"}  # to compile

C_PROGRAM = r"""
#include <attnjit/attnjit.h>
#include <stdio.h>

#define CHECK(call) if (call) return fputs(attnjit_last_error(), stderr), 1

int main(void) {
  static uint16_t host[4][168 * 2 * 64];
  const int64_t shape[] = {1, 168, 2, 64};
  int64_t order[168];
  attnjit_neighbourhood sizes = {sizeof sizes, {11, 15}, {8, 6}, {4, 4}, {4, 2}, 3, 0};
  attnjit_attention call = {.struct_size = sizeof call};
  attnjit_tensor* matrices[] = {&call.q, &call.k, &call.v, &call.out};
  attnjit_neighbourhood_mask* mask;
  attnjit_buffer *buffer, *workspace;
  FILE* file = fopen("matrices", "r+b");

  CHECK(fread(host, sizeof host[0], 3, file) != 3);
  for (int i = 0; i < 4; ++i) {
    CHECK(attnjit_buffer_create(host[i], sizeof host[i], &buffer));
    *matrices[i] = (attnjit_tensor){attnjit_buffer_data(buffer), ATTNJIT_BF16, 4, shape, NULL};
  }
  CHECK(attnjit_neighbourhood_mask_create(&sizes, 0, 16, &mask));
  call.blocks = attnjit_neighbourhood_mask_blocks(mask);
  call.functions = attnjit_neighbourhood_mask_functions(mask);
  CHECK(attnjit_workspace_bytes(&call, NULL, &call.workspace_bytes));
  CHECK(attnjit_buffer_create(NULL, call.workspace_bytes, &workspace));
  call.workspace = attnjit_buffer_data(workspace);
  CHECK(attnjit_forward(&call, NULL));
  CHECK(attnjit_buffer_copy_to(buffer, host[3]));
  attnjit_neighbourhood_mask_destroy(mask);
  rewind(file);
  fwrite(host[3], sizeof host[3], 1, file);

  CHECK(attnjit_token_order(&sizes, order, 168));
  for (int i = 0; i < 168; ++i) printf("%d ", (int)order[i]);
  CHECK(attnjit_token_order(&sizes, order, 165) != ATTNJIT_BAD_INPUT);
  printf("\n%s\n", attnjit_last_error());
  sizes.window[1] = 0;
  CHECK(attnjit_neighbourhood_mask_create(&sizes, 0, 0, &mask) != ATTNJIT_BAD_INPUT || mask);
  puts(attnjit_last_error());
  return fclose(file);
}
"""


def test_a_manifest_for_one_grid_warms_a_run_on_another(command, tmp_path):
    """In the suite's cache, which has the common helpers. No other test runs this forward."""
    bounds = {f"{end}_{axis}": 168 for end in ("min", "max") for axis in ("queries", "keys")}
    call = {"neighbourhood": "grid=4x8x8,window=3x3x3", **QUICK, **bounds}
    report_of(command("warm", write_manifest(tmp_path, call), "--json"))
    matrices = {name: x[..., :16].contiguous() for name, x in MATRICES.items()}
    save_file(matrices, tmp_path / "in.safetensors")
    run = command(*RUN, FLAG, "--block-size=16", "--family=portable", ATTNJIT_NVRTC="/nonexistent")
    outputs = outputs_of(run, tmp_path)
    assert_right(outputs["out"], outputs["lse"], **matrices, mask=dense_mask(**SIZES))
    assert outputs["token_order"].tolist() == order_of(**SIZES)
    assert outputs["full_block_cnt"].shape == (1, 1, 11)


def test_flags_and_manifests_describe_the_same_call(command, tmp_path):
    def kernels(*arguments):
        return report_of(command("tune", "--dry-run", "--json", *arguments, **NO_GPU))["kernels"]

    call = {"neighbourhood": FLAG.partition("=")[2], "block_size": 32, "scalars": {"gain": 2.0}}
    manifest = write_manifest(tmp_path, call | {"score": "gain * score"})
    flags = FLAG, "--block-size=32", "--scalar=gain=2.0", "--score=gain * score"
    assert kernels(manifest) == kernels(*flags)


def test_explain_draws_the_lists(command):
    sizes = "--head-size=16", "--family=portable", "--block-size=64"
    flag = "--neighbourhood=grid=8x24,window=8x8,tile=8x8,step=8x8,text_after=32"
    drawn = report_of(command("explain", flag, *sizes, "--json"))["mask"]
    assert drawn["text"].splitlines()[:4] == ["██ · ·██", " ·██ ·██", " · ·████", "████████"]


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["explain", "--neighbourhood", ""], "--neighbourhood: expected fields"),
        (["explain", "--neighbourhood=grid=8,8,window=3,3"], "such as grid=48x80,window=7x7"),
        (["explain", "--neighbourhood=grid=8x,window=3"], "grid: expected sizes such as 6x8x8"),
        (["explain", "--neighbourhood=grid=8x8"], "--neighbourhood: window: expected a size"),
        (["explain", f"{FLAG},tiles=2x2"], "found 'tiles'"),
        (["explain", f"{FLAG},tile=2x2"], "tile: expected it once"),
        (["explain", f"{FLAG},text_after=2x2"], "text_after: expected a whole number"),
        (["explain", FLAG, "--queries=168"], "excludes"),
        (["explain", FLAG, "--tensors=lists.safetensors"], "no other mask function or block lists"),
        ([*RUN, FLAG, "--mask=true"], "excludes"),
        ([*RUN, f"{FLAG},text_after=1"], "expected its 169 tokens in both q and k, found 168"),
    ],
)
def test_the_command_refuses(command, tmp_path, arguments, phrase):
    save_file(MATRICES, tmp_path / "in.safetensors")
    save_file(lists_of("mask", [0]), tmp_path / "lists.safetensors")
    assert_refused(command(*arguments), 2, phrase)


@pytest.mark.parametrize(
    ("fields", "phrase"),
    [
        ({"keys": 64}, "neighbourhood: expected no keys beside it"),
        ({"mask": "true"}, "neighbourhood: expected no other mask function"),
        ({"block_size": 24}, "block_size: expected multiples of 16"),
        ({"neighbourhood": {"grid": [8, 8]}}, "neighbourhood: expected text"),
    ],
)
def test_a_manifest_refuses(command, tmp_path, fields, phrase):
    manifest = write_manifest(tmp_path, {"neighbourhood": "grid=8x8,window=3x3"} | fields)
    assert_refused(command("warm", manifest, "--dry-run"), 2, phrase)


def test_from_c(execute, root, build, tmp_path):
    (tmp_path / "main.c").write_text(C_PROGRAM)
    flags = f"-I{root}/runtime/include", f"-L{build}", "-lattnjit_c", f"-Wl,-rpath,{build}"
    compiled = execute("cc", "-std=c99", "-Wall", "-Wpedantic", "-Werror", "main.c", *flags)
    assert compiled.returncode == 0, compiled.stderr
    file = tmp_path / "matrices"
    file.write_bytes(torch.cat(list(MATRICES.values())).view(torch.uint8).numpy().tobytes())
    run = execute("./a.out")
    assert run.returncode == 0, run.stderr

    out = torch.frombuffer(bytearray(file.read_bytes()), dtype=torch.bfloat16)
    assert_right(out.view(3, 1, 168, 2, 64)[0], None, **MATRICES, mask=dense_mask(**SIZES))
    order, bad_count, bad_window = run.stdout.splitlines()
    assert list(map(int, order.split())) == order_of(**SIZES)
    assert bad_count == "count: expected 168, the tokens with the text, found 165"
    assert bad_window == "window: expected a size for each of the grid's 2 axes, found [8]"
