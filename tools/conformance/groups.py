"""The cases, in groups."""

import math
from functools import partial

from tools.conformance.case import Case

TOP_LEFT, BOTTOM_RIGHT = "top-left", "bottom-right"

_trained = partial(Case, backward=True)
_folded = partial(_trained, key_mask=lambda b, j: (7 * j + 3 * b) % 10 != 0, masked_score=-1e9)
_decoded = partial(Case, causal=BOTTOM_RIGHT)

GROUPS = {
    "forward": [
        Case("one_token", (1, 1, 1, 1, 64)),
        Case("ragged", (2, 70, 300, 2, 64), dtype="F16"),
        Case("causal", (1, 260, 260, 1, 128), causal=TOP_LEFT),
        Case("more_queries", (1, 200, 50, 1, 64), causal=BOTTOM_RIGHT),
        Case("grouped", (1, 40, 140, 6, 128), kv_heads=2, causal=BOTTOM_RIGHT, scale=0.2),
        Case("head_256", (1, 33, 100, 1, 256)),
        Case("negative_scale", (1, 20, 150, 1, 64), scale=-0.1),
        Case(
            "rising_scores",
            (1, 8, 600, 1, 64),
            dtype="F16",
            fill={"q": lambda _, __: 1, "k": lambda at, x: x + at[1] / 50},
        ),
    ],
    "training": [
        _trained("plain", (1, 140, 150, 1, 64)),
        _trained("causal_grouped", (1, 130, 130, 3, 128), kv_heads=1, causal=TOP_LEFT, dtype="F16"),
        _trained("empty_rows", (1, 150, 40, 1, 64), causal=BOTTOM_RIGHT),
        _trained("window", (1, 200, 200, 1, 64), causal=TOP_LEFT, window=(3, 0)),
        _trained("band", (1, 90, 200, 1, 64), window=(40, 7)),
        _trained("moved_band", (1, 90, 200, 1, 64), window=(40, 7), diagonal=-130, out_dtype="F32"),
        _trained(
            "packed",
            (1, 128, 256, 1, 64),
            q_starts=[0, 0, 70, 128, 128],
            kv_starts=[0, 50, 120, 200, 256],
            causal=BOTTOM_RIGHT,
        ),
        _trained("padded_keys", (3, 5, 128, 2, 64), kv_lengths=[32, 0, 97], causal=BOTTOM_RIGHT),
        _trained("odd_bias", (2, 43, 43, 2, 64), bias=(2, 2, 43, 43), dtype="F16", causal=TOP_LEFT),
        _trained("shared_bias", (3, 64, 70, 2, 64), bias=(1, 2, 64, 70)),
        _trained(
            "lowest_float_bias",
            (1, 16, 441, 1, 64),
            bias=(1, 1, 1, 441),
            bias_dtype="F32",
            fill={"bias": lambda at, x: -3.4028234e38 if at[3] < 128 else x},
        ),
        _trained("softcap", (1, 70, 70, 1, 128), softcap=2.0, causal=TOP_LEFT),
        _trained("sinks", (1, 40, 30, 2, 64), sinks=[1.0, 200.0], causal=BOTTOM_RIGHT),
        _trained("narrow_values", (1, 70, 90, 1, 192), value_size=128),
    ],
    "general": [
        _trained("fp32", (1, 70, 90, 2, 64), dtype="F32", causal=BOTTOM_RIGHT),
        _trained("fp32_bias", (2, 33, 35, 1, 20), dtype="F32", bias=(2, 1, 33, 35)),
        _trained("head_1", (1, 30, 30, 2, 1), dtype="F16"),
        _trained("head_13", (2, 30, 41, 3, 13), value_size=5),
        _trained("head_40", (1, 100, 77, 2, 40), dtype="F16"),
        _trained("head_72", (1, 197, 197, 1, 72)),
        _trained("head_512", (1, 40, 70, 1, 512), causal=BOTTOM_RIGHT),
        _trained("head_4104", (1, 9, 11, 1, 4104)),
    ],
    "openfold": [
        _folded("triangle", (5, 72, 72, 2, 32), bias=(1, 2, 72, 72)),
        _folded("template", (3, 64, 64, 2, 16), bias=(1, 2, 64, 64), bias_dtype="F32", dtype="F16"),
        _folded("extra_msa", (6, 41, 41, 2, 8), bias=(1, 2, 41, 41)),
        _folded("column", (4, 50, 50, 2, 32)),
        _folded("long_odd", (2, 293, 293, 1, 32), bias=(1, 1, 293, 293)),
        _folded(
            "all_masked", (3, 40, 40, 2, 32), bias=(1, 2, 40, 40), key_mask=lambda b, _: b != 1
        ),
        _folded(
            "large_logits",
            (3, 40, 40, 1, 32),
            bias=(1, 1, 40, 40),
            fill={"bias": lambda at, x: x + 300 * (at[2] % 3 - 1)},
        ),
    ],
    "custom": [
        _trained(
            "prefix",
            (1, 270, 270, 1, 64),
            mask=("q_idx >= kv_idx || kv_idx < 50", lambda _b, _h, i, j: i >= j or j < 50),
        ),
        _trained(
            "thin_columns",
            (1, 130, 300, 2, 64),
            mask=("(kv_idx + 130 - h) % 131 < 6", lambda _b, h, _i, j: (j + 130 - h) % 131 < 6),
        ),
        _trained(
            "distance",
            (1, 70, 70, 2, 64),
            causal=TOP_LEFT,
            score=(
                "score - 0.1f * (h + 1) * (q_idx - kv_idx)",
                lambda s, _b, h, i, j: s - 0.1 * (h + 1) * (i - j),
            ),
        ),
        _trained(
            "curved",
            (1, 50, 60, 1, 64),
            score=(
                "3 * tanhf(score / 3) + 0.1f * score * score",
                lambda s, *_: 3 * math.tanh(s / 3) + 0.1 * s * s,
            ),
        ),
    ],
    "decode": [
        _decoded("long", (1, 1, 2500, 12, 16), kv_heads=2),
        _decoded("uneven", (4, 1, 300, 4, 128), kv_heads=1, kv_lengths=[32, 0, 300, 129]),
        _decoded(
            "pages_16", (3, 4, 200, 4, 64), kv_heads=2, kv_lengths=[200, 17, 64], page_size=16
        ),
        _decoded(
            "pages_1",
            (2, 1, 90, 2, 64),
            kv_lengths=[90, 5],
            page_size=1,
            window=(31, 0),
            dtype="F16",
        ),
        _decoded("paged_prefill", (1, 140, 400, 1, 128), kv_lengths=[333], page_size=64),
    ],
}
