"""Calls of scaled_dot_product_attention with the shapes, masks and layouts of real models."""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tools.scoreboard.results import PASSES
from tools.scoreboard.workload import Workload

GROUP = "sweep"
LEAST_SPEED = 0.95
MEDIAN_SPEED = 1.3

_CALLS = 200
_MOST_SCORES = 2**30  # these two cap the batch, so that the sweep stays short
_MOST_ELEMENTS = 2**26

# Heads, key heads and head size.
_DECODERS = {
    "llama-3-8b": (32, 8, 128),
    "llama-3-70b": (64, 8, 128),
    "llama-3.2-1b": (32, 8, 64),
    "llama-2-7b": (32, 32, 128),
    "qwen-2.5-7b": (28, 4, 128),
    "qwen-2.5-0.5b": (14, 2, 64),
    "gemma-2b": (8, 1, 256),
    "phi-3-mini": (32, 32, 96),
    "phi-2": (32, 32, 80),
    "gpt-2": (12, 12, 64),
}
# Heads and head size, and where a model fixes them, its lengths.
_ENCODERS = {"bert-base": (12, 64), "bert-large": (16, 64), "minilm": (12, 32)}
_VITS = {
    "vit-b16": (12, 64, 197),
    "vit-b32": (12, 64, 50),
    "clip-l14": (16, 64, 257),
    "clip-l14-336": (16, 64, 577),
    "vit-h14": (16, 80, 257),
    "siglip-so400m": (16, 72, 729),
    "dinov2-l": (16, 64, 1370),
}
# The last is the length of the text, or 0 where the text joins the image's tokens.
_DIFFUSERS = {
    "sd-1.5-high": (8, 40, 4096, 77),
    "sd-1.5-middle": (8, 80, 1024, 77),
    "sd-1.5-low": (8, 160, 256, 77),
    "sdxl-high": (10, 64, 4096, 77),
    "sdxl-low": (20, 64, 1024, 77),
    "pixart": (16, 72, 4096, 120),
    "sd-3-medium": (24, 64, 4429, 0),
    "flux": (24, 128, 4608, 0),
}
_WHISPERS = {"whisper-base": 8, "whisper-small": 12, "whisper-large": 20}


def _call(
    model: str, heads: int, size: int, q_len: int, kv_len: int, batch: int, **form: Any
) -> Workload:
    target = dict.fromkeys(PASSES, LEAST_SPEED)
    call = Workload(model, GROUP, batch, heads, heads, q_len, kv_len, size, size, "", target)
    return replace(call, stand_in="sdpa", **form)


def _length(draw: random.Random, *usual: int) -> int:
    """Half are whatever the longest text of a batch came to."""
    length = draw.choice(usual)
    return draw.choice([length, draw.randint(length // 2, length)])


def _padded(draw: random.Random, call: Workload) -> Workload:
    """Model code often repeats the key heads when it passes a mask."""
    return replace(
        call,
        attn_mask=draw.choice(["boolean", "additive"]),
        attn_mask_of_keys=not call.mask and draw.random() < 0.5,
        shortest=draw.choice([0.25, 0.5, 0.9]),
        kv_heads=draw.choice([call.heads, call.kv_heads]),
    )


def _sometimes_padded(draw: random.Random, call: Workload, share: float = 0.5) -> Workload:
    return _padded(draw, call) if draw.random() < share else call


def _decoder(draw: random.Random, q_len: int, kv_len: int, batch: int, **form: Any) -> Workload:
    model, (heads, kv_heads, size) = draw.choice(list(_DECODERS.items()))
    return _call(model, heads, size, q_len, kv_len, batch, kv_heads=kv_heads, **form)


def _language(draw: random.Random) -> Workload:
    length, batch = _length(draw, 256, 512, 1024, 2048, 4096, 8192), draw.choice([1, 2, 4, 8, 16])
    return _sometimes_padded(draw, _decoder(draw, length, length, batch, mask="causal"))


def _decoding(draw: random.Random) -> Workload:
    """One token, or a few against a cache, for which SDPA needs a matrix."""
    queries, keys = draw.choice([1, 1, 1, 5, 128]), _length(draw, 512, 2048, 8192, 32768)
    call = _decoder(draw, queries, keys, draw.choice([1, 4, 16, 64]), target={"fwd": LEAST_SPEED})
    if queries > 1:
        return _padded(draw, replace(call, mask="bottom-right"))
    return _sometimes_padded(draw, call)


def _encoder(draw: random.Random) -> Workload:
    model, (heads, size) = draw.choice(list(_ENCODERS.items()))
    length = _length(draw, 64, 128, 256, 384, 512)
    return _padded(draw, _call(model, heads, size, length, length, draw.choice([8, 32, 64, 128])))


def _vision(draw: random.Random) -> Workload:
    model, (heads, size, length) = draw.choice(list(_VITS.items()))
    return _call(model, heads, size, length, length, draw.choice([1, 8, 32, 64, 256]))


def _diffusion(draw: random.Random) -> Workload:
    model, (heads, size, length, text) = draw.choice(list(_DIFFUSERS.items()))
    keys = draw.choice([length, text or length])
    call = _call(model, heads, size, length, keys, draw.choice([1, 2, 4, 8]))
    return _padded(draw, call) if model == "pixart" and keys == text else call


def _speech(draw: random.Random) -> Workload:
    batch = draw.choice([1, 4, 16, 32])
    if draw.random() < 0.3:
        frames = draw.randint(150, 1000)
        return _sometimes_padded(draw, _call("wav2vec2-base", 12, 64, frames, frames, batch))
    model, heads = draw.choice(list(_WHISPERS.items()))
    return _call(model, heads, 64, draw.choice([1500, draw.randint(20, 448)]), 1500, batch)


_SHARES: dict[Callable[[random.Random], Workload], int] = {
    _language: 30,
    _decoding: 15,
    _encoder: 15,
    _vision: 15,
    _diffusion: 15,
    _speech: 10,
}


def _name(index: int, w: Workload) -> str:
    """It says the whole call, so that a run's file needs nothing beside it."""
    sizes = f"b{w.batch} h{w.heads}/{w.kv_heads} q{w.q_len} k{w.kv_len} d{w.head_dim}"
    shape = "keys" if w.attn_mask_of_keys else "matrix"
    padding = w.attn_mask and f"{w.attn_mask}-{shape}-{w.shortest}"
    parts = f"{GROUP}-{index:03}", w.name, sizes, w.dtype, w.layout, w.mask, padding
    return " ".join(filter(None, parts))


def draw_calls(seed: int = 0) -> list[Workload]:
    draw = random.Random(seed)
    calls = []
    for index, kind in enumerate(draw.choices(list(_SHARES), list(_SHARES.values()), k=_CALLS)):
        w = kind(draw)
        elements = max(w.heads * w.q_len, w.kv_heads * w.kv_len) * w.head_dim
        most = min(_MOST_SCORES * w.batch // w.score_count, _MOST_ELEMENTS // elements)
        w = replace(
            w,
            batch=max(1, min(w.batch, most)),
            dtype=draw.choice(["bfloat16", "float16"]),
            layout=draw.choice(["bshd", "bhsd"] + ["fused"] * (w.q_len == w.kv_len)),
        )
        calls.append(replace(w, name=_name(index, w)))
    return calls
