"""attnjit's side of each row."""

from typing import Any

from torch import Tensor

import attnjit
from attnjit.openfold import triangle_attention
from tools.scoreboard.inputs import MASKED_SCORE, Call, Inputs


def _attention(x: Inputs, **options: Any) -> Call:
    in_e4m3 = x.workload.eight_bits and not x.workload.wide_queries
    stored = [x.stored(y.detach()) for y in x.by_token()] if in_e4m3 else None

    def call() -> Tensor:
        q, k, v = stored or x.by_token()
        if x.pages:
            k, v = x.pages.k, x.pages.v
        if x.workload.lse:
            return attnjit.attention(q, k, v, return_lse=True, **options)[0].transpose(1, 2)
        return attnjit.attention(q, k, v, return_lse=False, **options).transpose(1, 2)

    return call


def with_functions(x: Inputs, *, lists: bool = True) -> Call:
    """With FlexAttention's functions. Like its BlockMask, the lists are built once."""
    w = x.workload
    blocks = None
    if x.mask_function and lists:
        blocks = attnjit.build_blocks(x.mask_function, w.q_len, w.kv_len, device=x.q.device)
    return _attention(x, block_mask=blocks, mask_mod=x.mask_function, score_mod=x.score_function)


def with_options(x: Inputs, **more: Any) -> Call:
    """With the built-in masks and changes of scores."""
    w = x.workload
    starts = x.starts(w.lengths) if w.lengths else None
    keys: dict[str, Any] = {"kv_starts": starts, "kv_lengths": x.kept_keys}
    if x.pages:
        keys = {"page_table": x.pages.table, "kv_lengths": x.pages.lengths}
    corner = "bottom-right" if w.mask == "bottom-right" else "top-left"
    return _attention(
        x,
        causal=corner if w.is_causal else None,
        window=(w.window - 1, 0) if w.window else None,
        q_starts=starts,
        bias=x.bias,
        key_mask=x.key_mask,
        masked_score=MASKED_SCORE if w.key_mask else None,
        softcap=w.softcap or None,
        alibi_slopes=x.slopes if w.alibi else None,
        dropout=w.dropout,
        scale=w.scale,
        batch_invariant=w.batch_invariant,
        eight_bit=w.quantised,
        **keys,
        **more,
    )


def _with_key_indices(x: Inputs) -> Call:
    pool, slots = x.scattered()
    q, values = x.q.transpose(1, 2), pool[..., : x.workload.v_dim]
    return lambda: attnjit.attention(q, pool, values, key_indices=slots, scale=x.scale).transpose(
        1, 2
    )


def attend(x: Inputs) -> Call:
    w = x.workload
    if w.listed_from:
        return _with_key_indices(x)
    if w.stand_in == "sdpa":
        return lambda: attnjit.scaled_dot_product_attention(
            x.q, x.k, x.v, x.attn_mask, w.dropout, w.is_causal, enable_gqa=w.heads != w.kv_heads
        )
    if w.stand_in == "triangle":
        return x.as_triangle(triangle_attention)
    return with_functions(x) if w.needs_functions else with_options(x)
