"""The manual's code blocks: Python runs, C and C++ compile, and commands print what they show."""

import json
import re
import shlex
import shutil
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest
import torch

import attnjit
from tests.support.checks import inputs, noise

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(*languages):
    """Each as its page's name and its text."""
    return [
        pytest.param(page.stem, text, id=f"{page.stem}-{index}")
        for page in PAGES
        for index, (language, text) in enumerate(
            re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
        )
        if language in languages
    ]


def names_for(text, device):
    """What a Python block takes for granted."""
    length = 4096 if "4096, 4096" in text else 32
    q, k, v = inputs(4, length, length, device=device)
    if "[B, N, H, S, D]" in text:
        q = k = v = noise(1, 2, 2, 32, 16, device=device)
        bias, mask = noise(1, 1, 2, 32, 32, device=device), torch.ones(1, 2, 32, device=device)
        return {"q": q, "k": k, "v": v, "bias": bias, "mask": mask}
    table = torch.zeros(2, 128, device=device, requires_grad=True)
    functions = {"prefix_lm": lambda b, h, i, j: j <= i, "relative": lambda s, b, h, i, j: s + 1}
    return {"q": q, "k": k, "v": v, "prefix": q.new_ones(4).int(), "table": table, **functions}


@pytest.mark.parametrize(("page", "text"), [x for x in blocks("python") if x.values[0] != "jax"])
def test_python(page, text, device, monkeypatch, request):
    """JAX's page runs with JAX's own tests."""
    if device == "cpu":  # at sizes that suit the emulator, and without Inductor's long start
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
        text = text.replace("4096, 16, 128", "32, 2, 64").replace("8192", "32")
        text = text.replace("4096", "32").replace('"cuda"', '"cpu"')
        text = re.sub(r"(attnjit\.(build_blocks|trace)\(.*)\)", r"\1, device='cpu')", text)
    video = "(30, 48, 80), (18, 24, 24), (6, 8, 8), 256"
    text = text.replace(video, "(2, 3, 4), (1, 2, 2), (1, 2, 2), 8")  # for the 32 tokens of q
    names = {"attnjit": attnjit, "torch": torch} | names_for(text, device)
    if "attnjit.distributed" in text:
        request.getfixturevalue("one_rank")
        names["tokens"] = names["positions"] = torch.arange(32)[None]
    if "generate_batch" in text:
        names["model"] = import_module("tests.libraries.test_continuous_batching").model_of(
            "llama", device
        )
        text += "out = torch.tensor([x.generated_tokens[3] for x in results.values()]).max()"
    exec(text, names)
    out = names["out"] if "out" in names else names["attend"](*(names[x] for x in "qkv"))
    assert out.isfinite().all(), page


CPP_CONTEXT = """#include <attnjit/attnjit.hpp>
using attnjit::DType;
void* allocate(std::size_t);
extern attnjit::Attention call;
void example(void* q, void* k, void* v, void* out, attnjit::Stream stream, void* statistics,
             void* slopes, std::int64_t batch, std::int64_t heads, std::int64_t queries,
             attnjit::Input grad_out, attnjit::Output grad_q, attnjit::Output grad_k,
             attnjit::Output grad_v, attnjit::Input tangent_q, attnjit::Input tangent_k,
             attnjit::Output tangent_out, attnjit::Output tangent_lse) {
%s}
"""

C_CONTEXT = """#include <attnjit/attnjit.h>
#include <stdio.h>
void example(void* q, void* k, void* v, void* out, attnjit_stream stream) {
%s}
"""

INCLUDES = [f"-I{ROOT / folder}/include" for folder in ("runtime", "generator")]


@pytest.mark.parametrize(("page", "text"), blocks("cpp"))
def test_cpp(page, text, execute, tmp_path):
    (tmp_path / "block.cpp").write_text(text if "#include" in text else CPP_CONTEXT % text)
    run = execute("c++", "-std=c++20", "-fsyntax-only", *INCLUDES, "block.cpp")
    assert run.returncode == 0, f"{page}: {run.stderr}"


@pytest.mark.parametrize(("page", "text"), blocks("c"))
def test_c(page, text, execute, tmp_path):
    (tmp_path / "block.c").write_text(C_CONTEXT % text)
    run = execute("cc", "-std=c99", "-Werror", "-fsyntax-only", *INCLUDES, "block.c")
    assert run.returncode == 0, f"{page}: {run.stderr}"


@pytest.mark.parametrize(("page", "text"), blocks("console"))
def test_transcripts(page, text, command):
    typed, *shown = text.splitlines()
    printed = command(*shlex.split(typed)[2:]).stdout.splitlines()
    assert [line for line in shown if line not in (*printed, "...")] == [], page


@pytest.mark.parametrize(("page", "text"), [x for x in blocks("sh") if "attnjit " in x.values[1]])
def test_commands(page, text, command, execute, tmp_path):
    """Those that would time or compile for long must get as far as their work."""
    for folder in "examples", "generator", "tools":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "calls.json").write_text('{"version": 1, "calls": [{"head_size": 64}]}')
    for name in "a.json", "b.json":
        (tmp_path / name).write_text('{"version": 1, "entries": []}')
    for program, *arguments in (shlex.split(line, comments=True) for line in text.splitlines()):
        if "tools.conformance.sample" in arguments:
            assert execute(program, *arguments).returncode == 0
        if program != "attnjit":
            continue
        if arguments[0] in ("warm", "tune") and not {"--dry-run", "--merge"} & set(arguments):
            arguments.append("--dry-run")
        run = command(*arguments, ATTNJIT_EMULATE="sm_90a", ATTNJIT_TUNING="tuning.json")
        assert run.returncode == 0 or (arguments[0] == "bench" and "GPU" in run.stderr), (
            page,
            run.stderr,
        )


@pytest.mark.parametrize(("page", "text"), blocks("json", "jsonc"))
def test_files(page, text, command, tmp_path):
    (tmp_path / "file.json").write_text(text)
    if page == "manifests":
        run = command("warm", "file.json", "--dry-run")
        assert run.returncode == 0, run.stderr
    else:
        command("tune", "--merge", "file.json", "-o", "merged.json")
        merged = json.loads((tmp_path / "merged.json").read_text())
        assert len(merged["entries"]) == len(json.loads(text)["entries"])


def test_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings}

    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, file, anchor)
