"""What users install: the wheel, and what `cmake --install` lays out and someone then moves."""

import shlex
import subprocess
import sys
import sysconfig

import pytest

from tests.conftest import BUILD, ON_GPU, ROOT
from tests.support.deployment import write_manifest

SERVED = "2 keys: 0.5\n20 keys: 9.5\n200 keys: 99.5\n"

pytestmark = pytest.mark.skipif(
    not (BUILD / "cmake_install.cmake").exists(), reason="needs the tree that CMake built in"
)


@pytest.fixture
def succeed(execute):
    def run(*command, **variables):
        result = execute(*command, **variables)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "moved")


def test_find_package_and_a_warmed_cache_without_nvrtc(succeed, execute, prefix, root, tmp_path):
    succeed("cmake", "-GNinja", "-S", root / "examples", "-B.", f"-DCMAKE_PREFIX_PATH={prefix}")
    succeed("cmake", "--build", ".")
    assert succeed("./example_forward").endswith("query 199: 99.5\n")

    alone = {"ATTNJIT_NVRTC": "/nonexistent", "ATTNJIT_CACHE_DIR": "own"}
    miss = execute("./example_serve", "kernels", **alone)
    assert (miss.returncode, 'Add {"causal"' in miss.stderr) == (3, True)
    write_manifest(tmp_path, {"head_size": 64, "causal": "bottom-right", "max_queries": 1})
    succeed(prefix / "bin/attnjit", "warm", "calls.json", "-o", "kernels")
    assert succeed("./example_serve", "kernels", **alone) == SERVED
    succeed(prefix / "bin/attnjit", "doctor")


def test_pkg_config(succeed, prefix, root):
    (packages,) = prefix.rglob("pkgconfig")
    flags = succeed("pkg-config", "--cflags", "--libs", "attnjit_c", PKG_CONFIG_PATH=packages)
    strict = "-std=c99", "-Wall", "-Wpedantic", "-Werror"
    succeed("cc", *strict, root / "examples/serve.c", *shlex.split(flags))
    assert succeed("./a.out", LD_LIBRARY_PATH=packages.parent) == SERVED


def test_only_public_symbols_are_exported(succeed, prefix):
    headers = "".join(header.read_text() for header in (prefix / "include/attnjit").iterdir())
    for library, start in (("libattnjit.so", "attnjit::"), ("libattnjit_c.so", "attnjit_")):
        (file,) = prefix.rglob(library)
        names = succeed("nm", "-DCj", "--defined-only", file).splitlines()
        assert len(names) > 15
        for name in names:
            own = name.split("(")[0].split("[")[0].split()[-1]
            assert own.startswith(start), name
            assert all(part in headers for part in own.split("::")), name


FRAMEWORKS = """
import sys
import numpy as np
import attnjit.jax

v = np.arange(20, dtype="float16").repeat(64).reshape(1, 20, 1, 64)
if sys.argv[1] == "cpu":  # This JAX may have no CUDA plugin.
    print(attnjit.jax.dot_product_attention(0 * v, v, v).mean())
assert "torch" not in sys.modules and attnjit.__file__.startswith(sys.prefix)

import torch

v = torch.tensor(v, device=sys.argv[1])
print(attnjit.attention(0 * v, v, v).mean().item())
"""


@pytest.mark.skipif(ROOT / "build" != BUILD, reason="tools/wheel packs build/")
def test_the_wheel_runs_outside_the_checkout(succeed, execute, root, device, tmp_path):
    succeed(root / "tools/wheel", "--from-build", "dist", ATTNJIT_SKIP_BUILD=1)
    (wheel,) = (tmp_path / "dist").glob("attnjit-*-manylinux_*.whl")
    python, alone = tmp_path / "own/bin/python", {"PYTHONPATH": ""}
    succeed(sys.executable, "-m", "venv", "--without-pip", "own")
    install = "install", "--no-index", "--no-compile", wheel  # so it must depend on nothing
    succeed(sys.executable, "-m", "pip", "--python", python, *install, **alone)

    succeed("own/bin/attnjit", "doctor", **alone)
    without_torch = execute(python, "-c", "from attnjit import attention", **alone)
    assert "pip install 'attnjit[torch]'" in without_torch.stderr

    folders = "import attnjit; print(attnjit.get_include(), attnjit.get_library_dir(), sep='\\n')"
    headers, libraries = succeed(python, "-c", folders, **alone).splitlines()
    flags = f"-I{headers}", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lattnjit_c"
    succeed("cc", root / "examples/serve.c", *flags)
    assert succeed("./a.out") == SERVED

    printed = succeed(python, "-c", FRAMEWORKS, device, PYTHONPATH=sysconfig.get_path("purelib"))
    assert printed.split() == ["9.5"] * (1 if ON_GPU else 2)
