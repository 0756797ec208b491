"""FlashAttention's call that appends to a KV cache, and attends to it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

import attnjit
from attnjit._stand_in import InputError, require_tensors
from attnjit.flash_attn import _call
from attnjit.flash_attn._layout import require_axes, require_one_each

if TYPE_CHECKING:
    from typing_extensions import Unpack


class CacheKeywords(_call.EngineKeywords, total=False):
    page_table: Tensor | None
    cu_seqlens_q: Tensor | None
    cu_seqlens_k_new: Tensor | None
    max_seqlen_q: _call.Length
    rotary_seqlens: Tensor | None


_KEYWORDS = frozenset(CacheKeywords.__optional_keys__)


def _page_table(given: dict[str, Any], sequences: int, device: torch.device) -> Tensor | None:
    """A padded cache is a pool with one page for each sequence, where that takes a table."""
    table, entries = given["page_table"], given["cache_batch_idx"]
    if entries is not None:
        require_one_each("cache_batch_idx", entries, sequences)
        if table is None:
            return entries[:, None].contiguous()  # type: ignore[no-any-return]
        rows = entries.clamp(0, table.shape[0] - 1)
        return table[rows].where((rows == entries)[:, None], -1)  # type: ignore[no-any-return]
    needs_one = ("cache_leftpad", "cu_seqlens_q", "cu_seqlens_k_new")
    if table is None and any(given.get(name) is not None for name in needs_one):
        return torch.arange(sequences, dtype=torch.int32, device=device)[:, None]
    return table  # type: ignore[no-any-return]


def _positions(first: Tensor, rows: Tensor, starts: Tensor | None, step: int) -> Tensor:
    """[batch, length] for `rows`, counting from each sequence's `first`."""
    index = torch.arange(rows.shape[1], dtype=torch.int32, device=rows.device)
    if starts is None:
        return first[:, None] + step * index
    sequence = torch.bucketize(index, starts[1:-1], right=True)
    within = (index - starts[sequence]).where(index < starts[-1], 0)
    return (first[sequence] + step * within)[None]


def _is_banded(given: dict[str, Any]) -> bool:
    """Only then does each query have a position of its own. Otherwise all have the first one's."""
    bounds = _call.bounds_of(given["window_size"])
    return bool(given["causal"]) or any(x is not None and x >= 0 for x in bounds)


def _append(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, before: Tensor, given: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    """The rotated queries, and where each sequence's keys end afterwards."""
    k, v = given["k"], given["v"]
    starts, q_starts = given.get("cu_seqlens_k_new"), given.get("cu_seqlens_q")
    require_tensors(k=k, v=v)
    require_axes("k", k, starts is not None)
    require_axes("v", v, starts is not None)
    ends = before + (k.shape[1] if starts is None else starts.diff())
    options = {"page_table": given["page_table"], "kv_lengths": ends, "q_starts": starts}
    if k_cache.itemsize == 1 and k.itemsize != 1:  # Rows in 8 bits have been scaled already.
        options.update({"k_scale": given.get("k_descale"), "v_scale": given.get("v_descale")})
    k, v = (_call.widened(x if starts is None else x[None]) for x in (k, v))
    if given["rotary_cos"] is None and given["rotary_sin"] is None:
        attnjit.append_kv(k, v, k_cache, v_cache, **options)
        return q, ends

    rotary = {name: given[name] for name in ("rotary_cos", "rotary_sin", "rotary_interleaved")}
    queries = q if q_starts is None else q[None]
    first, is_banded = given.get("rotary_seqlens"), _is_banded(given)
    if first is None:
        first = before
    else:
        require_one_each("rotary_seqlens", first, before.shape[0])
        options["positions"] = _positions(first, k, starts, 1)
    if starts is q_starts and queries.shape[:2] == k.shape[:2] and (is_banded or k.shape[1] == 1):
        rotated = attnjit.append_kv(k, v, k_cache, v_cache, q=queries, **options, **rotary)
    else:
        attnjit.append_kv(k, v, k_cache, v_cache, **options, **rotary)
        # The queries have other positions than the keys, so a call that writes no key rotates them.
        positions = _positions(first, queries, q_starts, int(is_banded))
        rotary.update({"slots": torch.full_like(positions, -1), "positions": positions})
        no_keys = queries[:, :, : k.shape[2]]
        rotated = attnjit.append_kv(no_keys, None, k_cache, None, q=queries, **rotary)
    assert rotated is not None
    return rotated.view(q.shape), ends


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: _call.Window = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
    **keywords: Unpack[CacheKeywords],
) -> Any:
    """Writes k and v into the caches from `cache_seqlens` on, and attends to all keys up to there.

    The order of the arguments is FlashAttention-2's, and version 3's others are keywords. The
    result has no gradient.

    Returns:
        The output; with `return_softmax_lse`, that and the LSE.
    """
    _call.require_keywords(keywords, _KEYWORDS)
    require_tensors(q=q, k_cache=k_cache, v_cache=v_cache)
    given: dict[str, Any] = {"k": k, "v": v, "causal": causal, "window_size": window_size}
    given.update({"softmax_scale": softmax_scale, "softcap": softcap, "num_splits": num_splits})
    given.update({"cache_batch_idx": cache_batch_idx, "cache_leftpad": cache_leftpad, **keywords})
    given.update({"rotary_cos": rotary_cos, "rotary_sin": rotary_sin})
    given["rotary_interleaved"] = rotary_interleaved
    if given.get("page_table") is None:
        given["page_table"] = block_table
    elif block_table is not None:
        raise InputError("expected one of block_table and page_table, found both")

    q_starts = given.get("cu_seqlens_q")
    require_axes("q", q, q_starts is not None)
    require_axes("k_cache", k_cache, False)
    sequences = q.shape[0] if q_starts is None else q_starts.shape[0] - 1
    table = given["page_table"] = _page_table(given, sequences, q.device)
    ends = cache_seqlens
    if ends is None and cache_leftpad is not None and k is None and table is not None:
        ends = k_cache.shape[1] * table.shape[-1]
    if isinstance(ends, int):
        ends = torch.full((sequences,), ends, dtype=torch.int32, device=q.device)
    elif ends is not None:
        require_one_each("cache_seqlens", ends, sequences)
    if cache_leftpad is not None:
        require_one_each("cache_leftpad", cache_leftpad, sequences)

    options = {**_call.scale_options(q, k_cache, given), "alibi_slopes": alibi_slopes}
    q = _call.widened(q)
    if k is not None or v is not None:
        if ends is None:
            raise InputError("expected cache_seqlens with k and v, to say where they go")
        try:
            q, ends = _append(q, k_cache, v_cache, ends, given)
        except ValueError as error:
            raise InputError(str(error)) from None
    elif rotary_cos is not None or rotary_sin is not None:
        raise InputError("expected k and v with rotary_cos and rotary_sin")

    given["seqused_k"] = ends
    if cache_leftpad is not None and ends is not None:
        given["seqused_k"], options["kv_starts"] = ends - cache_leftpad, cache_leftpad.contiguous()
    out, lse = _call.attend(q, k_cache, v_cache, given, return_softmax_lse, version=2, **options)
    return (out, lse) if return_softmax_lse else out
