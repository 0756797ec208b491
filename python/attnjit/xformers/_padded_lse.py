"""The LSE as xFormers' CUTLASS operator keeps it: a row for each sequence, padded with +inf."""

import torch
from torch import Tensor

from attnjit.xformers._inputs import Inputs

_MULTIPLE = 32


def _places(starts: Tensor, queries: int) -> tuple[Tensor, Tensor]:
    """Each packed query's sequence, and its place there. Queries past the last count to it."""
    rows = torch.arange(queries, device=starts.device, dtype=starts.dtype)
    sequences = torch.searchsorted(starts[1:-1], rows, right=True)
    return sequences, rows - starts[sequences]


def padded(lse: Tensor, inputs: Inputs) -> Tensor:
    if not inputs.has_sequences():
        return torch.nn.functional.pad(lse, (0, -lse.shape[-1] % _MULTIPLE), value=torch.inf)
    queries = inputs.attn_bias.q_seqinfo
    starts = queries.seqstart.to(lse.device)
    width = queries.max_seqlen + -queries.max_seqlen % _MULTIPLE
    rows = starts[:-1, None] + torch.arange(width, device=lse.device)
    with_filler = torch.nn.functional.pad(lse[0], (0, 1), value=torch.inf)
    return with_filler[..., rows.where(rows < starts[1:, None], -1)].movedim(-2, 0).contiguous()


def unpadded(lse: Tensor, inputs: Inputs) -> Tensor:
    """attnjit's form, from either of xFormers'."""
    batch, queries, *heads, _ = inputs.query.shape
    inner = tuple(heads or (1,))
    if lse.shape[:-1] == (batch, *inner) and lse.shape[-1] >= queries:
        return lse[..., :queries]
    if inputs.has_sequences():
        info = inputs.attn_bias.q_seqinfo
        count = info.seqstart.shape[0] - 1
        if lse.shape[:-1] == (count, *inner) and lse.shape[-1] >= info.max_seqlen:
            sequences, places = _places(info.seqstart.to(lse.device), queries)
            return lse[sequences, ..., places.clamp(max=lse.shape[-1] - 1)].movedim(0, -1)[None]
    raise ValueError(
        f"lse: expected the shape {(batch, *inner, queries)} or a padded form of it, "
        f"found {tuple(lse.shape)}"
    )
