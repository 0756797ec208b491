"""Runs GPT-2 with its attention replaced by attnjit, and compares it with the stock model.

Without a GPU, set ATTNJIT_EMULATE=sm_90a.
"""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

import attnjit

PROMPT = "The library writes a kernel for the call at hand, compiles it, and keeps it for the next"

# The stock model keeps float32 throughout, and attnjit rounds q, k and v to float16.
LARGEST_PROBABILITY_GAP = 0.005

first_inputs: dict[int, dict[str, Tensor]] = {}  # by layer


def attend(
    layer: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, scaling: float, **_: object
) -> tuple[Tensor, None]:
    """Transformers passes no mask to a function that it does not know, so this takes no padding."""
    q, k, v = (x.transpose(1, 2).half() for x in (query, key, value))
    first_inputs.setdefault(layer.layer_idx, {"q": q, "k": k, "v": v})
    # Bottom-right also suits generation, where one new query follows the cached keys.
    out = attnjit.attention(q, k, v, causal="bottom-right", scale=scaling)
    return out.to(query.dtype), None


def save_inputs(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for layer, tensors in first_inputs.items():
        contiguous = {name: x.contiguous() for name, x in tensors.items()}
        save_file(contiguous, folder / f"layer-{layer:02}.safetensors")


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

    stock_probabilities, stock_text = run("stock")
    AttentionInterface.register("attnjit", attend)
    model.set_attn_implementation("attnjit")
    probabilities, text = run("attnjit")
    if options.save_inputs:
        save_inputs(options.save_inputs)

    gap = float((probabilities - stock_probabilities).abs().max())
    print(f"attnjit ran {len(first_inputs)} layers; no probability moved by more than {gap:.1e}")
    return 0 if first_inputs and text == stock_text and gap < LARGEST_PROBABILITY_GAP else 1


if __name__ == "__main__":
    sys.exit(main())
