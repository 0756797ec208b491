"""Runs GPT-2 on attnjit, and compares it with the stock model.

Without a GPU, set ATTNJIT_EMULATE=sm_90a.
"""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import attnjit.transformers  # noqa: F401

PROMPT = "The library writes a kernel for the call at hand, compiles it, and keeps it for the next"

LARGEST_PROBABILITY_GAP = 1e-3


def save_inputs(model: Any, prompt: Any, folder: Path) -> None:
    """Keeps each layer's q, k and v in float16, as `attnjit run` takes them."""
    projections: list[Tensor] = []
    for layer in model.transformer.h:
        layer.attn.c_attn.register_forward_hook(lambda *seen: projections.append(seen[-1].half()))
    model(**prompt)
    folder.mkdir(parents=True, exist_ok=True)
    for index, projection in enumerate(projections):
        tensors = projection.view(*projection.shape[:2], 3, model.config.n_head, -1).unbind(2)
        named = {name: x.contiguous() for name, x in zip("qkv", tensors, strict=True)}
        save_file(named, folder / f"layer-{index:02}.safetensors")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=8, help="how many to generate")
    parser.add_argument(
        "--save-inputs", type=Path, metavar="FOLDER", help="keep each layer's q, k and v there"
    )
    options = parser.parse_args()

    device = "cuda" if os.environ.get("ATTNJIT_EMULATE", "off") == "off" else "cpu"
    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    model: Any = AutoModelForCausalLM.from_pretrained(options.model)
    model.to(device).requires_grad_(False)
    prompt = tokenizer(options.prompt, return_tensors="pt").to(device)

    def run(name: str) -> tuple[Tensor, str]:
        model.set_attn_implementation(name)
        probabilities = model(**prompt).logits.softmax(-1)
        (tokens,) = model.generate(
            **prompt,
            max_new_tokens=options.tokens,
            do_sample=False,
            pad_token_id=tokenizer.eos_token_id,
        )
        text = tokenizer.decode(tokens[prompt.input_ids.shape[1] :])
        print(f"{name:8}{text!r}")
        return probabilities, text

    stock_probabilities, stock_text = run("sdpa")
    probabilities, text = run("attnjit")
    if options.save_inputs:
        save_inputs(model, prompt, options.save_inputs)

    gap = float((probabilities - stock_probabilities).abs().max())
    print(f"no probability moved by more than {gap:.1e}")
    return 0 if text == stock_text and gap < LARGEST_PROBABILITY_GAP else 1


if __name__ == "__main__":
    sys.exit(main())
