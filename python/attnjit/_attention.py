"""The attention call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

import torch
from torch import Tensor

from attnjit._autograd import forward
from attnjit._dropout import draw_state
from attnjit._library import backward
from attnjit._options import Options, flatten_entries
from attnjit._tensors import without_autocast

if TYPE_CHECKING:
    from collections.abc import Mapping

    from typing_extensions import Unpack


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: Mapping[str, Any],
    wants_lse: bool = False,
    **own_entries: Any,
) -> tuple[Tensor, Any]:
    """`attention` for the package's own use, which may add the entries that _passes describes."""
    entries = flatten_entries(q, k, v, options)
    if own_entries:
        entries.update(own_entries)
    if options.get("dropout") and options.get("dropout_state") is None:
        entries["dropout_state"] = draw_state(q.device)
    return forward(entries, wants_lse)


@torch.no_grad()
def backward_from_lse(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: Mapping[str, Any],
    out: Tensor,
    lse: Tensor,
    grad_out: Tensor,
) -> list[Tensor]:
    """The gradients of q, k and v: these keys' share, if `out` and `lse` cover more."""
    with without_autocast(q):  # The scores must round as they did in the forward.
        entries = flatten_entries(q, k, v, options)
    if out.dtype != torch.float32:
        out = out.to(q.dtype)
    if grad_out.dtype != out.dtype:
        grad_out = grad_out.to(q.dtype)
    entries |= {"out": out, "lse": lse.contiguous(), "grad_out": grad_out}
    return backward(entries, ("q", "k", "v"))


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_lse: Literal[False] = False,
    **options: Unpack[Options],
) -> Tensor: ...


@overload
def attention(
    q: Tensor, k: Tensor, v: Tensor, *, return_lse: Literal[True], **options: Unpack[Options]
) -> tuple[Tensor, Tensor]: ...


def attention(
    q: Tensor, k: Tensor, v: Tensor, *, return_lse: bool = False, **options: Unpack[Options]
) -> Tensor | tuple[Tensor, Tensor]:
    """Computes dropout(softmax(score_mod(softcap(scale * q k^T)) + ALiBi + bias)) v.

    It runs on the current stream. The output and the LSE are differentiable in q, k, v, bias, sinks
    and the tensors that score_mod reads, and the same inputs always give the same gradients.
    q, k and v may also have no head axis, or two. Autocast casts them and the bias.

    Args:
        q: [batch, queries, heads, head size], in float16, bfloat16 or float32.
        k: [batch, keys, key heads, head size]. The key heads divide the heads.
        v: [batch, keys, key heads, value size].
        return_lse: Also return each row's log-sum-exp, [batch, heads, queries] in float32.
        causal: "top-left" lets query i see keys up to i, as PyTorch's is_causal does.
            "bottom-right" lets it see keys up to i + keys - queries, as decoding needs.
        window: How many keys a query sees to the (left, right) of its own; -1 is no bound.
        diagonal: Moves each query's own key so many keys later, or if negative earlier, as in
            torch.tril. The causal mask, the window and ALiBi all count from that key.
        scale: By default 1 / sqrt(head size).
        bias: Broadcasts to [batch, heads, queries, keys]; in q's type or float32.
        mask: Booleans that broadcast likewise. False hides a key from a query.
        key_mask: Booleans that broadcast to [batch, keys], or to [batch, groups, keys].
        masked_score: What key_mask adds to a false key's scores, instead of hiding it. OpenFold
            uses -1e9.
        softcap: Turns a score s into softcap * tanh(s / softcap).
        alibi_slopes: [heads] or [sequences, heads] in float32.
        sinks: [heads] in float32: one more logit in each row, which has no value.
        q_starts: Where n packed sequences start and the last one ends; the batch size is one.
        kv_starts: Likewise. Both are int32 tensors, or lists, which each call must upload.
        kv_lengths: How many of its keys each sequence uses.
        page_table: [sequences, pages] in int32. k and v are then pools, [pages, page size, key
            heads, size]. It needs kv_lengths, and kv_starts may say how far into its pages each
            sequence starts. There is no gradient.
        k_scale: For k and v in float8_e4m3fn or int8: what k's elements are multiplied by, in
            float32. It broadcasts to [sequences, key heads]. There is no gradient.
        v_scale: Likewise.
        splits: Cuts each sequence's keys into so many parts. By default the whole batch decides.
        batch_invariant: Gives each sequence the same bits, whatever else the batch holds.
        block_mask: `BlockLists`, or FlexAttention's `BlockMask`. Unlisted blocks cost nothing.
        mask_mod: True where a query sees a key: a callable of (b, h, q_idx, kv_idx), as
            FlexAttention takes it, or CUDA C++ over those names.
        score_mod: Likewise, of (score, b, h, q_idx, kv_idx): the new score.
        tensors: What such text reads as name[i][j].
        scalars: The ints and floats that it reads by name.
        check: Check block lists, and offsets, lengths and pages that are on the GPU, which waits
            for it. Otherwise a sequence with a bad one gets NaN, as do the queries of a list that
            lacks blocks. Those on the host are always checked.
        dropout: The rate, from 0 to 1.
        dropout_state: A seed and an offset, as a pair or an int64 tensor. By default they come
            from PyTorch's generator, afresh in each replay of a CUDA graph.
        out_dtype: torch.float32 keeps the output from being rounded to q's 16-bit type.
        tf32: Lets products of float32 tensors round their factors to 11 bits, for speed.
        family: Forces a kernel family: "pair", "decode", "hopper" or "portable".
        schedule: Changes to the default schedules, such as "stages=2,dq.stages=2".

    Returns:
        The contiguous output, [batch, queries, heads, value size]. A query that sees no key gives
        zeros.

    Raises:
        ValueError, TypeError: No kernel can take these inputs.
        RuntimeError: The driver or the compiler is missing, or failed.
    """
    results = attend(q, k, v, options, return_lse)
    return results if return_lse else results[0]
