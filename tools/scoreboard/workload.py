"""The rows of workloads.json: their tensors, masks and score changes, and their exact results."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

# As FlexAttention takes them: (batch, head, query, key), and the same after a score.
MaskFunction = Callable[[Any, Any, Tensor, Tensor], Tensor]
ScoreFunction = Callable[[Tensor, Any, Any, Tensor, Tensor], Tensor]

MASKED_SCORE = -1e9
_CHECKED_ROWS = 128


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    batch: int
    heads: int
    kv_heads: int
    q_len: int
    kv_len: int
    head_dim: int
    v_dim: int
    dtype: str
    target: Mapping[str, float]  # speed over the best peer's, for "fwd" and "step"
    mask: str | None = None
    window: int = 0
    lengths: Sequence[int] = ()
    prefix: int = 0
    block: int = 0
    density: float = 0
    bias: str | None = None
    key_mask: bool = False
    softcap: float = 0
    alibi: bool = False
    dropout: float = 0
    common_part: float = 0  # of a head's keys, as a multiple of their own parts

    @property
    def trains(self) -> bool:
        return "step" in self.target


def load_workloads(file: str = "workloads.json") -> list[Workload]:
    rows = json.loads(Path(__file__).with_name(file).read_text())
    return [Workload(**row) for row in rows]


class Inputs:
    """q, k and v are [batch, heads, length, size] views of token-major memory, as in models."""

    def __init__(self, workload: Workload, device: str = "cuda") -> None:
        def noise(*shape: int) -> Tensor:
            return torch.randn(*shape, device=device, dtype=getattr(torch, w.dtype))

        def by_head(heads: int, length: int, size: int) -> Tensor:
            return noise(w.batch, length, heads, size).transpose(1, 2).requires_grad_(w.trains)

        torch.manual_seed(0)
        self.workload = w = workload
        self.q = by_head(w.heads, w.q_len, w.head_dim)
        self.k = by_head(w.kv_heads, w.kv_len, w.head_dim)
        if w.common_part:
            self.k.detach().add_(w.common_part * noise(w.kv_heads, 1, w.head_dim))
        self.v = by_head(w.kv_heads, w.kv_len, w.v_dim)
        self.bias = noise(1, w.heads, w.q_len, w.kv_len).requires_grad_() if w.bias else None
        self.key_mask = torch.rand(w.batch, w.kv_len, device=device) < 0.9 if w.key_mask else None
        self.slopes = torch.exp2(-8.0 * torch.arange(1, w.heads + 1, device=device) / w.heads)
        self.mask_function = self._make_mask_function()
        self.score_function = self._make_score_function()

    def _make_mask_function(self) -> MaskFunction | None:
        w, device = self.workload, self.q.device
        match w.mask:
            case None:
                return None
            case "causal":
                return lambda _b, _h, i, j: i >= j
            case "window":
                return lambda _b, _h, i, j: (i >= j) & (i - j < w.window)
            case "prefix":
                return lambda _b, _h, i, j: (i >= j) | (j < w.prefix)
            case "documents":
                document = torch.repeat_interleave(torch.tensor(w.lengths, device=device))
                return lambda _b, _h, i, j: (i >= j) & (document[i] == document[j])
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
        if bias is not None and kept is not None:
            return lambda s, b, h, i, j: torch.where(kept[b, j], s + bias[0, h, i, j], MASKED_SCORE)
        if bias is not None:
            return lambda s, _b, h, i, j: s + bias[0, h, i, j]
        if kept is not None:
            return lambda s, b, _h, _i, j: torch.where(kept[b, j], s, MASKED_SCORE)
        return None

    def error(self, found: Tensor, grad_out: Tensor | None = None) -> float:
        """The relative error of an output, or with `grad_out` of a gradient of q.

        It is taken against float64, over the last queries of the last head and batch entry.
        """
        w = self.workload
        batch, head = w.batch - 1, w.heads - 1
        rows = (batch, head, slice(-_CHECKED_ROWS, None))
        i = torch.arange(w.q_len, device=found.device)[-_CHECKED_ROWS:, None]
        j = torch.arange(w.kv_len, device=found.device)[None]
        q, k, v = (x.detach().double() for x in (self.q[rows], self.k[-1, -1], self.v[-1, -1]))
        scores = q.requires_grad_() @ k.T * w.head_dim**-0.5
        if self.score_function:
            scores = self.score_function(scores, batch, head, i, j)
        if self.mask_function:
            scores = scores.masked_fill(~self.mask_function(batch, head, i, j), -math.inf)
        expected = scores.softmax(-1) @ v
        if grad_out is not None:
            (expected,) = torch.autograd.grad(expected, q, grad_out[rows].double())
        return float(((found[rows] - expected).norm() / expected.norm()).detach())
