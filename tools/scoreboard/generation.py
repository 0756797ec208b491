"""Measures the tokens a second of Transformers' `generate_batch`, on attnjit and on SDPA.

The model has the sizes of Llama 3.2 1B, and random weights.
"""

import argparse
import random
import time
from typing import Any

import torch
import transformers

from tools.scoreboard.models import Model

_LLAMA_1B: dict[str, Any] = {"hidden_size": 2048, "intermediate_size": 8192, "vocab_size": 128256}
_LLAMA_1B |= {"num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8}
_LLAMA_1B |= {"max_position_embeddings": 8192, "tie_word_embeddings": True}
_PROMPTS = 128, 1024  # their shortest and longest
_PAGE = 256
_STEP_TOKENS = 2048

# Transformers uses CUDA graphs by default with attnjit, and with SDPA only if asked to.
RUNS = {
    "attnjit": ("attnjit", None),
    "sdpa with graphs": ("sdpa", True),
    "sdpa": ("sdpa", None),
}


def draw_prompts(count: int, lengths: tuple[int, int], vocabulary: int) -> list[list[int]]:
    draw = random.Random(0)
    return [draw.choices(range(vocabulary), k=draw.randint(*lengths)) for _ in range(count)]


def rate(model: Any, run: str, prompts: list[list[int]], new_tokens: int) -> float:
    """New tokens a second, prompts' time included, of a second call with all its graphs made."""
    implementation, uses_graphs = RUNS[run]
    model.set_attn_implementation(implementation)
    settings = transformers.ContinuousBatchingConfig(
        page_size=_PAGE,
        num_blocks=2 * sum(-(-(len(x) + new_tokens) // _PAGE) for x in prompts),
        max_batch_tokens=_STEP_TOKENS,
        allow_block_sharing=False,  # or the second call would find its prompts in the cache
        auto_switch_to_flash=False,
        use_cuda_graph=uses_graphs,
    )
    greedy = transformers.GenerationConfig(  # type: ignore[no-untyped-call]
        max_new_tokens=new_tokens, do_sample=False, eos_token_id=-1
    )
    for _ in range(2):
        start = time.perf_counter()
        results = model.generate_batch(
            prompts, greedy, settings, persistent_manager=True, warmup=False
        )
        seconds = time.perf_counter() - start
    model.destroy_cached_continuous_batching_manager()
    counts = [len(x.generated_tokens) for x in results.values()]
    if counts != [new_tokens] * len(prompts):
        raise SystemExit(f"{run}: some requests failed")
    return sum(counts) / seconds


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.scoreboard.generation", description=__doc__)
    parser.add_argument("--requests", type=int, default=32)
    parser.add_argument("--new-tokens", type=int, default=64)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("rates are measured on a GPU, and PyTorch finds none")
    versions = f"PyTorch {torch.__version__}, Transformers {transformers.__version__}"
    print(f"{torch.cuda.get_device_name()}, {versions}")
    torch.manual_seed(0)
    model = Model("llama", "CausalLM", 1, fields=_LLAMA_1B).build("cuda").bfloat16()
    prompts = draw_prompts(options.requests, _PROMPTS, model.config.vocab_size)
    print(
        f"{model.num_parameters() / 1e9:.2f} billion parameters in bf16, {len(prompts)} prompts "
        f"with {sum(map(len, prompts))} tokens, {options.new_tokens} new tokens for each"
    )
    for run in options.runs:
        found = rate(model, run, prompts, options.new_tokens)
        print(f"{run:16} {found:7.0f} new tokens a second", flush=True)


if __name__ == "__main__":
    main()
