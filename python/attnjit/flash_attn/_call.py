"""One call for every version of FlashAttention, with FlashAttention-4's keywords."""

import warnings
from collections.abc import Sequence
from typing import Any, TypedDict

import torch
from torch import Tensor

from attnjit import _core
from attnjit._stand_in import InputError, attend_for_library, number_of, require_tensors
from attnjit.flash_attn._custom import (
    BlockSparseTensorsTorch,
    Function,
    Side,
    in_flex_form,
    lists_of,
)

Window = Sequence[int | None] | Tensor
Length = int | Tensor | None

_LONGEST = _core.longest_sequence


class Extras(TypedDict, total=False):
    """What FlashAttention-4 has beyond FlashAttention-2."""

    learnable_sink: Tensor | None
    num_splits: int
    pack_gqa: bool | None
    score_mod: Function | None
    mask_mod: Function | None
    aux_tensors: Sequence[Tensor] | None
    aux_scalars: Sequence[float] | None
    block_sparse_tensors: BlockSparseTensorsTorch | None
    block_sparse_tensors_bwd: BlockSparseTensorsTorch | None


class Keywords(Extras, total=False):
    softmax_scale: float | None
    causal: bool
    window_size: Window
    softcap: float
    deterministic: bool


class VarlenKeywords(Keywords, total=False):
    cu_seqlens_q: Tensor | None
    cu_seqlens_k: Tensor | None
    max_seqlen_q: Length
    max_seqlen_k: Length
    seqused_k: Tensor | None
    page_table: Tensor | None


# FlashAttention-4's other keywords, which pass only at their defaults.
_UNSUPPORTED = {
    "score_mod_bwd": "; attnjit differentiates score_mod itself",
    "seqused_q": "; pack the queries, and give cu_seqlens_q",
    **dict.fromkeys(("qv", "gather_kv_indices", "min_seqlen_k", "config", "scales"), ""),
    **dict.fromkeys(("gather_bwd_recompute_p", "gather_bwd_token_chunk"), ""),
    **dict.fromkeys(("scheduler_metadata", "disable_scheduler_metadata", "seqlen_k_per_split"), ""),
}
EXTRAS, KEYWORDS, VARLEN_KEYWORDS = (
    frozenset(x.__optional_keys__) for x in (Extras, Keywords, VarlenKeywords)
)


def require_keywords(given: Any, known: frozenset[str]) -> None:
    for name, value in given.items():
        if name in _UNSUPPORTED:
            if value is not None and value is not False:
                raise NotImplementedError(f"{name} is not supported{_UNSUPPORTED[name]}")
        elif name not in known:
            raise TypeError(f"unexpected keyword argument {name!r}")


def _require_axes(name: str, x: Tensor, is_packed: bool) -> None:
    if x.dim() != (3 if is_packed else 4):
        axes = "[total, heads, size]" if is_packed else "[batch, length, heads, size]"
        raise InputError(f"{name}: expected the axes {axes}, found the shape {list(x.shape)}")


def _even_starts(x: Tensor) -> Tensor:
    """Of a batch's entries, once they are packed."""
    return torch.arange(x.shape[0] + 1, dtype=torch.int32, device=x.device) * x.shape[1]


def _arrange(
    q: Tensor, k: Tensor, v: Tensor, given: dict[str, Any]
) -> tuple[Tensor, Tensor, Tensor, dict[str, Any]]:
    """attnjit's tensors, and its options for their layout."""
    q_starts, kv_starts = given.get("cu_seqlens_q"), given.get("cu_seqlens_k")
    lengths, table = given.get("seqused_k"), given.get("page_table")
    _require_axes("q", q, q_starts is not None)
    _require_axes("k", k, kv_starts is not None)
    _require_axes("v", v, kv_starts is not None)
    if table is not None:
        if kv_starts is not None:
            raise InputError("expected seqused_k with a page_table, found cu_seqlens_k")
        if lengths is None:
            lengths = table.new_full(table.shape[:1], table.shape[-1] * k.shape[1])
    elif q_starts is not None and kv_starts is None:
        kv_starts, k, v = _even_starts(k), k.flatten(0, 1), v.flatten(0, 1)
    elif q_starts is None and kv_starts is not None:
        q_starts, q = _even_starts(q), q.flatten(0, 1)
    options = {"q_starts": q_starts, "kv_starts": kv_starts}
    options |= {"kv_lengths": lengths, "page_table": table}
    options = {name: x.contiguous() for name, x in options.items() if x is not None}
    if kv_starts is not None:
        k, v = k[None], v[None]
    return q if q_starts is None else q[None], k, v, options


