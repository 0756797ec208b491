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
from attnjit.flash_attn._layout import arrange, joined_latents, without_unused_queries

Window = Sequence[int | None] | Tensor
Length = int | Tensor | None

_LONGEST = _core.longest_sequence


class EngineKeywords(TypedDict, total=False):
    """What FlashAttention-3, and the engines' forks of it, have beyond FlashAttention-2."""

    qv: Tensor | None
    q_descale: Tensor | None
    k_descale: Tensor | None
    v_descale: Tensor | None
    learnable_sink: Tensor | None
    sinks: Tensor | None
    s_aux: Tensor | None
    out: Tensor | None
    pack_gqa: bool | None
    sm_margin: int
    attention_chunk: int


class Extras(EngineKeywords, total=False):
    """And what FlashAttention-4 has."""

    num_splits: int
    score_mod: Function | None
    mask_mod: Function | None
    aux_tensors: Sequence[Tensor] | None
    aux_scalars: Sequence[float] | None
    block_sparse_tensors: BlockSparseTensorsTorch | None
    block_sparse_tensors_bwd: BlockSparseTensorsTorch | None


class VarlenExtras(Extras, total=False):
    seqused_q: Tensor | None
    seqused_k: Tensor | None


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
    seqused_q: Tensor | None
    seqused_k: Tensor | None
    page_table: Tensor | None


# FlashAttention-4's other keywords, which pass only at their defaults.
_UNSUPPORTED = {
    "score_mod_bwd": "; attnjit differentiates score_mod itself",
    **dict.fromkeys(("gather_kv_indices", "min_seqlen_k", "config", "scales"), ""),
    **dict.fromkeys(("gather_bwd_recompute_p", "gather_bwd_token_chunk"), ""),
    **dict.fromkeys(("scheduler_metadata", "disable_scheduler_metadata", "seqlen_k_per_split"), ""),
}
_SINKS = "learnable_sink", "sinks", "s_aux"  # one thing, by its name in each release
EXTRAS, VARLEN_EXTRAS, KEYWORDS, VARLEN_KEYWORDS = (
    frozenset(x.__optional_keys__) for x in (Extras, VarlenExtras, Keywords, VarlenKeywords)
)


def require_keywords(given: Any, known: frozenset[str]) -> None:
    for name, value in given.items():
        if name in _UNSUPPORTED:
            if value is not None and value is not False:
                raise NotImplementedError(f"{name} is not supported{_UNSUPPORTED[name]}")
        elif name not in known:
            raise TypeError(f"unexpected keyword argument {name!r}")
    if given.get("attention_chunk"):
        raise NotImplementedError("attention_chunk is not supported; write it as a mask_mod")


def widened(x: Tensor) -> Tensor:
    """Products are in 16 bits, which hold every float of 8."""
    return x.bfloat16() if x.dtype in (torch.float8_e4m3fn, torch.float8_e5m2) else x


def scale_options(q: Tensor, k: Tensor, given: dict[str, Any]) -> dict[str, Any]:
    """As in FlashAttention, a descale applies only if its tensor is in 8 bits."""
    if k.itemsize != 1:
        if q.itemsize == 1:
            raise InputError(f"k: expected 8 bits, as q has, found {k.dtype}")
        return {}
    k_scale, v_scale = given.get("k_descale"), given.get("v_descale")
    if given.get("qv") is not None and k_scale is not v_scale:
        raise NotImplementedError("qv is not supported unless k_descale is v_descale")
    if q.itemsize == 1 and given.get("q_descale") is not None:
        k_scale = given["q_descale"] if k_scale is None else given["q_descale"] * k_scale
    return {"k_scale": k_scale, "v_scale": v_scale}


def _sink_options(given: dict[str, Any]) -> dict[str, Any]:
    names = [name for name in _SINKS if given.get(name) is not None]
    if len(names) > 1:
        raise InputError(f"expected one tensor of sinks, found {' and '.join(names)}")
    return {"sinks": given[names[0]]} if names else {}


def _out_for(out: Tensor, q: Tensor, queries: Tensor, value_size: int) -> Tensor:
    """A view of the caller's tensor, arranged as `queries` is."""
    require_tensors(out=out)
    if out.shape != (*q.shape[:-1], value_size):
        expected = [*q.shape[:-1], value_size]
        raise InputError(f"out: expected the shape {expected}, found {list(out.shape)}")
    return out.view(*queries.shape[:-1], value_size)


def bounds_of(window: Any) -> tuple[int | None, int | None]:
    if window is None:
        return None, None
    if not hasattr(window, "__len__") or getattr(window, "ndim", 1) != 1 or len(window) != 2:
        raise InputError(f"window_size: expected a pair (left, right), found {window!r}")
    return number_of("window_size", window[0]), number_of("window_size", window[1])


def _band_options(given: dict[str, Any], shifts: bool) -> dict[str, Any]:
    """With `shifts`, a negative bound moves the window off the diagonal, if that leaves it a key.

    It is otherwise no bound.
    """
    left, right = bounds_of(given.get("window_size"))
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
    """`options` are attnjit's own, and scales among them replace the descales.

    These keywords cannot change a result, and go unread: the longest lengths, the transposed lists,
    `pack_gqa`, and `deterministic`, which always holds.
    """
    require_tensors(q=q, k=k, v=v)
    options = {**scale_options(q, k, given), **_sink_options(given), **options}
    q = widened(q)
    if given.get("qv") is not None:
        require_tensors(qv=given["qv"])
        q, k = joined_latents(q, widened(given["qv"]), k, v)
    queries, keys, values, layout = arrange(q, k, v, given)
    options.update({**layout, **_band_options(given, version >= 4), **_custom_options(q, k, given)})
    options["scale"] = number_of("softmax_scale", given.get("softmax_scale"))
    options["softcap"] = number_of("softcap", given.get("softcap")) or None
    options["splits"] = max(number_of("num_splits", given.get("num_splits")) or 0, 0)
    if given.get("sm_margin"):
        options["sm_margin"] = given["sm_margin"]
    if given.get("seqused_q") is not None:
        options = without_unused_queries(options, given["seqused_q"])
    if given.get("out") is not None:
        options["out"] = _out_for(given["out"], q, queries, v.shape[-1])
    out, lse = attend_for_library(queries, keys, values, options, wants_lse)
    if given.get("out") is not None:
        out = given["out"]
    elif "q_starts" in layout:
        out = out.reshape(*q.shape[:-1], out.shape[-1])
    if not wants_lse or "q_starts" not in layout:
        return out, lse if wants_lse else None
    return out, lse[0] if q.dim() == 3 else lse[0].unflatten(1, q.shape[:2]).transpose(0, 1)
