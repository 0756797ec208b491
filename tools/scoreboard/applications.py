"""Rows of calls as applications make them: untidy sizes, padding, mask matrices and pages."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tools.scoreboard.results import PASSES
from tools.scoreboard.workload import Workload, load_workloads


def _row(group: str, name: str, sizes: Sequence[int], *target: float, **form: Any) -> Workload:
    """The sizes are the batch, heads, key heads, queries, keys and head size."""
    batch, heads, kv_heads, q_len, kv_len, size = sizes
    targets = dict(zip(PASSES, target, strict=False))
    row = Workload(
        name, group, batch, heads, kv_heads, q_len, kv_len, size, size, "bfloat16", targets
    )
    return replace(row, lse=False, **form)


def _serving(
    name: str,
    queries: Sequence[int],
    keys: Sequence[int],
    target: float,
    heads: int = 32,
    **form: Any,
) -> Workload:
    """One step of an engine: packed queries against shuffled pages."""
    form = {"mask": "bottom-right", "lengths": queries, "kv_lengths": keys, "page_size": 16} | form
    return _row("serving", name, (1, heads, 8, sum(queries), sum(keys), 128), target, **form)


def _latent(name: str, heads: int, queries: int, target: float) -> Workload:
    """DeepSeek's absorbed decoding."""
    row = _row("latent", name, (64, heads, 1, queries, 4096, 576), target, mask="bottom-right")
    return replace(row, v_dim=512, latent=True, page_size=64, scale=192**-0.5)


def _and_invariant(row: Workload) -> list[Workload]:
    name = f"{row.name}-invariant"
    return [
        row,
        replace(row, name=name, batch_invariant=True, target={"fwd": 1}, within=(row, 1.1)),
    ]


def _top_k(name: str, keys: int) -> Workload:
    """DeepSeek's sparse decoding. Peers get the chosen keys already gathered."""
    dense = replace(_latent("as many dense keys", 128, 1, 1.05), kv_len=keys)
    return replace(dense, name=name, listed_from=8192, target={"fwd": 0.8}, within=(dense, 1.3))


def _triangle(name: str, crop: int, *target: float, **form: Any) -> Workload:
    """With the layout and the type of bias that cuEquivariance's callers have."""
    row = _row("protein", name, (crop, 4, 4, crop, crop, 32), *target, key_mask=True, residues=crop)
    return replace(
        row, bias="shared", bias_dtype="float32", layout="bhsd", stand_in="triangle", **form
    )


def _spread(name: str, deviation: float, dtype: str = "bfloat16") -> Workload:
    """Of the scores, which on normal noise is 1."""
    sizes = 4, 16, 16, 4096, 4096, 128
    noise = _row("spread", "normal noise", sizes, 1.1, 1, mask="bottom-right", dtype=dtype)
    return replace(noise, name=name, spread=deviation**0.5, within=(noise, 1.03))


def _causal_matrix(name: str, kind: str) -> Workload:
    sizes = 8, 16, 16, 2048, 2048, 128
    band = _row("matrix", "a band with lengths", sizes, 2, 2, mask="causal", shortest=0.5)
    return replace(band, name=name, attn_mask=kind, stand_in="sdpa", within=(band, 1.25))


def _between(count: int, low: int, high: int) -> list[int]:
    return random.Random(count).choices(range(low, high), k=count)


def _sentences() -> Workload:
    draw = random.Random(0)
    lengths = [draw.randint(8, 120) for _ in range(512)]
    sizes = 1, 12, 12, sum(lengths), sum(lengths), 64
    return _row("short", "packed-sentences", sizes, 1.2, 1.3, mask="sentences", lengths=lengths)


_matrix = partial(_row, "matrix", mask="causal", shortest=0.5, stand_in="sdpa")
_few = partial(_row, "few-tiles", mask="bottom-right")
_eight_bits = partial(_row, "fp8", eight_bits=True)

