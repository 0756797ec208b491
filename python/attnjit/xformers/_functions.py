"""xFormers' functions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from attnjit import _core
from attnjit._attention import attend, backward_from_lse
from attnjit._merge import merge
from attnjit._stand_in import require_tensors
from attnjit._tensors import without_autocast
from attnjit.xformers._inputs import Inputs
from attnjit.xformers._operators import (
    AttentionBwOpBase,
    AttentionFwOpBase,
    AttentionOp,
    Backward,
    Forward,
    refuse,
    require_operator,
)
from attnjit.xformers._padded_lse import padded, unpadded


def _pair_of(op: Any) -> AttentionOp:
    if op is None:
        return None, None
    if not isinstance(op, (tuple, list)) or len(op) != 2:
        raise TypeError(f"op: expected a forward and a backward operator, found {op!r}")
    return op[0], op[1]


def _refuse_dropout(p: float) -> None:
    if p != 0:
        raise NotImplementedError(
            "p: expected 0, since only autograd can take dropout's state to the backward; "
            "use memory_efficient_attention"
        )


def _forward(inputs: Inputs, ops: AttentionOp, wants_lse: bool) -> tuple[Tensor, Any]:
    forward, backward = ops
    require_operator(forward, AttentionFwOpBase)
    require_operator(backward, AttentionBwOpBase)
    inputs.validate_inputs()
    if not inputs.has_known_bias():
        refuse(inputs, forward, False)
    q, k, v, options = inputs.translate()
    options["family"] = "" if forward is None else forward.FAMILY
    backward_family = "" if backward is None else backward.FAMILY

    # Only these can lack a backward where there is a forward. The error is of more use now.
    if (
        (backward_family or "page_table" in options)
        and inputs.needs_gradient()
        and not torch.compiler.is_compiling()
        and not (backward or AttentionBwOpBase).supports(inputs)
    ):
        refuse(inputs, backward, True)
    try:
        if wants_lse:  # for a backward, which needs it from 16-bit products
            options["eight_bit"] = False
        out, lse = attend(q, k, v, options, wants_lse, backward_family=backward_family)
    except ValueError as error:
        refuse(inputs, forward, False, str(error))
    return out if inputs.output_dtype is None else out.to(inputs.output_dtype), lse


def memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: AttentionOp | None = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    """Differentiable attention on BMK, BMHK or BMGHK tensors.

    Args:
        attn_bias: A tensor, or a mask from `attn_bias` here or in xFormers.
        p: The dropout rate.
        op: A forward and a backward operator. attnjit chooses where one is None.

    Raises:
        ValueError: The inputs do not agree, or a given operator cannot take them.
        NotImplementedError: No operator can.
    """
    inputs = Inputs(query, key, value, attn_bias, p, scale, output_dtype)
    return _forward(inputs, _pair_of(op), False)[0]


def memory_efficient_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Forward | None = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    """The output alone, outside autograd."""
    inputs = Inputs(query, key, value, attn_bias, p, scale, output_dtype)
    with torch.no_grad():
        return _forward(inputs, (op, None), False)[0]


def memory_efficient_attention_forward_requires_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Forward | None = None,
    output_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """The output and the LSE, outside autograd, for `memory_efficient_attention_backward`."""
    _refuse_dropout(p)
    inputs = Inputs(query, key, value, attn_bias, p, scale, output_dtype)
    # Autocast may be off by the backward, whose scores must round as these do.
    with torch.no_grad(), without_autocast(query):
        out, lse = _forward(inputs, (op, None), True)
    return out, lse if op is None or op.VARLEN_LSE_PACKED else padded(lse, inputs)


def memory_efficient_attention_backward(
    grad: Tensor,
    output: Tensor,
    lse: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Backward | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of query, key and value. The LSE may be packed or padded."""
    _refuse_dropout(p)
    require_operator(op, AttentionBwOpBase)
    inputs = Inputs(query, key, value, attn_bias, p, scale, is_backward=True)
    inputs.validate_inputs()
    require_tensors(grad=grad, output=output, lse=lse)
    shape = (*query.shape[:-1], value.shape[-1])
    if not grad.shape == output.shape == shape:
        found = f"{tuple(grad.shape)} and {tuple(output.shape)}"
        raise ValueError(f"expected grad and output of the shape {shape}, found {found}")
    if not inputs.has_known_bias():
        refuse(inputs, op, True)
    lse = unpadded(lse, inputs)
    q, k, v, options = inputs.translate()
    options["family"] = "" if op is None else op.FAMILY
    try:
        grad_q, grad_k, grad_v = backward_from_lse(q, k, v, options, output, lse, grad)
    except ValueError as error:
        refuse(inputs, op, True, str(error))
    return grad_q, grad_k, grad_v


def memory_efficient_attention_partial(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: AttentionOp | Forward | None = None,
    output_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """The output, by default in float32, and the LSE, for `merge_attentions`. Differentiable."""
    _refuse_dropout(p)
    inputs = Inputs(query, key, value, attn_bias, p, scale, output_dtype or torch.float32, True)
    return _forward(inputs, (op, None) if isinstance(op, type) else _pair_of(op), True)


def merge_attentions(
    attn_split: Tensor | Sequence[Tensor],
    lse_split: Tensor | Sequence[Tensor],
    write_lse: bool = True,
    output_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Attention over all keys, from that over their parts: as lists, or stacked on axis 0."""
    outs, lses, most = list(attn_split), list(lse_split), _core.most_parts
    if len(outs) == len(lses) > most:
        groups = range(0, len(outs), most)
        merged = [merge(outs[i : i + most], lses[i : i + most], torch.float32) for i in groups]
        outs, lses, dtype = [x for x, _ in merged], [x for _, x in merged], outs[0].dtype
        return merge_attentions(outs, lses, write_lse, output_dtype or dtype)
    out, lse = merge(outs, lses, output_dtype)
    return out, lse if write_lse else None
