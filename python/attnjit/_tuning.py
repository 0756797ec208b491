"""Finds the fastest schedules for a call on the GPU at hand, and keeps them for later calls."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from attnjit import _core
from attnjit._arguments import arguments_of
from attnjit._options import Options
from attnjit._progress import ignore
from attnjit._tensors import capsules

if TYPE_CHECKING:
    from collections.abc import Callable

    from torch import Tensor
    from typing_extensions import Unpack


def tune(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    backward: bool = False,
    dry_run: bool = False,
    architecture: str = "",
    file: str | os.PathLike[str] = "",
    progress: Callable[[str], object] = ignore,
    **options: Unpack[Options],
) -> list[dict[str, Any]]:
    """Tunes each main kernel of `attention(q, k, v, **options)`, on random data of its own.

    Args:
        backward: Also tune the backward's kernels.
        dry_run: Only list the first round's schedules. CPU tensors will do for that.
        architecture: For a dry run; by default this machine's, or else sm_90a.
        file: For the results; by default the one that calls read.
        progress: Gets a line for each step, as `print` could.

    Returns:
        For each kernel: its name, the `ranking`, the `present` choice, `noise_microseconds`, and
        whether the fastest was `kept`.
    """
    arguments = capsules(arguments_of(q, k, v, options))
    return _core.tune(arguments, backward, dry_run, architecture, os.fsencode(file), progress)


def tune_manifest(
    manifest: str | os.PathLike[str],
    *,
    backward: bool = False,
    dry_run: bool = False,
    architecture: str = "",
    file: str | os.PathLike[str] = "",
    progress: Callable[[str], object] = ignore,
) -> list[dict[str, Any]]:
    """Likewise for every call in a manifest."""
    name = os.fsencode(manifest)
    return _core.tune(name, backward, dry_run, architecture, os.fsencode(file), progress)
