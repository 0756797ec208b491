"""Runs the forward and the backward on entries. This allocates the outputs; C++ decides the rest.

Two entries are for Python alone. `mirrors` lays the output and the gradients of q, k and v out as
their inputs are, and `backward_family` replaces `family` in the backward.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit import _core
from attnjit._tensors import capsules, empty_like, row_shape, stream_of


def add_outputs(entries: dict[str, Any], wants_lse: bool, trains: bool) -> None:
    q, value_size = entries["q"], entries["v"].shape[-1]
    if "f32_out" in entries:
        entries["out"] = q.new_empty((*q.shape[:-1], value_size), dtype=torch.float32)
    elif value_size != q.shape[-1]:
        entries["out"] = q.new_empty((*q.shape[:-1], value_size))
    elif "mirrors" in entries or q.is_contiguous():  # for which PyTorch has a quicker call
        entries["out"] = torch.empty_like(q)
    else:
        entries["out"] = empty_like(q)
    if wants_lse:
        entries["lse"] = q.new_empty(row_shape(q), dtype=torch.float32)
    if trains:
        entries["statistics"] = q.new_empty((*row_shape(q), 2), dtype=torch.float32)


def run_forward(entries: dict[str, Any], wants_lse: bool, trains: bool) -> None:
    """Adds the results to the entries."""
    add_outputs(entries, wants_lse, trains)
    q = entries["q"]
    _core.forward(capsules(entries), q, stream_of(q))


def empty_gradients(entries: dict[str, Any], names: Sequence[str]) -> list[Tensor]:
    mirrored = ("q", "k", "v") if "mirrors" in entries else ()
    return [(torch.empty_like if name in mirrored else empty_like)(entries[name]) for name in names]


def run_backward(entries: dict[str, Any], names: Sequence[str]) -> list[Tensor]:
    """The named inputs' gradients. The entries hold the forward's results and their gradients."""
    gradients = empty_gradients(entries, names)
    entries = entries | {f"grad_{name}": x for name, x in zip(names, gradients, strict=True)}
    entries["family"] = entries.get("backward_family", entries.get("family"))
    q = entries["q"]
    _core.backward(capsules(entries), q, stream_of(q))
    return gradients
