"""From FlashAttention's layouts of sequences to attnjit's."""

from typing import Any

import torch
from torch import Tensor

from attnjit._stand_in import InputError
from attnjit._tensors import needs_gradient, refuse_tangents


def require_axes(name: str, x: Tensor, is_packed: bool) -> None:
    if x.dim() != (3 if is_packed else 4):
        axes = "[total, heads, size]" if is_packed else "[batch, length, heads, size]"
        raise InputError(f"{name}: expected the axes {axes}, found the shape {list(x.shape)}")


def even_starts(x: Tensor) -> Tensor:
    """Of a batch's entries, once they are packed."""
    return torch.arange(x.shape[0] + 1, dtype=torch.int32, device=x.device) * x.shape[1]


def arrange(
    q: Tensor, k: Tensor, v: Tensor, given: dict[str, Any]
) -> tuple[Tensor, Tensor, Tensor, dict[str, Any]]:
    """attnjit's tensors, and its options for their layout."""
    q_starts, kv_starts = given.get("cu_seqlens_q"), given.get("cu_seqlens_k")
    lengths, table = given.get("seqused_k"), given.get("page_table")
    require_axes("q", q, q_starts is not None)
    require_axes("k", k, kv_starts is not None)
    require_axes("v", v, kv_starts is not None)
    if q_starts is None and (kv_starts is not None or given.get("seqused_q") is not None):
        q_starts, q = even_starts(q), q.flatten(0, 1)
    if table is not None:
        if kv_starts is not None:
            raise InputError("expected seqused_k with a page_table, found cu_seqlens_k")
        if lengths is None:
            lengths = table.new_full(table.shape[:1], table.shape[-1] * k.shape[1])
    elif q_starts is not None and kv_starts is None:
        kv_starts, k, v = even_starts(k), k.flatten(0, 1), v.flatten(0, 1)
    options = {"q_starts": q_starts, "kv_starts": kv_starts}
    options.update({"kv_lengths": lengths, "page_table": table})
    options = {name: x.contiguous() for name, x in options.items() if x is not None}
    if kv_starts is not None:
        k, v = k[None], v[None]
    return q if q_starts is None else q[None], k, v, options


def require_one_each(name: str, x: Tensor, sequences: int) -> None:
    if not isinstance(x, Tensor) or x.shape != (sequences,) or x.dtype != torch.int32:
        found = f"{list(x.shape)} in {x.dtype}" if isinstance(x, Tensor) else type(x).__name__
        raise InputError(f"{name}: expected a tensor of [{sequences}] in int32, found {found}")


def _interleaved(first: Tensor, second: Tensor) -> Tensor:
    return torch.stack([first, second], 1).flatten()


def without_unused_queries(options: dict[str, Any], used: Tensor) -> dict[str, Any]:
    """Makes the rest of each sequence's queries a sequence of their own, which has no keys."""
    if "mask_mod" in options or "score_mod" in options:  # whose `b` would count those too
        raise NotImplementedError("seqused_q is not supported with mask_mod or score_mod")
    starts = options["q_starts"]
    require_one_each("seqused_q", used, starts.shape[0] - 1)
    changed = {"q_starts": torch.cat([_interleaved(starts[:-1], starts[:-1] + used), starts[-1:]])}
    if "kv_starts" in options:
        changed["kv_starts"] = options["kv_starts"].repeat_interleave(2)[1:]
    if "kv_lengths" in options:
        lengths = options["kv_lengths"]
        changed["kv_lengths"] = _interleaved(lengths, torch.zeros_like(lengths))
    for name in "page_table", "alibi_slopes", "k_scale", "v_scale":
        rows = options.get(name)
        if rows is not None and rows.dim() == 2 and rows.shape[0] == used.shape[0]:
            changed[name] = rows.repeat_interleave(2, 0)
    return options | changed


def joined_latents(q: Tensor, qv: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """Queries and keys whose product is qv v^T + q k^T. The keys are a view of the cache."""
    is_one_row = (
        (k.shape[:-1], k.stride(), k.dtype) == (v.shape[:-1], v.stride(), v.dtype)
        and k.untyped_storage().data_ptr() == v.untyped_storage().data_ptr()
        and k.storage_offset() == v.storage_offset() + v.shape[-1] * v.stride(-1)
    )
    if not is_one_row:
        raise NotImplementedError(
            "qv is not supported unless v and k are the first and the last columns of one tensor"
        )
    if qv.shape != (*q.shape[:-1], v.shape[-1]):
        expected = [*q.shape[:-1], v.shape[-1]]
        raise InputError(f"qv: expected the shape {expected}, found {list(qv.shape)}")
    if needs_gradient(k, v):
        raise NotImplementedError("qv is not supported where k or v requires a gradient")
    refuse_tangents("with qv, the cache", (k, v))
    return torch.cat([qv, q], -1), v.as_strided(
        (*v.shape[:-1], v.shape[-1] + k.shape[-1]), v.stride()
    )
