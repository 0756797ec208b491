"""The attention call."""

from __future__ import annotations

from inspect import cleandoc
from textwrap import indent
from typing import TYPE_CHECKING, Any, Literal, overload

import torch
from torch import Tensor

from attnjit._arguments import flatten_arguments
from attnjit._autograd import forward
from attnjit._dropout import draw_state
from attnjit._library import backward
from attnjit._options import Options, describe_options
from attnjit._tensors import refuse_tangents, without_autocast

if TYPE_CHECKING:
    from collections.abc import Mapping

    from typing_extensions import Unpack

    from attnjit._step_plan import StepPlan


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: Mapping[str, Any],
    wants_lse: bool = False,
    plan: StepPlan | None = None,
    **own_arguments: Any,
) -> tuple[Tensor, Any]:
    """`attention` for the package's own use, which may add the arguments that _passes describes."""
    arguments = flatten_arguments(q, k, v, options)
    if own_arguments:
        arguments.update(own_arguments)
    if options.get("dropout") and options.get("dropout_state") is None:
        arguments["dropout_state"] = draw_state(q.device)
    return forward(arguments, wants_lse, plan)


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
        arguments = flatten_arguments(q, k, v, options)
    refuse_tangents("a backward from the LSE", (*arguments.values(), out, lse, grad_out))
    if out.dtype != torch.float32:
        out = out.to(q.dtype)
    if grad_out.dtype != out.dtype:
        grad_out = grad_out.to(q.dtype)
    arguments |= {"out": out, "lse": lse.contiguous(), "grad_out": grad_out, "eight_bit": False}
    return backward(arguments, ("q", "k", "v"))


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_lse: Literal[False] = False,
    plan: StepPlan | None = None,
    **options: Unpack[Options],
) -> Tensor: ...


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_lse: Literal[True],
    plan: StepPlan | None = None,
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor]: ...


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_lse: bool = False,
    plan: StepPlan | None = None,
    **options: Unpack[Options],
) -> Tensor | tuple[Tensor, Tensor]:
    """Computes dropout(softmax(score_mod(softcap(scale * q k^T)) + ALiBi + bias)) v.

    It runs on the current stream. The output and the LSE are differentiable in q, k, v, bias, sinks
    and the tensors that score_mod reads, and the same inputs always give the same gradients.
    They also have tangents and second derivatives.
    q, k and v may also have no head axis, or two. Autocast casts them and the bias.

    Args:
        q: [batch, queries, heads, head size], in float16, bfloat16, float32 or float8_e4m3fn.
        k: [batch, keys, key heads, head size]. The key heads divide the heads.
        v: [batch, keys, key heads, value size]. For latent attention, k[..., :value size].
        return_lse: Also return each row's log-sum-exp, [batch, heads, queries] in float32.
        plan: Shared by the layers of an engine's step, so that only the first plans its work.
        **options

    Returns:
        The output, [batch, queries, heads, value size]: `out`, or a new contiguous tensor. A query
        that sees no key gives zeros.

    Raises:
        ValueError, TypeError: No kernel can take these inputs.
        RuntimeError: The driver or the compiler is missing, or failed.
    """
    results = attend(q, k, v, options, return_lse, plan)
    return results if return_lse else results[0]


if attention.__doc__:  # python -OO drops it
    attention.__doc__ = cleandoc(attention.__doc__).replace(
        "    **options", indent(describe_options(), "    ")
    )
