"""A contender turns a workload's inputs into a call, or raises NotImplementedError."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import attnjit
from tools.scoreboard.workload import MASKED_SCORE, Inputs

Call = Callable[[], Tensor]
Contender = Callable[[Inputs], Call]

OURS = "attnjit"


def with_functions(x: Inputs, *, lists: bool = True) -> Call:
    """attnjit with FlexAttention's functions. Like its BlockMask, the lists are built once."""
    w = x.workload
    blocks = None
    if x.mask_function and lists:
        blocks = attnjit.build_blocks(x.mask_function, w.q_len, w.kv_len, device=x.q.device)

    def call() -> Tensor:
        q, k, v = (tensor.transpose(1, 2) for tensor in (x.q, x.k, x.v))
        out, _ = attnjit.attention(
            q,
            k,
            v,
            return_lse=True,
            block_mask=blocks,
            mask_mod=x.mask_function,
            score_mod=x.score_function,
        )
        return out.transpose(1, 2)

    return call


def _attnjit(x: Inputs) -> Call:
    w = x.workload
    if w.mask in ("prefix", "global", "blocks"):
        return with_functions(x)
    starts = None
    if w.lengths:
        starts = torch.tensor([0, *accumulate(w.lengths)], dtype=torch.int32, device=x.q.device)

    def call() -> Tensor:
        q, k, v = (tensor.transpose(1, 2) for tensor in (x.q, x.k, x.v))
        out, _ = attnjit.attention(
            q,
            k,
            v,
            return_lse=True,
            causal="top-left" if w.mask else None,
            window=(w.window - 1, 0) if w.window else None,
            q_starts=starts,
            kv_starts=starts,
            bias=x.bias,
            key_mask=x.key_mask,
            masked_score=MASKED_SCORE,
            softcap=w.softcap or None,
            alibi_slopes=x.slopes if w.alibi else None,
            dropout=w.dropout,
        )
        return out.transpose(1, 2)

    return call


def _sdpa(backend: SDPBackend, x: Inputs) -> Call:
    w = x.workload
    if w.mask not in (None, "causal") or w.softcap or w.alibi:
        raise NotImplementedError

    def call() -> Tensor:
        bias = x.bias if x.bias is None or torch.is_grad_enabled() else x.bias.detach()
        if x.key_mask is not None:
            padding = ((x.key_mask.to(x.q.dtype) - 1) * -MASKED_SCORE)[:, None, None]
            bias = padding if bias is None else bias + padding
        with sdpa_kernel(backend):
            return functional.scaled_dot_product_attention(
                x.q, x.k, x.v, bias, w.dropout, bool(w.mask), enable_gqa=w.heads != w.kv_heads
            )

    return call


def _flex(mode: str | None, x: Inputs) -> Call:
    w = x.workload
    if w.group in ("dense", "odd"):
        raise NotImplementedError
    blocks = x.mask_function and create_block_mask(x.mask_function, None, None, w.q_len, w.kv_len)
    torch._dynamo.config.recompile_limit = 100
    flex: Callable[..., Tensor] = torch.compile(flex_attention, dynamic=False, mode=mode)  # type: ignore[arg-type]
    if w.head_dim >= 16:
        return lambda: flex(
            x.q, x.k, x.v, x.score_function, blocks, enable_gqa=w.heads != w.kv_heads
        )

    def padded_call() -> Tensor:  # FlexAttention's head sizes start at 16, so its users pad
        q, k, v = (functional.pad(tensor, (0, 16 - w.head_dim)) for tensor in (x.q, x.k, x.v))
        return flex(q, k, v, x.score_function, blocks, w.head_dim**-0.5)[..., : w.head_dim]

    return padded_call


CONTENDERS: dict[str, Contender] = {
    OURS: _attnjit,
    "cudnn": partial(_sdpa, SDPBackend.CUDNN_ATTENTION),
    "flash2": partial(_sdpa, SDPBackend.FLASH_ATTENTION),
    "xformers": partial(_sdpa, SDPBackend.EFFICIENT_ATTENTION),  # PyTorch ships its kernel
    "flex": partial(_flex, None),
    "flex-tuned": partial(_flex, "max-autotune-no-cudagraphs"),
}
