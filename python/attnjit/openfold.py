"""Stands in for Apex's OpenFold attention, and for cuEquivariance's `triangle_attention`.

Tensors are [..., rows, heads, length, size]. A mask holds 1 for a key that counts, and 0 for one
that does not: (mask - 1) * inf is added to the scores.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit import _core
from attnjit._settings import allows_tf32
from attnjit._stand_in import (
    InputError,
    attend_for_library,
    common_rank,
    fold_batch,
    number_of,
    outer_shape,
    require_broadcast,
    require_tensors,
    with_axes,
)
from attnjit._tensors import autocast, has_tangents, needs_gradient, without_autocast

__all__ = [
    "AttnBiasJIT",
    "AttnNoBiasJIT",
    "AttnTri",
    "CanSchTriMHA",
    "disable",
    "enable",
    "is_enabled",
    "schedule_triton_mha",
    "triangle_attention",
]

_INF = 1e9
_DECISIVE = 50  # A score that is so much below another has no weight beside it.
_is_enabled = False

Schedule = tuple[int, int, int, int]

# Apex's (BLOCK_M, BLOCK_N, warps, stages) of the forward and the backward, by [Z, H, N, K].
_DEFAULT_SCHEDULES = (64, 32, 2, 3), (128, 64, 8, 0)
_SCHEDULES: dict[tuple[int, ...], tuple[Schedule, Schedule]] = {
    (rows, *shape): (forward, backward)
    for row_counts, shape, forward, backward in (
        ((32, 64, 128, 256), (4, 256, 16), (64, 32, 2, 4), (64, 64, 4, 0)),
        ((16, 32, 64, 128), (8, 256, 32), (64, 32, 2, 3), (128, 64, 8, 1)),
        ((256,), (8, 128, 32), (64, 64, 4, 3), (128, 64, 4, 1)),
        ((32, 64, 128), (8, 128, 32), (128, 64, 4, 2), (64, 64, 2, 0)),
        ((64, 128), (4, 256, 32), (64, 32, 2, 3), (128, 64, 8, 1)),
    )
    for rows in row_counts
}


def _is_decisive(mask: Tensor, inf: float) -> bool:
    """Whether the least step between the mask's values takes all weight from the lower key."""
    if needs_gradient(mask) or has_tangents((mask,)):
        return False
    step = torch.finfo(mask.dtype).eps / 2 if mask.is_floating_point() else 1
    return step * inf >= _DECISIVE


def _highest(mask: Tensor) -> Tensor:
    """Which keys have their row's highest value. A row of zeros has none."""
    least, most = mask.aminmax(dim=-1, keepdim=True)
    return (mask == most) & torch.logical_or(least, most)


def _mask_options(mask: Tensor, bias: Tensor | None, inf: float, heads: int) -> dict[str, Any]:
    """Both have five axes. The mask's values are not read here, which would wait for the GPU."""
    if mask.dtype == torch.float64:
        mask = mask.float()
    is_of_keys = mask.shape[2] == mask.shape[3] == 1
    if is_of_keys and (mask.dtype == torch.bool or _is_decisive(mask, inf)):
        keeps = mask[:, :, 0, 0]
        keeps = keeps.bool() if mask.dtype == torch.bool or not mask.numel() else _highest(keeps)
        return {"bias": bias, "key_mask": keeps, "masked_score": None if inf == math.inf else -inf}
    lowered = (mask.float() - 1) * inf
    if inf == math.inf:
        lowered = lowered.masked_fill(mask == 1, 0)
    if bias is None:
        return {"bias": lowered}
    if not is_of_keys or not mask.numel():
        return {"bias": lowered + bias}
    return {  # Their sum would be as large as the scores.
        "bias": bias,
        "score_mod": "score + lowered[b][h / heads][kv_idx]",
        "tensors": {"lowered": lowered[:, :, 0, 0]},
        "scalars": {"heads": heads},
    }


def _score_options(
    mask: Tensor | None, bias: Tensor | None, inf: float, scores: Sequence[int]
) -> dict[str, Any]:
    if bias is not None:
        require_tensors(bias=bias)
        require_broadcast("bias", bias, scores)
        bias = autocast(fold_batch(bias, scores[:-4], 4))
    if mask is None:
        return {"bias": bias}
    require_tensors(mask=mask)
    require_broadcast("mask", mask, scores)
    return _mask_options(fold_batch(mask, scores[:-4], 4), bias, inf, scores[-3])


