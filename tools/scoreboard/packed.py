"""Measures attention's memory in a packed training step of Transformers' Llama, as it grows.

That is the step's peak, less the peak of the same step with no attention and no mask.
"""

import argparse
import random
from itertools import accumulate
from typing import Any

import torch
import transformers
from torch import Tensor

from tools.scoreboard.models import LLAMA, Model, step

_LENGTHS = 8192, 16384, 32768, 65536
_DOCUMENTS = 64, 4096  # their shortest and longest
_NO_ATTENTION = "no_attention"


def _no_attention(_module: Any, query: Tensor, *_: Any, **__: Any) -> tuple[Tensor, None]:
    return query.transpose(1, 2), None


transformers.AttentionInterface.register(_NO_ATTENTION, _no_attention)


def packed_inputs(length: int, vocabulary: int, device: str) -> dict[str, dict[str, Any]]:
    """One row of documents, in each of the forms that Transformers' collator gives."""
    draw, lengths = random.Random(0), list[int]()
    while sum(lengths) < length:
        lengths.append(min(draw.randint(*_DOCUMENTS), length - sum(lengths)))
    tokens = torch.randint(vocabulary, (1, length), device=device)
    positions = torch.cat([torch.arange(n) for n in lengths]).to(device)[None]
    plain = {"input_ids": tokens, "labels": tokens, "position_ids": positions, "use_cache": False}
    starts = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=device)
    offsets = {"cu_seq_lens_q": starts, "cu_seq_lens_k": starts}
    longest = {"max_length_q": max(lengths), "max_length_k": max(lengths)}
    return {"offsets": plain | offsets | longest, "position_ids": plain}


def _peak_and_seconds(model: Any, inputs: dict[str, Any], implementation: str) -> tuple[int, float]:
    """Of a second step, and beyond the weights and the inputs."""
    step(model, inputs, implementation)
    model.zero_grad()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    seconds = step(model, inputs, implementation)
    return torch.cuda.max_memory_allocated() - before, seconds


def _measure(model: Any, length: int, with_sdpa: bool) -> None:
    forms = packed_inputs(length, model.config.vocab_size, model.device)
    rest, _ = _peak_and_seconds(model, forms["position_ids"], _NO_ATTENTION)
    runs = [("attnjit", form) for form in forms] + [("sdpa", "position_ids")] * with_sdpa
    for implementation, form in runs:
        peak, seconds = _peak_and_seconds(model, forms[form], implementation)
        own = peak - rest
        print(
            f"{length:6} tokens, {implementation:7} with {form:12} attention {own / 2**20:6.0f} MiB"
            f" ({own / length / 2**10:5.1f} KiB a token) of {peak / 2**20:6.0f} MiB; "
            f"step {seconds * 1e3:.1f} ms",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.scoreboard.packed", description=__doc__)
    parser.add_argument("--sdpa", action="store_true", help="also measure SDPA, with its matrix")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("memory is measured on a GPU, and PyTorch finds none")
    versions = f"PyTorch {torch.__version__}, Transformers {transformers.__version__}"
    print(f"{torch.cuda.get_device_name()}, {versions}")
    # With a real vocabulary the peak would be the logits', and hide a kernel's workspace.
    model = Model("llama", "CausalLM", 1, fields=LLAMA | {"vocab_size": 256}).build("cuda").train()
    for length in _LENGTHS:
        _measure(model, length, options.sdpa)


if __name__ == "__main__":
    main()
