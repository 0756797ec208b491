"""The options that describe a call."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict

import torch
from torch import Tensor

from attnjit._custom import BlockLists, Function

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask


class Options(TypedDict, total=False):
    """Each with the description that `help(attnjit.attention)` shows."""

    causal: Annotated[
        Literal["top-left", "bottom-right"] | None,
        '"top-left" lets query i see keys up to i, as PyTorch\'s is_causal does. "bottom-right" '
        "lets it see keys up to i + keys - queries, as decoding needs.",
    ]
    window: Annotated[
        tuple[int, int] | None,
        "How many keys a query sees to the (left, right) of its own; -1 is no bound.",
    ]
    diagonal: Annotated[
        int | None,
        "Moves each query's own key so many keys later, or if negative earlier, as in "
        "torch.tril. The causal mask, the window and ALiBi all count from that key.",
    ]
    scale: Annotated[float | None, "By default 1 / sqrt(head size)."]
    bias: Annotated[
        Tensor | None, "Broadcasts to [batch, heads, queries, keys]; in q's type or float32."
    ]
    mask: Annotated[
        Tensor | None, "Booleans that broadcast likewise. False hides a key from a query."
    ]
    key_mask: Annotated[
        Tensor | None, "Booleans that broadcast to [batch, keys], or to [batch, groups, keys]."
    ]
    masked_score: Annotated[
        float | None,
        "What key_mask adds to a false key's scores, instead of hiding it. OpenFold uses -1e9.",
    ]
    softcap: Annotated[float | None, "Turns a score s into softcap * tanh(s / softcap)."]
    alibi_slopes: Annotated[Tensor | None, "[heads] or [sequences, heads] in float32."]
    sinks: Annotated[
        Tensor | None,
        "[heads], in 16 or 32 bits: one more logit in each row, which has no value.",
    ]
    q_starts: Annotated[
        Tensor | Sequence[int] | None,
        "Where n packed sequences start and the last one ends; the batch size is one.",
    ]
    kv_starts: Annotated[
        Tensor | Sequence[int] | None,
        "Likewise. Both are int32 tensors, or lists, which each call must upload.",
    ]
    kv_lengths: Annotated[Tensor | Sequence[int] | None, "How many of its keys each sequence uses."]
    page_table: Annotated[
        Tensor | Sequence[Sequence[int]] | None,
        "[sequences, pages] in int32. k and v are then pools, [pages, page size, key heads, "
        "size]. It needs kv_lengths, and kv_starts may say how far into its pages each sequence "
        "starts. There is no gradient.",
    ]
    key_indices: Annotated[
        Tensor | None,
        "[batch, queries, count] in int32: the keys that each query sees. k and v are then pools, "
        "and an entry is page * page size + row, or negative for none. There is no gradient.",
    ]
    q_scale: Annotated[
        Tensor | None,
        "For q in float8_e4m3fn, which needs k and v so too, and has products in 8 bits. Each of "
        "the three scales may then also have one row for every 2, 4, 8, ... of its tensor's.",
    ]
    k_scale: Annotated[
        Tensor | None,
        "For k and v in float8_e4m3fn, float8_e5m2 or int8: what k's elements are multiplied by, "
        "in float32. It broadcasts to [sequences, key heads], or has the shape of k without its "
        "last axis. There is no gradient.",
    ]
    v_scale: Annotated[Tensor | None, "Likewise."]
    splits: Annotated[
        int | None,
        "Cuts each sequence's keys into so many parts. By default the whole batch decides.",
    ]
    batch_invariant: Annotated[
        bool | None, "Gives each sequence the same bits, whatever else the batch holds."
    ]
    sm_margin: Annotated[
        int | None, "Leaves so many multiprocessors to other streams, such as a collective's."
    ]
    block_mask: Annotated[
        "BlockLists | BlockMask | None",
        "`BlockLists`, or FlexAttention's `BlockMask`. Unlisted blocks cost nothing.",
    ]
    mask_mod: Annotated[
        Function | None,
        "True where a query sees a key: a callable of (b, h, q_idx, kv_idx), as FlexAttention "
        "takes it, or CUDA C++ over those names.",
    ]
    score_mod: Annotated[
        Function | None, "Likewise, of (score, b, h, q_idx, kv_idx): the new score."
    ]
    tensors: Annotated[Mapping[str, Tensor] | None, "What such text reads as name[i][j]."]
    scalars: Annotated[Mapping[str, float] | None, "The ints and floats that it reads by name."]
    check: Annotated[
        bool,
        "Check block lists, and offsets, lengths, pages and key_indices that are on the GPU, "
        "which waits for it. Otherwise a sequence with a bad one gets NaN, as do the queries of a "
        "list that lacks blocks. Those on the host are always checked.",
    ]
    dropout: Annotated[float | None, "The rate, from 0 to 1."]
    dropout_state: Annotated[
        Tensor | tuple[int, int] | None,
        "A seed and an offset, as a pair or an int64 tensor. By default they come from "
        "PyTorch's generator, afresh in each replay of a CUDA graph.",
    ]
    out: Annotated[
        Tensor | None,
        "Where the output goes, in q's type or float32 and with any strides. There is no gradient.",
    ]
    out_dtype: Annotated[
        torch.dtype | None,
        "torch.float32 keeps the output from being rounded to q's 16-bit type. For q in "
        "float8_e4m3fn it is torch.bfloat16 by default, and may be torch.float16 too.",
    ]
    tf32: Annotated[
        bool | None, "Lets products of float32 tensors round their factors to 11 bits, for speed."
    ]
    eight_bit: Annotated[
        bool | None,
        "Quantises 16-bit q, k and v, and runs the forward's products in 8 bits. That can be "
        "faster on long sequences, and has 15 times the error. See `use_eight_bit` too.",
    ]
    family: Annotated[
        str | None, 'Forces a kernel family: "pair", "serving", "decode", "hopper" or "portable".'
    ]
    schedule: Annotated[
        str | None, 'Changes to the default schedules, such as "stages=2,dq.stages=2".'
    ]


def describe_options() -> str:
    """As items of a docstring's Args, without indentation."""
    items = (f"{name}: {hint.__metadata__[0]}" for name, hint in Options.__annotations__.items())
    wrapper = textwrap.TextWrapper(92, subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, items))
