"""The folders are layers, and each may include only its own files and those of lower ones."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SUFFIXES = {".c", ".cpp", ".cuh", ".h", ".hpp"}
FAMILIES = re.findall(r" DO\((\w+)\)", (ROOT / "generator/select/family_list.hpp").read_text())

# From the lowest up. Folders on one line stand side by side, and do not include each other.
LAYERS = [
    "templates/abi",
    "templates/core+ptx",
    "templates/indexing",
    "templates/functions",
    "templates/sparse",
    "templates/scores",
    "templates/epilogue",
    "templates/loops templates/tangents",
    "templates/helpers",
    "templates/sm90 templates/warp_mma",
    " ".join(f"templates/{family}" for family in FAMILIES),
    "generator/include cache",
    "generator/text",
    "generator/spec",
    "generator/emit",
    "generator/families",
    "generator/select",
    "runtime/include",
    "runtime/support",
    "runtime/cuda",
    "runtime/call",
    "runtime/plan runtime/grids",
    "runtime/launch runtime/deploy",
    "runtime/masks",
    "runtime/api",
    "runtime/reference runtime/c",
    "runtime/tuner",
    "python tools/cli tools/emulator",
]
RANKS = {folder: rank for rank, line in enumerate(LAYERS) for folder in line.split()}


def sources(*folders):
    found = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    return [path.relative_to(ROOT) for path in found if path.suffix in SUFFIXES]


def layer_of(path):
    two = re.sub(r"^templates/(core|ptx)$", "templates/core+ptx", "/".join(path.parts[:2]))
    return two if two in RANKS else path.parts[0]


def includes_of(path):
    for name in re.findall(r'^#include "(.+)"', (ROOT / path).read_text(), re.MULTILINE):
        roots = (".", "templates", "runtime/include", "generator/include")
        yield next(Path(root, name) for root in roots if (ROOT / root / name).exists())


PRODUCT = sources("templates", "generator", "cache", "runtime", "python", "tools/cli")


@pytest.mark.parametrize("top", ["templates", "generator", "cache", "runtime", "python", "tools"])
def test_includes_point_one_way(top):
    edges = [(x, y) for x in PRODUCT if x.parts[0] == top for y in includes_of(x)]
    assert edges
    upwards = [
        f"{x} includes {y}"
        for x, y in edges
        if layer_of(x) != layer_of(y) and RANKS[layer_of(y)] >= RANKS[layer_of(x)]
    ]
    assert upwards == []


def test_only_a_familys_own_folders_name_it():
    names = "|".join(FAMILIES)
    mention = re.compile(rf'families/({names})/|\b({names})::|== "({names})"')
    own = re.compile(rf"(families|^templates)/({names})/")
    others = [path for path in PRODUCT if not own.search(str(path))]
    assert len(FAMILIES) >= 4
    assert [str(path) for path in others if mention.search((ROOT / path).read_text())] == []


def test_no_folder_holds_more_than_25_sources():
    counts = Counter(path.parent for path in PRODUCT + sources("tools/emulator", "tests"))
    assert {str(folder): count for folder, count in counts.items() if count > 25} == {}


def test_the_python_package_has_no_import_cycle():
    """Imports inside functions and for the type checker count too."""
    files = {
        ".".join(path.relative_to(ROOT / "python").with_suffix("").parts): path
        for path in (ROOT / "python/attnjit").rglob("*.py*")
        if path.suffix != ".pyc"
    }
    files = {name.removesuffix(".__init__"): path for name, path in files.items()}

    def imports_of(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, path
                for name in (f"{node.module}.{alias.name}" for alias in node.names):
                    yield name if name in files else node.module

    # A module may import itself, to have another name.
    graph = {name: set(imports_of(path)) & set(files) - {name} for name, path in files.items()}
    order = list(TopologicalSorter(graph).static_order())  # which raises for a cycle, and names it
    assert order.index("attnjit._core") < order.index("attnjit._attention")
