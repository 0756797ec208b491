"""FlashAttention-3, from the package fa3-fwd, and FlashAttention-4, from flash-attn-4."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask

from tools.scoreboard.inputs import MASKED_SCORE, Call, Inputs

_BLOCK = 128


def _common_options(x: Inputs) -> dict[str, Any]:
    w = x.workload
    if w.dropout or w.dtype == "float32":
        raise NotImplementedError("has no dropout or f32")
    options: dict[str, Any] = {
        "causal": w.is_causal,
        "softcap": float(w.softcap),
        "softmax_scale": x.scale,
    }
    if w.window:
        options["window_size"] = (w.window - 1, 0)
    if w.lengths:
        keys = w.kv_lengths or w.lengths
        options |= {"cu_seqlens_q": x.starts(w.lengths), "max_seqlen_q": max(w.lengths)}
        options |= {"cu_seqlens_k": x.starts(keys), "max_seqlen_k": max(keys)}
    return options


def third(x: Inputs) -> Call:
    """That build has no pages, so it reads the same keys in order."""
    w = x.workload
    if w.needs_functions or (x.score_function and not w.softcap):
        raise NotImplementedError("has no such mask or change of scores")
    options = _common_options(x)
    import fa3_fwd_interface as library

    q, k, v = (x.stored(y.detach()) for y in x.by_token())
    if w.latent:
        options["qv"], q, k = q[..., : w.v_dim], q[..., w.v_dim :], k[..., w.v_dim :]
    # With 0 it chooses. For packed training that would only add a kernel to merge one part.
    options["num_splits"] = 1 if w.lengths and w.trains else 0

    def call() -> Tensor:
        if torch.is_grad_enabled():
            raise NotImplementedError("has no backward in that build")
        if w.lengths:
            out: Tensor = library.flash_attn_varlen_func(q[0], k[0], v[0], **options)[None]
        else:
            out = library.flash_attn_func(q, k, v, **options)
        return out.transpose(1, 2)

    return call


def _block_lists(x: Inputs) -> dict[str, Any]:
    from flash_attn.cute.block_sparsity import BlockSparseTensorsTorch

    def lists(axis: str) -> Any:
        names = (
            f"{kind}{axis}_{what}" for kind in ("", "full_") for what in ("num_blocks", "indices")
        )
        tensors = (getattr(blocks, name) for name in names)
        whole = (y.expand(w.batch, w.heads, *y.shape[2:]).contiguous() for y in tensors)
        return BlockSparseTensorsTorch(*whole, block_size=(_BLOCK, _BLOCK))

    w = x.workload
    assert x.mask_function
    blocks = create_block_mask(x.mask_function, None, None, w.q_len, w.kv_len, x.device, _BLOCK)
    return {"block_sparse_tensors": lists("kv"), "block_sparse_tensors_bwd": lists("q")}


def _functions(x: Inputs) -> dict[str, Any]:
    """FlashAttention-4's options for what it has no argument of its own for."""
    from tools.scoreboard.contenders import cute_functions as cute

    w = x.workload
    if w.mask == "prefix":
        return _block_lists(x) | {"mask_mod": cute.prefix(w.prefix)}
    if w.mask == "blocks" and w.block == _BLOCK:
        return _block_lists(x)
    if w.needs_functions:
        raise NotImplementedError("has not been given this mask")
    if x.attn_mask is not None:
        matrix = x.attn_mask[:, 0].expand(-1, w.q_len, -1)
        if w.attn_mask == "boolean":
            return {"mask_mod": cute.kept, "aux_tensors": [matrix.view(torch.uint8)]}
        change, tensors = cute.add_matrix, [matrix]
    elif x.key_mask is not None:
        change, tensors = cute.add_keys, [~x.key_mask * MASKED_SCORE]
        if x.bias is not None:
            change, tensors = cute.add_keys_and_bias, [*tensors, x.bias.detach()[0]]
    elif x.bias is not None:
        change, tensors = cute.add_bias, [x.bias.detach()[0]]
    elif w.alibi:
        change, tensors = cute.alibi(w.heads), []
    else:
        return {}
    return {"score_mod": change, "score_mod_bwd": cute.unchanged, "aux_tensors": tensors or None}


def fourth(x: Inputs) -> Call:
    w = x.workload
    if w.head_dim > 256 or (w.eight_bits and x.pages):
        raise NotImplementedError("has no heads above 256 or 8-bit cache on Hopper")
    options = _common_options(x)
    from flash_attn.cute import flash_attn_func, flash_attn_varlen_func

    if x.pages:
        options |= {"cu_seqlens_k": None, "seqused_k": x.pages.lengths, "page_table": x.pages.table}
    function = flash_attn_varlen_func if w.lengths else flash_attn_func
    attend: Callable[..., tuple[Tensor, ...]] = partial(function, **options, **_functions(x))

    def call() -> Tensor:
        if x.bias is not None and torch.is_grad_enabled():
            raise NotImplementedError("has no gradient of a bias")
        if not w.lengths:
            return attend(*x.by_token())[0].transpose(1, 2)
        q, k, v = (y.squeeze(0) for y in x.by_token())
        if x.pages:
            k, v = x.pages.k, x.pages.v
        return attend(q, k, v)[0].unsqueeze(0).transpose(1, 2)

    return call
