"""Times a training step of Transformers' models on attnjit and on SDPA, and compares gradients."""

import argparse
import re
import statistics
import time
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from torch import Tensor

import attnjit.transformers  # noqa: F401

_IMPLEMENTATIONS = "attnjit", "sdpa"
_WARM_UPS = 3


@dataclass(frozen=True)
class Model:
    """An architecture, with Transformers' default sizes unless `fields` says otherwise."""

    name: str
    task: str
    batch: int
    length: int = 0  # none for images
    pads: bool = False
    fields: dict[str, Any] = field(default_factory=dict)

    def build(self, device: str) -> Any:
        config = transformers.AutoConfig.for_model(self.name, **self.fields)
        with torch.device(device):
            model = getattr(transformers, f"AutoModelFor{self.task}").from_config(config)
        # Gemma 4 leaves the scale of its scores to this norm. Its initial ones spread them so far
        # that any rounding, SDPA's too, changes the gradients completely.
        for name, weight in model.named_parameters():
            if name.endswith("k_norm.weight"):
                torch.nn.init.constant_(weight, len(weight) ** -0.5)
        return model

    def inputs(self, config: Any, device: str) -> dict[str, Tensor]:
        if not self.length:
            side = config.image_size
            labels = torch.randint(config.num_labels, (self.batch,), device=device)
            return {
                "pixel_values": torch.randn(self.batch, 3, side, side, device=device),
                "labels": labels,
            }
        tokens = torch.randint(config.vocab_size, (self.batch, self.length), device=device)
        if not self.pads:
            return {"input_ids": tokens, "labels": tokens}
        lengths = torch.randint(self.length // 2, self.length + 1, (self.batch, 1), device=device)
        used = torch.arange(self.length, device=device) < lengths
        return {"input_ids": tokens, "attention_mask": used, "labels": tokens.where(used, -100)}


LLAMA = {"hidden_size": 2048, "intermediate_size": 5504, "num_hidden_layers": 4}
LLAMA |= {"num_attention_heads": 16, "num_key_value_heads": 4}
# Five layers with a window and head size 256, and one with no window and head size 512.
GEMMA4 = {"num_hidden_layers": 6, "vocab_size": 32768, "vocab_size_per_layer_input": 32768}
MODELS = [
    Model("gpt2", "CausalLM", 16, 1024),
    Model("bert", "MaskedLM", 32, 512, pads=True),
    Model("vit", "ImageClassification", 128),
    Model("llama", "CausalLM", 2, 8192, fields=LLAMA),
    Model("gemma4_text", "CausalLM", 1, 8192, fields=GEMMA4),
]


def step(model: Any, inputs: dict[str, Any], implementation: str) -> float:
    """Leaves the gradients, and returns the seconds."""
    model.set_attn_implementation(implementation)
    model.zero_grad()
    start = time.perf_counter()
    with torch.autocast(model.device.type, torch.bfloat16):
        loss = model(**inputs).loss
    loss.backward()
    loss.item()  # which waits for the stream
    return time.perf_counter() - start


def gradient_gap(model: Any, inputs: dict[str, Tensor]) -> float:
    """The relative distance between the two implementations' gradients, without dropout."""
    model.eval()
    gradients = []
    for implementation in _IMPLEMENTATIONS:
        step(model, inputs, implementation)
        gradients.append(torch.cat([x.grad.flatten() for x in model.parameters()]))
    ours, theirs = gradients
    return float(torch.dist(ours, theirs) / torch.linalg.vector_norm(theirs))


def _median_seconds(model: Any, inputs: dict[str, Tensor], repeats: int) -> list[float]:
    model.train()
    rounds = [
        [step(model, inputs, x) for x in _IMPLEMENTATIONS] for _ in range(_WARM_UPS + repeats)
    ]
    return [statistics.median(times) for times in zip(*rounds[_WARM_UPS:], strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.scoreboard.models", description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the models' names")
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("models are timed on a GPU, and PyTorch finds none")
    versions = f"PyTorch {torch.__version__}, Transformers {transformers.__version__}"
    print(f"{torch.cuda.get_device_name()}, {versions}")
    for described in (x for x in MODELS if re.search(options.only, x.name)):
        torch.manual_seed(0)
        model = described.build("cuda")
        inputs = described.inputs(model.config, "cuda")
        gap = gradient_gap(model, inputs)
        ours, theirs = _median_seconds(model, inputs, options.repeats)
        print(
            f"{described.name:11} attnjit {ours * 1e3:.1f} ms, sdpa {theirs * 1e3:.1f} ms, "
            f"x{theirs / ours:.2f}; gradients {gap:.1e} apart",
            flush=True,
        )


if __name__ == "__main__":
    main()
