"""The rows' masks and changes of scores in the CuTe DSL, as FlashAttention-4 takes them.

Scores and indices are vectors. Where a function reads tensors, they have one element. The last
four arguments of a change of scores are passed by name.
"""

from typing import Any

from cutlass import Float32, Int32, cute
from flash_attn.cute.utils import fmax, scalar_to_ssa

# Its softmax multiplies scores by log2 e, which takes a type's lowest number to -inf, and a block
# of those to NaN. The product with a power of two is exact, so that the maximum cancels it.
_LOWEST_ADDEND = -(2.0**100)


def prefix(length: int) -> Any:
    @cute.jit
    def mask(b: Any, h: Any, q_idx: Any, kv_idx: Any, seqlen_info: Any, aux_tensors: Any) -> Any:
        return (q_idx >= kv_idx) | (kv_idx < scalar_to_ssa(length, Int32))

    return mask


@cute.jit
def kept(b: Any, h: Any, q_idx: Any, kv_idx: Any, seqlen_info: Any, aux_tensors: Any) -> Any:
    return scalar_to_ssa(Int32(aux_tensors[0][b[0], q_idx[0], kv_idx[0]]), Int32) > scalar_to_ssa(
        0, Int32
    )


def alibi(heads: int) -> Any:
    @cute.jit
    def change(
        s: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any, seqlen_info: Any, aux_tensors: Any
    ) -> Any:
        rank = (h + cute.full_like(h, 1)).to(Float32)
        return s + cute.math.exp2(rank * cute.full_like(s, -8 / heads)) * (kv_idx - q_idx).to(
            Float32
        )

    return change


@cute.jit
def add_matrix(
    s: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any, seqlen_info: Any, aux_tensors: Any
) -> Any:
    return s + fmax(Float32(aux_tensors[0][b[0], q_idx[0], kv_idx[0]]), _LOWEST_ADDEND)


@cute.jit
def add_bias(
    s: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any, seqlen_info: Any, aux_tensors: Any
) -> Any:
    return s + Float32(aux_tensors[0][h[0], q_idx[0], kv_idx[0]])


@cute.jit
def add_keys(
    s: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any, seqlen_info: Any, aux_tensors: Any
) -> Any:
    return s + aux_tensors[0][b[0], kv_idx[0]]


@cute.jit
def add_keys_and_bias(
    s: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any, seqlen_info: Any, aux_tensors: Any
) -> Any:
    return s + (
        aux_tensors[0][b[0], kv_idx[0]] + Float32(aux_tensors[1][h[0], q_idx[0], kv_idx[0]])
    )


@cute.jit
def unchanged(
    grad: Any, s: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any, seqlen_info: Any, aux_tensors: Any
) -> Any:
    """The backward of adding what does not depend on the score."""
    return grad
