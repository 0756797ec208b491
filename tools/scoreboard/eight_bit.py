"""Measures what the option `eight_bit` costs in accuracy, on pretrained models, which it downloads.

It runs on a GPU, or on the emulator if ATTNJIT_EMULATE is set. An error is the distance from
float64 attention on the same bf16 inputs, relative to that result's size.
"""

import argparse
import math
import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

import attnjit
from tools.scoreboard import activations
from tools.scoreboard.accuracy import causal_unfused, errors_of

_DEVICE = "cpu" if os.environ.get("ATTNJIT_EMULATE", "off") != "off" else "cuda"
_MODELS = [name for name in activations.MODELS if name != activations.PYTHIA]  # whose heads have 32
_LARGEST_E4M3 = 448


def _attend(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return attnjit.attention(q, k, v, causal="top-left", return_lse=False, **options).transpose(
        1, 2
    )


def _with_one_scale_each(tensors: Sequence[Tensor]) -> Tensor:
    scales = [x.abs().max().float() / _LARGEST_E4M3 for x in tensors]
    q, k, v = (
        (x.float() / s).to(torch.float8_e4m3fn) for x, s in zip(tensors, scales, strict=True)
    )
    return _attend(q, k, v, q_scale=scales[0], k_scale=scales[1], v_scale=scales[2])


def layer_errors(layer: Sequence[Tensor]) -> list[float]:
    """With one scale for each tensor, and with the option."""
    q, k, v = (x.to(_DEVICE) for x in layer)
    found = _with_one_scale_each((q, k, v)), _attend(q, k, v, eight_bit=True)
    return errors_of(found, [causal_unfused(q.double(), k.double(), v.double())] * 2)


def _attend_in_bf16(_: Any, q: Tensor, k: Tensor, v: Tensor, *__: Any, **given: Any) -> Any:
    out = _attend(q.bfloat16(), k.bfloat16(), v.bfloat16(), scale=given.get("scaling"))
    return out.transpose(1, 2).to(q.dtype), None


@torch.no_grad()
def perplexities(name: str, tokens: int) -> list[float]:
    """Of the model in f32; then with its attention in bf16, without the option and with it."""
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.to(_DEVICE)
    windows = activations.token_windows(name, tokens // activations.TOKENS).to(_DEVICE)

    def perplexity() -> float:
        losses = (float(model(x[None], labels=x[None]).loss) for x in windows)
        return math.exp(statistics.mean(losses))

    found = [perplexity()]
    transformers.AttentionInterface.register("in_bf16", _attend_in_bf16)
    model.set_attn_implementation("in_bf16")
    return found + [attnjit.use_eight_bit(each)(perplexity)() for each in (False, True)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.scoreboard.eight_bit", description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="from tools.scoreboard.activations")
    parser.add_argument("--tokens", type=int, default=3072, help="to measure the perplexity on")
    options = parser.parse_args()
    if _DEVICE == "cuda" and not torch.cuda.is_available():
        parser.exit(1, "PyTorch finds no GPU; set ATTNJIT_EMULATE=sm_90a to use the emulator\n")
    if options.tokens < activations.TOKENS:
        parser.error(f"expected at least {activations.TOKENS} tokens")
    layers = activations.load(options.file) if options.file else activations.record_all()

    print("Per cent, as the mean of the layers (and the worst)")
    print("| Model | One scale for each tensor | `eight_bit` |")
    for model in _MODELS:
        errors = [layer_errors(x) for name, x in layers.items() if name.startswith(model)]
        cells = (
            f"{100 * statistics.mean(x):.2f} ({100 * max(x):.2f})"
            for x in zip(*errors, strict=True)
        )
        print(f"| {model.split('/')[1]} | {' | '.join(cells)} |", flush=True)
    print("| Model | Perplexity in f32 | In bf16 | With `eight_bit` | Change |")
    for model in _MODELS:
        exact, plain, own = perplexities(model, options.tokens)
        figures = f"{exact:.3f} | {plain:.3f} | {own:.3f} | {own / plain - 1:+.2%}"
        print(f"| {model.split('/')[1]} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
