"""The attention call and its backward. They allocate the outputs; C++ decides the rest."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

import torch
from torch import Tensor

from attnjit import _core
from attnjit._options import Options, entries_of
from attnjit._tensors import (
    capsules,
    empty_like,
    may_carry_tangents,
    refuse_double_backward,
    refuse_tracing,
    row_shape,
    stream_of,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _forward(entries: dict[str, Any], wants_lse: bool) -> Tensor | tuple[Tensor, Tensor]:
    """Adds the outputs to the entries."""
    q, value_size = entries["q"], entries["v"].shape[-1]
    same_size = value_size == q.shape[-1]  # for which PyTorch has a quicker call
    entries["out"] = empty_like(q) if same_size else q.new_empty((*q.shape[:-1], value_size))
    if wants_lse:
        entries["lse"] = q.new_empty(row_shape(q), dtype=torch.float32)
    _core.forward(capsules(entries), q, stream_of(q))
    return (entries["out"], entries["lse"]) if wants_lse else entries["out"]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, wants_lse: bool, names: tuple[str, ...], *values: Any
    ) -> Tensor | tuple[Tensor, Tensor]:
        entries = dict(zip(names, values, strict=True))
        q = entries["q"]
        entries["statistics"] = q.new_empty((*row_shape(q), 2), dtype=torch.float32)
        outputs = _forward(entries, wants_lse)
        entries.pop("lse", None)
        tensors = {name: x for name, x in entries.items() if isinstance(x, Tensor)}
        context.save_for_backward(*tensors.values())
        context.saved_names, context.input_names = tuple(tensors), names
        context.options = {name: x for name, x in entries.items() if name not in tensors}
        context.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(
        context: Any, grad_out: Tensor | None, grad_lse: Tensor | None = None
    ) -> tuple[Tensor | None, ...]:
        refuse_double_backward()
        entries = context.options | dict(
            zip(context.saved_names, context.saved_tensors, strict=True)
        )
        needed = zip(context.input_names, context.needs_input_grad[2:], strict=True)
        gradients = {f"grad_{name}": empty_like(entries[name]) for name, wanted in needed if wanted}
        if "grad_alibi_slopes" in gradients:
            raise NotImplementedError("alibi_slopes has no gradient: detach it, or use a bias")
        q = entries["q"]
        # Autograd's zero tensors have no memory.
        if grad_lse is not None and torch._is_zerotensor(grad_lse):
            grad_lse = None
        if grad_out is None or torch._is_zerotensor(grad_out):
            grad_out = q.new_zeros(entries["out"].shape[-1]).expand_as(entries["out"])
        entries |= gradients | {"grad_out": grad_out, "grad_lse": grad_lse}
        _core.backward(capsules(entries), q, stream_of(q))
        return None, None, *(gradients.get(f"grad_{name}") for name in context.input_names)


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
    q, k and v may also have no head axis, or two.

    Args:
        q: [batch, queries, heads, head size], in float16, bfloat16 or float32.
        k: [batch, keys, key heads, head size]. The key heads divide the heads.
        v: [batch, keys, key heads, value size].
        return_lse: Also return each row's log-sum-exp, [batch, heads, queries] in float32.
        causal: "top-left" lets query i see keys up to i, as PyTorch's is_causal does.
            "bottom-right" lets it see keys up to i + keys - queries, as decoding needs.
        window: How many keys a query sees to the (left, right) of its own; -1 is no bound.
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
            for it. Kernels otherwise clamp them. Those on the host are always checked.
        dropout: The rate, from 0 to 1.
        dropout_state: A seed and an offset, as a pair or an int64 tensor. By default they come
            from PyTorch's generator, afresh in each replay of a CUDA graph.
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
    refuse_tracing()
    entries = entries_of(q, k, v, options)
    if options.get("dropout") and options.get("dropout_state") is None:
        entries["dropout_state"] = q.new_empty(2, dtype=torch.int64).random_()
    if may_carry_tangents() or (
        torch.is_grad_enabled() and torch._C._any_requires_grad(*entries.values())
    ):
        return _Attention.apply(return_lse, tuple(entries), *entries.values())  # type: ignore[no-any-return,no-untyped-call]
    return _forward(entries, return_lse)