def _bounds_of(window: Any) -> tuple[int | None, int | None]:
    if window is None:
        return None, None
    if not hasattr(window, "__len__") or getattr(window, "ndim", 1) != 1 or len(window) != 2:
        raise InputError(f"window_size: expected a pair (left, right), found {window!r}")
    return number_of("window_size", window[0]), number_of("window_size", window[1])


def _band_options(given: dict[str, Any], shifts: bool) -> dict[str, Any]:
    """With `shifts`, a negative bound moves the window off the diagonal, if that leaves it a key.

    It is otherwise no bound.
    """
    left, right = _bounds_of(given.get("window_size"))
    causal = "bottom-right" if number_of("causal", given.get("causal")) else None
    if causal:
        right = 0
    diagonal = 0
    if shifts and (left is None or right is None or left + right >= 0):
        # A bound beyond the longest sequence means the same as one at its end.
        left, right = (x and max(-_LONGEST, min(x, _LONGEST)) for x in (left, right))
        diagonal = min(right or 0, 0) - min(left or 0, 0)
    window = (
        -1 if left is None else max(left + diagonal, -1),
        -1 if right is None else max(right - diagonal, -1),
    )
    if given.get("mask_mod") is None:
        return {"causal": causal, "window": window, "diagonal": diagonal or None}
    if max(window) >= 0:
        warnings.warn(
            "as in FlashAttention, mask_mod replaces causal and window_size", stacklevel=4
        )
    return {}


def _custom_options(q: Tensor, k: Tensor, given: dict[str, Any]) -> dict[str, Any]:
    """Of the tensors as the caller gave them."""
    options: dict[str, Any] = {}
    for role in "mask_mod", "score_mod":
        if given.get(role) is not None:
            table = given.get("page_table")
            room = k.shape[1] * (1 if table is None else table.shape[-1])
            queries = Side(q.shape[1], given.get("cu_seqlens_q"))
            keys = Side(room, given.get("cu_seqlens_k"), given.get("seqused_k"))
            aux = given.get("aux_tensors"), given.get("aux_scalars")
            options[role] = in_flex_form(given[role], queries, keys, *aux)
    if given.get("block_sparse_tensors") is not None:
        options["block_mask"] = lists_of(given["block_sparse_tensors"], q.shape[1])
    elif given.get("block_sparse_tensors_bwd") is not None:
        raise InputError("block_sparse_tensors_bwd: expected block_sparse_tensors beside it")
    return options


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    given: dict[str, Any],
    wants_lse: bool,
    version: int,
    **options: Any,
) -> tuple[Tensor, Any]:
    """`options` are attnjit's own.

    These keywords cannot change a result, and go unread: the longest lengths, the transposed lists,
    `pack_gqa`, and `deterministic`, which always holds.
    """
    require_tensors(q=q, k=k, v=v)
    queries, keys, values, layout = _arrange(q, k, v, given)
    options |= layout | _band_options(given, version >= 4) | _custom_options(q, k, given)
    options["scale"] = number_of("softmax_scale", given.get("softmax_scale"))
    options["softcap"] = number_of("softcap", given.get("softcap")) or None
    options["splits"] = max(number_of("num_splits", given.get("num_splits")) or 0, 0)
    if given.get("learnable_sink") is not None:
        options["sinks"] = given["learnable_sink"].float()
    out, lse = attend_for_library(queries, keys, values, options, wants_lse)
    if "q_starts" not in layout:
        return out, lse if wants_lse else None
    out = out.reshape(*q.shape[:-1], out.shape[-1])
    if not wants_lse:
        return out, None
    return out, lse[0] if q.dim() == 3 else lse[0].unflatten(1, q.shape[:2]).transpose(0, 1)