(_TRIANGLE,) = (w for w in load_workloads() if w.name == "triangle-384")
_F32_BIAS = _triangle("triangle-f32-bias", 384, 1.5, 1.7, within=(_TRIANGLE, 1.1))
_CHUNK = _serving("serve-chunk", [2048], [16384], 1.05)
_FP8_CHUNK = _serving("serve-chunk-fp8", [2048], [16384], 1, eight_bits=True)
_VIDEO = 1, 24, 24, 16384, 16384, 128

APPLICATIONS = [
    _causal_matrix("mask-bool-causal", "boolean"),
    _causal_matrix("mask-additive-causal", "additive"),
    _matrix(
        "mask-bool-padding", (32, 12, 12, 512, 512, 64), 1.3, 1.3, attn_mask="boolean", mask=None
    ),
    _matrix("mask-additive-odd", (16, 12, 12, 1001, 1001, 64), 2, 1.8, attn_mask="additive"),
    _spread("spread-3", 3),
    _spread("spread-8", 8),
    _spread("spread-3-f16", 3, "float16"),
    _spread("spread-8-f16", 8, "float16"),
    _few("two-key-heads", (1, 16, 2, 4096, 4096, 128), 1.05, 1.05),
    _few("one-key-head", (1, 8, 1, 2048, 2048, 256), 1.05, 1.05),
    _few("one-prompt-512", (1, 32, 8, 512, 512, 128), 1),
    _few("few-queries-train", (2, 8, 8, 64, 32768, 64), 1.5, 1.5, mask=None),
    _row("short", "short-256-causal", (64, 16, 16, 256, 256, 128), 1, 1.2, mask="bottom-right"),
    _sentences(),
    _row("bias", "swin-49", (4096, 4, 4, 49, 49, 32), 2, 3, bias="shared"),
    _row("bias", "diffusion-pair-bias", (48, 16, 16, 384, 384, 48), 2, 3, bias="shared"),
    _F32_BIAS,
    _triangle("triangle-padded", 384, 1.5, 1.7, residues=270, within=(_F32_BIAS, 1)),
    _triangle("triangle-spread", 384, 1.5, 1.7, spread=3, within=(_TRIANGLE, 1.1)),
    _triangle("triangle-tf32", 256, 1.3, 1.5, dtype="float32", tf32=True),
    *_and_invariant(
        _serving("serve-mixed", [1024] + [1] * 127, [4096, *_between(127, 500, 6000)], 1.1)
    ),
    *_and_invariant(
        _serving("serve-mostly-decode", [200] + [1] * 63, [200, *_between(63, 2000, 14000)], 1.1)
    ),
    _CHUNK,
    _serving("serve-chunk-pages-of-1", [2048], [16384], 1, page_size=1, within=(_CHUNK, 1.2)),
    replace(
        _FP8_CHUNK, name="serve-chunk-fp8-cache", wide_queries=True, target={}, within=(_CHUNK, 1.2)
    ),
    _serving("serve-short-chunk", [128], [32768], 1.05),
    *_and_invariant(_serving("serve-prompts", _between(24, 50, 700), _between(24, 50, 700), 1.1)),
    _serving("serve-draft-4", [4] * 32, _between(32, 1000, 7000), 1),
    _serving("serve-draft-32", [32] * 32, _between(32, 1000, 7000), 1, heads=64),
    _serving("serve-decode", [1] * 128, _between(128, 100, 4000), 1),
    _latent("mla-128-heads", 128, 1, 1.05),
    _latent("mla-16-heads", 16, 1, 1),
    _latent("mla-2-queries", 64, 2, 1.05),
    _top_k("mla-top-2048", 2048),
    _FP8_CHUNK,
    _eight_bits("fp8-video-16k", _VIDEO, 1.05),
    _eight_bits("fp8-gqa-8k-causal", (2, 32, 8, 8192, 8192, 128), 1.05, mask="causal"),
    _eight_bits("fp8-d256-8k", (2, 8, 8, 8192, 8192, 256), 1),
    _row(
        "fp8",
        "quantised-video-16k",
        _VIDEO,
        quantised=True,
        within=(_row("fp8", "bf16", _VIDEO), 0.8),
    ),
]