def _rows_as_groups(x: Tensor, outer: Sequence[int]) -> Tensor:
    """In attnjit's BMGHK."""
    if x.dim() > 5 or x.shape[:-2] != outer:
        x = x.expand(*outer, -1, -1).flatten(0, -5)
    return x.permute(0, 3, 1, 2, 4)


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    inf: float,
    **options: Any,
) -> Tensor:
    require_tensors(q=q, k=k, v=v)
    inf = number_of("inf", inf)
    if not inf >= 0:
        raise InputError(f"inf: expected zero or more, such as 1e9, found {inf}")
    rank = common_rank(q, k, v)
    q, k, v = (with_axes(x, max(rank, 5)) for x in (q, k, v))
    outer = outer_shape((q, k, v), 2)
    options.update(_score_options(mask, bias, inf, (*outer, q.shape[-2], k.shape[-2])))
    q, k, v = (autocast(_rows_as_groups(x, outer)) for x in (q, k, v))
    options["tf32"] = q.dtype == torch.float32 and allows_tf32()
    with without_autocast(q):  # which would round a mask that has joined the bias
        out = attend_for_library(q, k, v, options, mirrors=True)[0].permute(0, 2, 3, 1, 4)
    return out if rank == 5 else out.reshape((*outer, *out.shape[-2:])[-rank:])


def AttnTri(  # noqa: N802
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
    inf: float = _INF,
    is_training: bool = True,
) -> Tensor:
    """softmax(q k^T / sqrt(size) + (mask - 1) * inf + bias) v.

    Apex needs `is_training` to keep what the backward reads. Here autograd decides that.
    """
    return _attend(q, k, v, mask, bias, inf)


def AttnBiasJIT(  # noqa: N802
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, bias: Tensor | None, inf: float
) -> Tensor:
    """The same as `AttnTri`."""
    return _attend(query, key, value, mask, bias, inf)


def AttnNoBiasJIT(  # noqa: N802
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, inf: float
) -> Tensor:
    """The same as `AttnTri` without a bias."""
    return _attend(query, key, value, mask, None, inf)


def CanSchTriMHA(  # noqa: N802
    in_shape: Sequence[int], has_bias: bool = True, inf: float = _INF, training: bool = True
) -> bool:
    """Whether `AttnTri` takes a q of this shape, as it does with or without bias and training."""
    return (
        len(in_shape) >= 2
        and min(in_shape) >= 0
        and in_shape[-2] <= _core.longest_sequence
        and 1 <= in_shape[-1] <= _core.largest_size
        and inf >= 0
    )


def schedule_triton_mha(in_shape: Sequence[int], fwd: bool = True) -> Schedule:
    """Apex's schedule for its Triton kernels. `attnjit.explain` shows the one that runs here."""
    return _SCHEDULES.get(tuple(in_shape), _DEFAULT_SCHEDULES)[0 if fwd else 1]


def enable() -> None:
    """Sets the flag that `is_enabled` returns. Only callers read it."""
    global _is_enabled
    _is_enabled = True


def disable() -> None:
    global _is_enabled
    _is_enabled = False


def is_enabled() -> bool:
    return _is_enabled


def triangle_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor,
    mask: Tensor | None = None,
    scale: float | None = None,
    return_aux: bool = False,
    *,
    kv_lengths: Tensor | None = None,
) -> Tensor:
    """cuEquivariance's call, on [B, N, H, S, D] with a bias of [B, 1, H, S, S].

    Args:
        mask: [B, N, 1, 1, S], read as booleans. A false key's scores are lowered by 1e9.
        kv_lengths: [B, N, 1, 1, 1], in place of a mask: how many first keys count. A length of
            zero gives zeros.
    """
    if return_aux:
        raise NotImplementedError(
            "return_aux is not supported; attnjit.attention(return_lse=True) gives the LSE"
        )
    require_tensors(q=q, k=k)
    inf = _INF
    if kv_lengths is not None:
        if mask is not None:
            raise InputError("expected a mask or kv_lengths, found both")
        require_tensors(kv_lengths=kv_lengths)
        mask, inf = torch.arange(k.shape[-2], device=kv_lengths.device) < kv_lengths, math.inf
    elif mask is not None:
        require_tensors(mask=mask)
        mask = mask.bool()
    return _attend(with_axes(q, 5), k, v, mask, bias, inf, scale=number_of("scale", scale))
