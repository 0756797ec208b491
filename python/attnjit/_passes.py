"""Runs the forward and its derivatives. This allocates the outputs; C++ decides the rest.

Three arguments are for Python alone. `mirrors` lays the output and the gradients of q, k and v out
as their inputs are, `backward_family` replaces `family` in the backward, and `sharded` marks one
rank's part of a call on DTensors.

With `heads_first`, q, k, v, the output and their derivatives are [batch, heads, length, size].
Every way to a pass keeps that order, since a checkpoint may save by one way for another.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from attnjit import _core
from attnjit._tensors import capsule, capsules, empty_like, row_shape, stream_of


def _empty_output(arguments: dict[str, Any]) -> Tensor:
    q: Tensor = arguments["q"]
    value_size = arguments["v"].shape[-1]
    if "f32_out" in arguments:
        dtype = torch.float32
    elif q.dtype is torch.float8_e4m3fn:
        dtype = torch.float16 if "f16_out" in arguments else torch.bfloat16
    elif value_size != q.shape[-1]:
        dtype = q.dtype
    elif "mirrors" in arguments or q.is_contiguous():  # for which PyTorch has a quicker call
        return torch.empty_like(q)
    else:
        return empty_like(q)
    shape = *q.shape[:-1], value_size
    if "heads_first" in arguments:  # Models view its transpose, as PyTorch's fused kernels allow.
        return torch.empty_permuted(shape, (0, 2, 1, 3), dtype=dtype, device=q.device)
    return q.new_empty(shape, dtype=dtype)


def _empty_rows(arguments: dict[str, Any], *inner: int) -> Tensor:
    q: Tensor = arguments["q"]
    rows = q.shape[:-1] if "heads_first" in arguments else row_shape(q)
    return q.new_empty(*rows, *inner, dtype=torch.float32)  # A tuple takes longer to parse.


def add_outputs(arguments: dict[str, Any], wants_lse: bool, trains: bool) -> None:
    if arguments.get("out") is None:
        arguments["out"] = _empty_output(arguments)
    if wants_lse:
        arguments["lse"] = _empty_rows(arguments)
    if trains:
        arguments["statistics"] = _empty_rows(arguments, 2)


def _add_mask_summary(arguments: dict[str, Any], size: int) -> object:
    """Every layer holds its own until the backward, so a large one is made again instead."""
    out = arguments["out"]
    if size > out.nbytes:
        return None
    arguments["mask_summary"] = out.new_empty(size, dtype=torch.int8)
    return capsule("mask_summary", arguments["mask_summary"])


def run_forward(
    arguments: dict[str, Any], wants_lse: bool, trains: bool, keeps_summary: bool = False
) -> None:
    """Adds the results to the arguments."""
    add_outputs(arguments, wants_lse, trains)
    q = arguments["q"]
    allocate_summary = partial(_add_mask_summary, arguments) if keeps_summary else None
    _core.forward(capsules(arguments), q, stream_of(q), allocate_summary)


def empty_gradients(arguments: dict[str, Any], names: Sequence[str]) -> list[Tensor]:
    mirrored = ("q", "k", "v") if "mirrors" in arguments else ()
    return [
        (torch.empty_like if name in mirrored else empty_like)(arguments[name]) for name in names
    ]


def _run_gradients(
    run: Callable[[dict[str, Any], Tensor, int], None],
    arguments: dict[str, Any],
    names: Sequence[str],
) -> list[Tensor]:
    gradients = empty_gradients(arguments, names)
    q, given = arguments["q"], capsules(arguments)
    for name, x in zip(names, gradients, strict=True):
        given["grad_" + name] = capsule(name, x)
    if "backward_family" in arguments:
        given["family"] = arguments["backward_family"]
    run(given, q, stream_of(q))
    return gradients


def run_backward(arguments: dict[str, Any], names: Sequence[str]) -> list[Tensor]:
    """The named inputs' gradients, given also the forward's results and their gradients."""
    return _run_gradients(_core.backward, arguments, names)


def empty_tangents(arguments: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """PyTorch would copy a tangent that is not laid out as its tensor is."""
    return torch.empty_like(arguments["out"]), _empty_rows(arguments)


def run_jvp(arguments: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """The tangents of the output and the LSE, given also the forward's results."""
    q, (out, lse) = arguments["q"], empty_tangents(arguments)
    _core.jvp(capsules(arguments | {"tangent_out": out, "tangent_lse": lse}), q, stream_of(q))
    return out, lse


def run_double_backward(arguments: dict[str, Any], names: Sequence[str]) -> list[Tensor]:
    """How the backward's results move along the tangents, given also the JVP's results."""
    return _run_gradients(_core.double_backward, arguments, names)
