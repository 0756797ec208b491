"""Records the queries, keys and values of pretrained language models, which it downloads.

Each reads the start of a chapter of Python's language reference, as `help("execmodel")` shows it.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward

PYTHIA = "EleutherAI/pythia-14m"
# With the step from one recorded layer to the next.
MODELS = {PYTHIA: 1, "openai-community/gpt2": 3, "HuggingFaceTB/SmolLM2-135M-Instruct": 5}
TOKENS = 1024

# By "model:layer", q, k and v as [1, heads, tokens, size] in bf16. Attention is causal.
Activations = dict[str, tuple[Tensor, ...]]


def token_windows(name: str, count: int, tokens: int = TOKENS) -> Tensor:
    """So many rows of consecutive tokens, from that chapter and two more."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    text = " ".join(" ".join(topics[x] for x in ("execmodel", "types", "specialnames")).split())
    ids: Tensor = tokenizer(
        text, return_tensors="pt", truncation=True, max_length=count * tokens
    ).input_ids
    return ids.view(count, tokens)


def record(name: str, tokens: int = TOKENS) -> Activations:
    layers = []

    def attend(module: Any, q: Tensor, k: Tensor, v: Tensor, *rest: Any, **options: Any) -> Any:
        layers.append(tuple(x.to(torch.bfloat16).contiguous() for x in (q, k, v)))
        return sdpa_attention_forward(module, q, k, v, *rest, **options)

    transformers.AttentionInterface.register("recorded", attend)
    model = transformers.AutoModel.from_pretrained(
        name, attn_implementation="recorded", dtype=torch.float32
    )
    with torch.no_grad():
        model(token_windows(name, 1, tokens))
    return {f"{name}:{i}": layers[i] for i in range(0, len(layers), MODELS[name])}


def record_all() -> Activations:
    return {layer: qkv for name in MODELS for layer, qkv in record(name).items()}


def load(file: Path) -> Activations:
    stored = load_file(file)
    layers = dict.fromkeys(name[:-2] for name in stored)
    return {layer: tuple(stored[f"{layer}:{x}"] for x in "qkv") for layer in layers}


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.scoreboard.activations", description=__doc__)
    parser.add_argument("file", type=Path, help="the safetensors file to write")
    file = parser.parse_args().file
    layers = record_all().items()
    save_file({f"{name}:{x}": qkv[i] for name, qkv in layers for i, x in enumerate("qkv")}, file)


if __name__ == "__main__":
    main()
