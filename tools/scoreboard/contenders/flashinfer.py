"""FlashInfer, from the package flashinfer-python. Its plans are made beforehand, and not timed.

Its backend "fa3" has Hopper's instructions. "fa2" also splits the keys, and it decodes with that.
"""

from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tools.scoreboard.inputs import Call, Inputs
from tools.scoreboard.workload import Workload


class Module(NamedTuple):
    """What one run of nvcc serves."""

    backend: str
    dtype: str
    head_dim: int
    v_dim: int
    window: bool = False
    softcap: bool = False


SERVING_MODULES = {
    Module("fa3", "bfloat16", 128, 128),
    Module("fa2", "bfloat16", 128, 128),
    Module("fa3", "e4m3", 128, 128),
    Module("fa3", "bfloat16", 576, 512),
}


def module_of(backend: str, w: Workload) -> Module:
    dtype = "e4m3" if w.eight_bits else w.dtype
    return Module(backend, dtype, w.head_dim, w.v_dim, bool(w.window), bool(w.softcap))


def refusal(w: Workload) -> str | None:
    if w.needs_functions or w.attn_mask or w.bias or w.key_mask or w.alibi or w.dropout:
        return "has not been given this mask or change of scores"
    if w.dtype == "float32" or not (w.latent or w.head_dim in (64, 128, 192, 256)):
        return "has no kernel of this type and head size"
    return None


@cache
def _workspace(device: str) -> Tensor:
    return torch.zeros(512 << 20, dtype=torch.uint8, device=device)


def _latent(library: Any, backend: str, x: Inputs, q: Tensor, q_starts: Tensor) -> Any:
    w, pages = x.workload, x.pages
    assert pages
    wrapper = library.mla.BatchMLAPagedAttentionWrapper(_workspace(x.device), backend=backend)
    sizes = w.heads, w.v_dim, w.head_dim - w.v_dim, w.page_size
    tables = q_starts, x.starts(pages.counts), pages.order, pages.lengths
    wrapper.plan(*tables, *sizes, w.is_causal, x.scale, q.dtype, q.dtype)
    parts = (part for y in (q, pages.k[:, :, 0]) for part in y.tensor_split([w.v_dim], -1))
    return partial(wrapper.run, *parts)


def attend(backend: str, x: Inputs) -> Call:
    w, pages = x.workload, x.pages
    if reason := refusal(w):
        raise NotImplementedError(reason)
    import flashinfer as library

    q, k, v = (x.stored(y.detach()).flatten(0, 1) for y in x.by_token())
    q_starts = x.starts(w.lengths or [w.q_len] * w.batch)
    options = {
        "num_qo_heads": w.heads,
        "num_kv_heads": w.kv_heads,
        "head_dim_qk": w.head_dim,
        "head_dim_vo": w.v_dim,
        "causal": w.is_causal,
        "window_left": w.window - 1,
        "logits_soft_cap": w.softcap,
        "q_data_type": q.dtype,
        "kv_data_type": k.dtype,
        "o_data_type": x.q.dtype,
    }
    if w.latent:
        run = _latent(library, backend, x, q, q_starts)
    elif pages:
        wrapper = library.BatchPrefillWithPagedKVCacheWrapper(_workspace(x.device), backend=backend)
        last = (pages.lengths - 1) % w.page_size + 1
        wrapper.plan(
            q_starts, x.starts(pages.counts), pages.order, last, page_size=w.page_size, **options
        )
        run = partial(wrapper.run, q, (pages.k, pages.v))
    else:
        wrapper = library.BatchPrefillWithRaggedKVCacheWrapper(
            _workspace(x.device), backend=backend
        )
        wrapper.plan(q_starts, x.starts(w.lengths or [w.kv_len] * w.batch), **options)
        # Only by the scales of q, k and v does it know to call its 8-bit kernel.
        run = partial(wrapper.run, q, k, v, *[1.0, 1.0, 1.0] * w.eight_bits)

    def call() -> Tensor:
        if torch.is_grad_enabled():
            raise NotImplementedError("has no backward")
        out: Tensor = run()
        return out.view(w.batch, w.q_len, w.heads, w.v_dim).transpose(1, 2)

    return call
