"""Stands in for xFormers' memory-efficient attention: `xformers.ops`, and `xformers.ops.fmha`."""

from torch import unbind

import attnjit.xformers as fmha
from attnjit.xformers import attn_bias
from attnjit.xformers._functions import (
    memory_efficient_attention,
    memory_efficient_attention_backward,
    memory_efficient_attention_forward,
    memory_efficient_attention_forward_requires_grad,
    memory_efficient_attention_partial,
    merge_attentions,
)
from attnjit.xformers._inputs import Inputs
from attnjit.xformers._operators import (
    ALL_BW_OPS,
    ALL_FW_OPS,
    AttentionBwOpBase,
    AttentionFwOpBase,
    AttentionOp,
    AttentionOpBase,
    cutlass,
    decode,
    decoder,
    flash,
    flash3,
    hopper,
    pair,
    portable,
    small_k,
    triton_splitk,
)
from attnjit.xformers.attn_bias import AttentionBias, BlockDiagonalMask, LowerTriangularMask

ops = fmha

MemoryEfficientAttentionCutlassOp = cutlass.FwOp, cutlass.BwOp
MemoryEfficientAttentionCutlassFwdFlashBwOp = cutlass.FwOp, flash.BwOp
MemoryEfficientAttentionFlashAttentionOp = flash.FwOp, flash.BwOp

__all__ = [
    "ALL_BW_OPS",
    "ALL_FW_OPS",
    "AttentionBias",
    "AttentionBwOpBase",
    "AttentionFwOpBase",
    "AttentionOp",
    "AttentionOpBase",
    "BlockDiagonalMask",
    "Inputs",
    "LowerTriangularMask",
    "MemoryEfficientAttentionCutlassFwdFlashBwOp",
    "MemoryEfficientAttentionCutlassOp",
    "MemoryEfficientAttentionFlashAttentionOp",
    "attn_bias",
    "cutlass",
    "decode",
    "decoder",
    "flash",
    "flash3",
    "fmha",
    "hopper",
    "memory_efficient_attention",
    "memory_efficient_attention_backward",
    "memory_efficient_attention_forward",
    "memory_efficient_attention_forward_requires_grad",
    "memory_efficient_attention_partial",
    "merge_attentions",
    "ops",
    "pair",
    "portable",
    "small_k",
    "triton_splitk",
    "unbind",
]
