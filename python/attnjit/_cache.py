"""Fills, configures and tidies the cache of compiled kernels. None of this loads PyTorch.

An empty `directory` stands for the one that calls write to.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from attnjit import _core
from attnjit._progress import ignore

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from datetime import timedelta

    Path = str | os.PathLike[str]


def _size(max_bytes: int | None) -> int | None:
    if max_bytes is not None and not (isinstance(max_bytes, int) and 0 <= max_bytes < 2**64):
        raise ValueError(f"max_bytes: expected a whole number of 0 or more, found {max_bytes!r}")
    return max_bytes


def configure_cache(
    *,
    directory: Path = "",
    read_only: Path | Iterable[Path] | None = None,
    max_bytes: int | None = None,
    compile: bool | None = None,
    record: Path = "",
) -> None:
    """Replaces the process's earlier settings. What is left out goes by the environment.

    Args:
        directory: The cache that calls read first, and write to.
        read_only: Caches that they read after it, in order.
        max_bytes: The size cap of `directory`.
        compile: If false, a kernel that no cache holds raises `NotCachedError`.
        record: A manifest that gains each new kind of call.
    """
    if isinstance(read_only, str | os.PathLike):
        read_only = [read_only]
    roots = None if read_only is None else [os.fsencode(root) for root in read_only]
    _core.configure_cache(
        os.fsencode(directory), roots, _size(max_bytes), compile, os.fsencode(record)
    )


def warm(
    manifest: Path,
    *,
    architectures: str | Iterable[str] = (),
    directory: Path = "",
    backward: bool = False,
    jvp: bool = False,
    double_backward: bool = False,
    dry_run: bool = False,
    jobs: int = 0,
    progress: Callable[[str], object] = ignore,
) -> dict[str, Any]:
    """Compiles every kernel that a manifest's calls can need. It needs no GPU.

    Args:
        manifest: A JSON file of calls, or another cache's directory.
        architectures: By default this machine's, or else sm_90a.
        backward: Also warm the backward of every call that has one.
        jvp: Likewise for the JVP.
        double_backward: Likewise for the double backward. It includes the other two.
        dry_run: Only count the kernels.
        jobs: Compiles at a time; by default one for each core.
        progress: Gets a line for each step, as `print` could.

    Returns:
        The `directory`, how many `kernels` are needed, and how many of them were `missing`.
    """
    names = [architectures] if isinstance(architectures, str) else list(architectures)
    stages = backward, jvp, double_backward
    return _core.warm(
        os.fsencode(manifest), names, os.fsencode(directory), *stages, dry_run, jobs, progress
    )


def list_cache(directory: Path = "") -> list[dict[str, Any]]:
    """Verifies each entry, and gives its `call`, `pass`, `bytes`, `damaged` and more."""
    return _core.list_cache(os.fsencode(directory))


def prune_cache(
    directory: Path = "",
    *,
    max_bytes: int | None = None,
    max_age: timedelta | None = None,
    damaged: bool = False,
) -> dict[str, int]:
    """Deletes entries, the oldest first, and counts their `files` and `bytes`.

    With none of the three criteria, the size cap applies.
    """
    seconds = None if max_age is None else int(max_age.total_seconds())
    return _core.prune_cache(os.fsencode(directory), _size(max_bytes), seconds, damaged)


def clear_cache(directory: Path = "") -> dict[str, int]:
    """Likewise for all entries. Files that lack attnjit's own names stay."""
    return _core.clear_cache(os.fsencode(directory))
