"""A workload's tensors, masks and score changes, and its exact results."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tools.scoreboard.workload import Workload

# As FlexAttention takes them: (batch, head, query, key), and the same after a score.
MaskFunction = Callable[[Any, Any, Tensor, Tensor], Tensor]
ScoreFunction = Callable[[Tensor, Any, Any, Tensor, Tensor], Tensor]

# A contender turns inputs into a call, whose output is shaped like their q. Either raises
# NotImplementedError, with the reason, for what it cannot do.
Call = Callable[[], Tensor]
Contender = Callable[["Inputs"], Call]

E4M3 = torch.float8_e4m3fn
MASKED_SCORE = -1e9
_CHECKED_ROWS = 128


@dataclass
class Pages:
    k: Tensor  # [pages, page size, heads, size]
    v: Tensor
    table: Tensor
    counts: Sequence[int]  # of each sequence's pages
    lengths: Tensor

    @property
    def order(self) -> Tensor:
        """The table without its padding."""
        return torch.cat([row[:count] for row, count in zip(self.table, self.counts, strict=True)])


class Inputs:
    """q, k and v are [batch, heads, length, size] views. Pages hold the same keys and values."""

    def __init__(self, workload: Workload, device: str = "cuda") -> None:
        torch.manual_seed(0)
        self.workload = w = workload
        self.device = device
        self.pages: Pages | None = None
        make = self._latent if w.latent else self._paged if w.page_size else self._plain
        self.q, self.k, self.v = (x.transpose(1, 2).requires_grad_(w.trains) for x in make())
        self.bias = None
        if w.bias:
            self.bias = self._noise(1, w.heads, w.q_len, w.kv_len, dtype=w.bias_dtype)
            self.bias.requires_grad_()
        self.key_mask = self._make_key_mask() if w.key_mask else None
        self.slopes = torch.exp2(-8.0 * torch.arange(1, w.heads + 1, device=device) / w.heads)
        self.scale = w.scale or w.head_dim**-0.5
        self.mask_function = self._make_mask_function()
        self.attn_mask = self.kept_keys = None
        if w.attn_mask:
            self.attn_mask, self.mask_function = self._make_attn_mask(), None
        elif w.shortest < 1:
            self.kept_keys = self._count_kept_keys()
        self.score_function = self._make_score_function()

    def by_token(self) -> list[Tensor]:
        """q, k and v as [batch, length, heads, size]."""
        return [x.transpose(1, 2) for x in (self.q, self.k, self.v)]

    def scattered(self) -> tuple[Tensor, Tensor]:
        """A pool in which each sequence's keys lie among others, and their slots in it."""
        w = self.workload
        pool = self._noise(w.batch, w.listed_from, 1, w.head_dim)
        places = torch.rand(w.batch, w.listed_from, device=self.device).topk(w.kv_len).indices
        slots = places + w.listed_from * torch.arange(w.batch, device=self.device)[:, None]
        pool.view(-1, 1, w.head_dim)[slots] = self.k.transpose(1, 2)
        return pool.view(-1, w.page_size, 1, w.head_dim), slots.int()[:, None]

    def as_triangle(self, attend: Callable[..., Tensor]) -> Call:
        """A call of cuEquivariance's form, in which the batch is the rows of one crop."""
        assert self.bias is not None
        tensors = self.q, self.k, self.v, self.bias
        mask = None if self.key_mask is None else self.key_mask[None, :, None, None]
        # Indexing in place of squeeze() would add a copy to the backward.
        return lambda: attend(*(x.unsqueeze(0) for x in tensors), mask).squeeze(0)

    def integers(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def starts(self, lengths: Sequence[int]) -> Tensor:
        return self.integers([0, *accumulate(lengths)])

    def stored(self, values: Tensor) -> Tensor:
        """For contenders that take eight bits, where the row has them."""
        return values.to(E4M3) if self.workload.eight_bits else values

    def _noise(self, *shape: int, dtype: str | None = None) -> Tensor:
        w = self.workload
        values = torch.randn(*shape, device=self.device, dtype=getattr(torch, dtype or w.dtype))
        return self.stored(values).to(values.dtype)

    def _plain(self) -> Sequence[Tensor]:
        def by_token(heads: int, length: int, size: int) -> Tensor:
            if w.layout == "bhsd":
                return self._noise(w.batch, heads, length, size).transpose(1, 2)
            return self._noise(w.batch, length, heads, size)

        w = self.workload
        if w.layout == "fused":
            heads = [w.heads, w.kv_heads, w.kv_heads]
            parts = by_token(sum(heads), w.q_len, w.head_dim).split_with_sizes(heads, 2)
            return [part.detach() for part in parts]
        q = by_token(w.heads, w.q_len, w.head_dim).mul_(w.spread)
        k = by_token(w.kv_heads, w.kv_len, w.head_dim).mul_(w.spread)
        if w.common_part:
            k.add_(w.common_part * self._noise(w.kv_heads, w.head_dim))
        return q, k, by_token(w.kv_heads, w.kv_len, w.v_dim)

    def _paged(self) -> Sequence[Tensor]:
        w = self.workload
        q = self._noise(1, w.q_len, w.heads, w.head_dim)
        counts = [math.ceil(length / w.page_size) for length in w.kv_lengths]
        order = torch.randperm(sum(counts), device=self.device, dtype=torch.int32)
        rows = list(order.split_with_sizes(counts))
        k, v = (self._noise(len(order), w.page_size, w.kv_heads, w.head_dim) for _ in range(2))
        table = pad_sequence(rows, batch_first=True)
        self.pages = Pages(
            self.stored(k), self.stored(v), table, counts, self.integers(w.kv_lengths)
        )
        slots = torch.arange(len(order) * w.page_size, device=self.device).view(len(order), -1)
        used = torch.cat(
            [slots[row].flatten()[:n] for row, n in zip(rows, w.kv_lengths, strict=True)]
        )
        return q, k.flatten(0, 1)[used][None], v.flatten(0, 1)[used][None]

    def _latent(self) -> Sequence[Tensor]:
        w = self.workload
        q = self._noise(w.batch, w.q_len, w.heads, w.head_dim)
        k = self._noise(w.batch, w.kv_len, 1, w.head_dim)
        pool = k.view(-1, w.page_size, 1, w.head_dim)
        table = self.integers(range(len(pool))).view(w.batch, -1)
        counts, lengths = [table.shape[1]] * w.batch, self.integers([w.kv_len] * w.batch)
        self.pages = Pages(pool, pool[..., : w.v_dim], table, counts, lengths)
        return q, k, k[..., : w.v_dim]

    def _make_key_mask(self) -> Tensor:
        w = self.workload
        if not w.residues:
            return torch.rand(w.batch, w.kv_len, device=self.device) < 0.9
        real = torch.arange(w.kv_len, device=self.device) < w.residues
        return real[: w.batch, None] & real

    def _count_kept_keys(self) -> Tensor:
        w = self.workload
        counts = torch.linspace(w.shortest * w.kv_len, w.kv_len, w.batch, device=self.device)
        return counts.ceil().int()

    def _make_attn_mask(self) -> Tensor:
        w = self.workload
        i = torch.arange(1 if w.attn_mask_of_keys else w.q_len, device=self.device)[:, None]
        j = torch.arange(w.kv_len, device=self.device)
        kept = (j < self._count_kept_keys()[:, None, None, None]).repeat(1, 1, len(i), 1)
        if self.mask_function:
            kept &= self.mask_function(None, None, i, j)
        if w.attn_mask == "boolean":
            return kept
        return torch.where(kept, 0, torch.finfo(self.q.dtype).min).to(self.q.dtype)

    def _sequence_of(self, lengths: Sequence[int]) -> Tensor:
        return torch.repeat_interleave(torch.tensor(lengths, device=self.device))

    def _make_mask_function(self) -> MaskFunction | None:
        w, device = self.workload, self.device
        match w.mask:
            case None:
                return None
            case "causal":
                return lambda _b, _h, i, j: i >= j
            case "bottom-right" if w.kv_lengths:
                of_query, of_key = self._sequence_of(w.lengths), self._sequence_of(w.kv_lengths)
                lead = (self.starts(w.kv_lengths) - self.starts(w.lengths))[1:][of_query]
                return lambda _b, _h, i, j: (i + lead[i] >= j) & (of_query[i] == of_key[j])
            case "bottom-right":
                return lambda _b, _h, i, j: i + (w.kv_len - w.q_len) >= j
            case "window":
                return lambda _b, _h, i, j: (i >= j) & (i - j < w.window)
            case "prefix":
                return lambda _b, _h, i, j: (i >= j) | (j < w.prefix)
            case "documents":
                document = self._sequence_of(w.lengths)
                return lambda _b, _h, i, j: (i >= j) & (document[i] == document[j])
            case "sentences":
                sentence = self._sequence_of(w.lengths)
                return lambda _b, _h, i, j: sentence[i] == sentence[j]
            case "global":
                return lambda _b, _h, i, j: (
                    ((i - j).abs() < w.window) | (i < w.prefix) | (j < w.prefix)
                )
            case "blocks":
                side = w.q_len // w.block
                blocks = torch.rand(side, side, device=device) < w.density
                blocks |= torch.eye(side, device=device).bool()
                return lambda _b, _h, i, j: blocks[i // w.block, j // w.block]
        raise ValueError(f"{w.name}: unknown mask {w.mask!r}")

    def _make_score_function(self) -> ScoreFunction | None:
        w, bias, kept, slopes = self.workload, self.bias, self.key_mask, self.slopes
        if w.softcap:
            return lambda s, _b, _h, _i, _j: w.softcap * torch.tanh(s / w.softcap)
        if w.alibi:
            return lambda s, _b, h, i, j: s + slopes[h] * (j - i)
        if self.attn_mask is not None:
            matrix = self.attn_mask[:, 0].expand(-1, w.q_len, -1)
            if w.attn_mask == "boolean":
                return lambda s, b, _h, i, j: torch.where(matrix[b, i, j], s, -math.inf)
            return lambda s, b, _h, i, j: s + matrix[b, i, j]
        if bias is not None and kept is not None:
            return lambda s, b, h, i, j: torch.where(kept[b, j], s + bias[0, h, i, j], MASKED_SCORE)
        if bias is not None:
            return lambda s, _b, h, i, j: s + bias[0, h, i, j]
        if kept is not None:
            return lambda s, b, _h, _i, j: torch.where(kept[b, j], s, MASKED_SCORE)
        return None

    def error(self, found: Tensor, grad_out: Tensor | None = None) -> float:
        """The relative error of an output, or with `grad_out` of a gradient of q.

        It is taken against float64, over evenly spaced queries of one batch entry's last head.
        """
        w = self.workload
        # With padding, the last entry has none of it, or nothing else.
        batch = (w.batch - 1) // 2 if w.attn_mask or w.shortest < 1 or w.residues else w.batch - 1
        head = w.heads - 1
        i = torch.arange(w.q_len - 1, -1, -math.ceil(w.q_len / _CHECKED_ROWS), device=self.device)
        j = torch.arange(w.kv_len, device=self.device)
        rows = (batch, head, i)
        q, k, v = (
            x.detach().double() for x in (self.q[rows], self.k[batch, -1], self.v[batch, -1])
        )
        scores = q.requires_grad_(grad_out is not None) @ k.T * self.scale
        if self.score_function:
            scores = self.score_function(scores, batch, head, i[:, None], j[None])
        if self.mask_function:
            kept = self.mask_function(batch, head, i[:, None], j[None])
            scores = scores.masked_fill(~kept, -math.inf)
        if self.kept_keys is not None:
            scores = scores.masked_fill(j >= self.kept_keys[batch], -math.inf)
        expected = scores.softmax(-1) @ v
        if grad_out is not None:
            (expected,) = torch.autograd.grad(expected, q, grad_out[rows].double())
        return float(((found[rows] - expected).norm() / expected.norm()).detach())
