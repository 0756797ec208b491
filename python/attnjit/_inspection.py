"""Calls that take the options of `attention`, and load or show what it would use."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from attnjit import _core
from attnjit._arguments import arguments_of
from attnjit._options import Options
from attnjit._tensors import capsule, capsules, key_count, row_shape, stream_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


def prepare(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    backward: bool = False,
    jvp: bool = False,
    double_backward: bool = False,
    min_queries: int = 0,
    max_queries: int | None = None,
    min_keys: int = 0,
    max_keys: int | None = None,
    **options: Unpack[Options],
) -> None:
    """Loads every kernel that calls with these features need, so that they never compile later.

    That holds for any batch size, head count and scale, for strides that are aligned to 16 bytes
    just when these are, and for lengths within the given ones; by default, for all lengths.
    `backward` includes the gradients' kernels, and `jvp` those of forward-mode derivatives.
    `double_backward` includes both, and those of the gradients of either.
    """
    queries = min_queries, sys.maxsize if max_queries is None else max_queries
    keys = min_keys, sys.maxsize if max_keys is None else max_keys
    arguments = capsules(arguments_of(q, k, v, options))
    _core.prepare(arguments, backward, jvp, double_backward, queries, keys, stream_of(q))


def explain(q: Tensor, k: Tensor, v: Tensor, **options: Unpack[Options]) -> dict[str, Any]:
    """Describes the main kernel that `attention` would launch and why, compiling it if need be."""
    return _core.explain(capsules(arguments_of(q, k, v, options)), stream_of(q))


def explain_backward(
    q: Tensor, k: Tensor, v: Tensor, **options: Unpack[Options]
) -> list[dict[str, Any]]:
    """Likewise for the main kernels of its backward."""
    return _core.explain_backward(capsules(arguments_of(q, k, v, options)), stream_of(q))


def explain_jvp(q: Tensor, k: Tensor, v: Tensor, **options: Unpack[Options]) -> dict[str, Any]:
    """Likewise for the main kernel of its Jacobian-vector product."""
    return _core.explain_jvp(capsules(arguments_of(q, k, v, options)), stream_of(q))


def explain_double_backward(
    q: Tensor, k: Tensor, v: Tensor, **options: Unpack[Options]
) -> list[dict[str, Any]]:
    """Likewise for the main kernels of its double backward, apart from the JVP's."""
    return _core.explain_double_backward(capsules(arguments_of(q, k, v, options)), stream_of(q))


def dropout_mask(q: Tensor, k: Tensor, v: Tensor, **options: Unpack[Options]) -> Tensor:
    """Which weights `attention` keeps under this dropout_state: [batch, heads, queries, keys]."""
    arguments = capsules(arguments_of(q, k, v, options))
    if options.get("dropout_state") is None:
        raise ValueError("dropout_state: expected the seed and offset that attention is given")
    rows = q.shape[:2] if q.dim() == 3 else row_shape(q)
    keep = q.new_empty((*rows, key_count(v, options.get("page_table"))), dtype=torch.bool)
    _core.dropout_mask(arguments, capsule("keep", keep), stream_of(q))
    return keep


def draw_mask(
    q: Tensor, k: Tensor, v: Tensor, *, batch: int = 0, head: int = 0, **options: Unpack[Options]
) -> dict[str, Any]:
    """The blocks that band, lists and mask function leave: `density`, `text`, `svg` and counts."""
    return _core.draw_mask(capsules(arguments_of(q, k, v, options)), batch, head, stream_of(q))
