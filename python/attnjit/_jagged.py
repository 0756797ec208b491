"""PyTorch's jagged nested tensors, as a packed batch."""

from typing import Any

import torch
from torch import Tensor

from attnjit._stand_in import InputError, attend_for_library


def _packed(name: str, x: Any) -> tuple[Tensor, Tensor]:
    """From [batch, heads, own length, size] to [1, all rows, heads, size], and the offsets."""
    if not isinstance(x, Tensor) or x.layout != torch.jagged:
        raise InputError(
            f"{name}: expected a nested tensor with layout=torch.jagged, like the others"
        )
    jagged: Any = x
    if x.dim() != 4 or jagged._ragged_idx != 2:
        raise InputError(
            f"{name}: expected the shape [batch, heads, jagged length, size], found {list(x.shape)}"
        )
    if jagged.lengths() is not None:
        raise InputError(f"{name}: expected no gaps between its sequences; call contiguous() first")
    return x.transpose(1, 2).values()[None], jagged.offsets()


def attend_jagged(
    query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any], enable_gqa: bool
) -> Tensor:
    (q, q_offsets), (k, offsets), (v, _) = map(
        _packed, ("query", "key", "value"), (query, key, value)
    )
    if key.shape[2] != value.shape[2]:
        raise InputError("value: expected a nested tensor made with the key's own offsets")
    if not enable_gqa and k.shape[2] not in (1, q.shape[2]):
        raise InputError(f"key: expected {q.shape[2]} heads or enable_gqa=True, found {k.shape[2]}")
    options = {**options, "q_starts": q_offsets.int(), "kv_starts": offsets.int()}
    out, _ = attend_for_library(q, k, v, options)
    own: Any = query
    return torch.nested.nested_tensor_from_jagged(
        out[0], q_offsets, min_seqlen=own._maybe_min_seqlen, max_seqlen=own._maybe_max_seqlen
    ).transpose(1, 2)
