"""The peers inside PyTorch."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from tools.scoreboard.inputs import MASKED_SCORE, Call, Inputs


def sdpa(backend: SDPBackend, x: Inputs) -> Call:
    w = x.workload
    if x.pages:
        raise NotImplementedError("takes no pages")
    is_square_causal = w.mask in ("causal", "bottom-right") and w.q_len == w.kv_len
    if (x.mask_function and not is_square_causal) or w.softcap or w.alibi:
        raise NotImplementedError("has no such mask or change of scores")

    def call() -> Tensor:
        bias = x.attn_mask
        if x.bias is not None:
            bias = (x.bias if torch.is_grad_enabled() else x.bias.detach()).to(x.q.dtype)
        if x.key_mask is not None:
            padding = ((x.key_mask.to(x.q.dtype) - 1) * -MASKED_SCORE)[:, None, None]
            bias = padding if bias is None else bias + padding
        with sdpa_kernel(backend):
            return functional.scaled_dot_product_attention(
                x.q, x.k, x.v, bias, w.dropout, w.is_causal, enable_gqa=w.heads != w.kv_heads
            )

    return call


def flex(mode: str | None, x: Inputs) -> Call:
    w = x.workload
    if x.pages or w.dropout:
        raise NotImplementedError("takes no pages or dropout")
    blocks = x.mask_function and create_block_mask(x.mask_function, None, None, w.q_len, w.kv_len)
    torch._dynamo.config.recompile_limit = 100
    attend: Callable[..., Tensor] = torch.compile(flex_attention, dynamic=False, mode=mode)  # type: ignore[arg-type]
    if w.head_dim >= 16:
        return lambda: attend(
            x.q, x.k, x.v, x.score_function, blocks, enable_gqa=w.heads != w.kv_heads
        )

    def padded_call() -> Tensor:  # FlexAttention's head sizes start at 16, so its users pad
        q, k, v = (functional.pad(tensor, (0, 16 - w.head_dim)) for tensor in (x.q, x.k, x.v))
        return attend(q, k, v, x.score_function, blocks, x.scale)[..., : w.head_dim]

    return padded_call
