"""Float64 attention in PyTorch, with the options of attnjit.attention."""

import itertools
import math
from contextlib import nullcontext

import torch
from torch.overrides import TorchFunctionMode


def _sequences(batch, queries, keys, q_starts, kv_starts, kv_lengths):
    """Each one's batch entry, query rows and key rows."""
    spans = [(b, (0, queries), (0, keys)) for b in range(batch)]
    if q_starts is not None:
        bounds = (itertools.pairwise(map(int, starts)) for starts in (q_starts, kv_starts))
        spans = [(0, *pair) for pair in zip(*bounds, strict=True)]
    for index, (entry, rows, (start, end)) in enumerate(spans):
        length = end - start if kv_lengths is None else int(kv_lengths[index])
        yield entry, slice(*rows), slice(start, start + length)


def _ahead(rows, columns, causal, device):
    """How far each key lies after the query's own."""
    i, j = (torch.arange(x.stop - x.start, device=device) for x in (rows, columns))
    return j - i[:, None] - (0 if causal == "top-left" else len(j) - len(i))


class _IndicesStayTensors(TorchFunctionMode):
    """Older PyTorch reads an index without axes as a number, which vmap cannot give it."""

    def __torch_function__(self, function, _types, arguments=(), options=None):
        if function.__name__ != "__getitem__":
            return function(*arguments, **options or {})
        x, key = arguments
        key = key if isinstance(key, tuple) else (key,)
        kept, axis = [], 0
        for place, index in enumerate(key):
            if isinstance(index, torch.Tensor) and index.dim() == 0:
                x = torch.ops.aten.index(x, [None] * axis + [index])
                continue
            kept.append(index)
            axis = x.dim() - len(key[place + 1 :]) if index is ... else axis + (index is not None)
        return x[tuple(kept)]


def at_every_score(function, sequence, heads, queries, keys, device, scores=None):
    """A mask_mod's results, or with `scores` a score_mod's: [heads, queries, keys]."""
    leading = () if scores is None else (0,)
    for axis in (3, 2, 1):
        function = torch.vmap(function, (*leading, *(0 if i == axis else None for i in range(4))))
    indices = (torch.arange(count, device=device) for count in (heads, queries, keys))
    given = () if scores is None else (scores,)
    with _IndicesStayTensors() if torch.__version__ < "2.11" else nullcontext():
        return function(*given, torch.tensor(sequence, device=device), *indices)


def _softmax(scores, sinks):
    logits = torch.cat([scores, sinks[:, None, None].expand(*scores.shape[:2], 1)], -1)
    empty = (logits == -math.inf).all(-1, keepdim=True)
    logits = logits.masked_fill(empty, 0)
    lse = logits.logsumexp(-1, keepdim=True).masked_fill(empty, -math.inf)
    return logits.softmax(-1).masked_fill(empty, 0)[..., :-1], lse[..., 0]


def reference(
    q,
    k,
    v,
    *,
    causal=None,
    window=None,
    diagonal=0,
    scale=None,
    bias=None,
    mask=None,
    key_mask=None,
    masked_score=None,
    softcap=None,
    alibi_slopes=None,
    sinks=None,
    q_starts=None,
    kv_starts=None,
    kv_lengths=None,
    dropout=0,
    keep=None,
    mask_mod=None,
    score_mod=None,
):
    """The output and the LSE, for four-axis inputs. Dropout needs its `keep` mask."""
    batch, queries, heads, size = q.shape
    full = batch, heads, queries, k.shape[1]
    q, k, v = (x.double().transpose(1, 2) for x in (q, k, v))
    k, v = (x.repeat_interleave(heads // x.shape[1], 1) for x in (k, v))
    out = q.new_zeros(*full[:3], v.shape[3])
    lse = q.new_full(full[:3], -math.inf)
    left, right = (math.inf if reach < 0 else reach for reach in window or (-1, -1))
    sinks = q.new_full((heads,), -math.inf) if sinks is None else sinks.double()
    sequences = list(_sequences(batch, queries, full[3], q_starts, kv_starts, kv_lengths))

    for index, (b, rows, columns) in enumerate(sequences):
        here = b, slice(None), rows, columns
        ahead = _ahead(rows, columns, causal, q.device) - diagonal
        scores = q[b, :, rows] @ k[b, :, columns].mT * (size**-0.5 if scale is None else scale)
        if softcap:
            scores = softcap * torch.tanh(scores / softcap)
        if score_mod:
            scores = at_every_score(score_mod, index, *scores.shape, q.device, scores)
        kept = None if key_mask is None else key_mask.expand(batch, full[3])[b, columns]
        if kept is not None and masked_score is not None:
            scores, kept = torch.where(kept, scores, (scores + masked_score).float().double()), None
        if alibi_slopes is not None:
            scores = (
                scores
                - alibi_slopes.expand(len(sequences), heads)[index, :, None, None] * ahead.abs()
            )
        if bias is not None:
            # Rounded, so that a large finite bias absorbs the product as it does in float32.
            scores = (scores + bias.double().expand(full)[here]).float().double()
        visible = (-left <= ahead) & (ahead <= (0 if causal else right))
        if mask is not None:
            visible = visible & mask.expand(full)[here]
        if mask_mod:
            visible = visible & at_every_score(mask_mod, index, *scores.shape, q.device)
        if kept is not None:
            visible = visible & kept
        weights, lse[b, :, rows] = _softmax(scores.masked_fill(~visible, -math.inf), sinks)
        if dropout:
            weights = weights * keep[here] / (1 - dropout if dropout < 1 else 1)
        out[b, :, rows] = weights @ v[b, :, columns]
    return out.transpose(1, 2), lse
