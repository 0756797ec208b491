"""Measures the error of attnjit and its peers on the activations of pretrained models.

An error is the distance from float64 attention on the same bf16 inputs, relative to that result's
size. The gradient of the output is standard normal.
"""

import argparse
import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import attnjit
from tools.scoreboard import activations

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]

RESULTS = "out", "dQ", "dK", "dV"


def unfused(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
    """As models spell it out, with every result in the inputs' type."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * q.shape[-1] ** -0.5
    return torch.softmax(scores if bias is None else scores + bias, -1) @ v


def causal_bias(q: Tensor, k: Tensor) -> Tensor:
    """The last query sees every key."""
    queries, keys = q.shape[2], k.shape[2]
    return q.new_full((queries, keys), -math.inf).triu(keys - queries + 1)


def results_of(attend: Attend, tensors: Sequence[Tensor], grad_out: Tensor) -> list[Tensor]:
    leaves = [x.detach().requires_grad_() for x in tensors]
    out = attend(*leaves)
    return [out.detach(), *torch.autograd.grad(out, leaves, grad_out.to(out.dtype))]


def errors_of(found: Sequence[Tensor], exact: Sequence[Tensor]) -> list[float]:
    return [float((x - y).norm() / y.norm()) for x, y in zip(found, exact, strict=True)]


def _sdpa(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(backend):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def causal_unfused(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return unfused(q, k, v, causal_bias(q, k))


_FUSED_PEERS = "cuDNN", "FlashAttention-2"
_CONTENDERS: dict[str, Attend] = {
    "attnjit": partial(attnjit.scaled_dot_product_attention, is_causal=True, enable_gqa=True),
    "cuDNN": partial(_sdpa, SDPBackend.CUDNN_ATTENTION),
    "FlashAttention-2": partial(_sdpa, SDPBackend.FLASH_ATTENTION),
    "Unfused, in f32 inside": partial(_sdpa, SDPBackend.MATH),
    "Unfused, in bf16": causal_unfused,
}


def _measure(layer: Sequence[Tensor]) -> dict[str, list[float]]:
    tensors = [x.cuda() for x in layer]
    torch.manual_seed(0)
    grad_out = torch.randn_like(tensors[0])
    exact = results_of(causal_unfused, [x.double() for x in tensors], grad_out)
    return {
        name: errors_of(results_of(attend, tensors, grad_out), exact)
        for name, attend in _CONTENDERS.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.scoreboard.accuracy", description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="from tools.scoreboard.activations")
    file = parser.parse_args().file
    if not torch.cuda.is_available():
        parser.exit(1, "the peers need a GPU, and PyTorch finds none\n")
    layers = activations.load(file) if file else activations.record_all()
    errors = {name: _measure(layer) for name, layer in layers.items()}

    print(f"{torch.cuda.get_device_name()}; per cent, as the mean of the layers (and the worst)")
    print(f"| Model | Attention | {' | '.join(RESULTS)} |")
    for model, contender in itertools.product(activations.MODELS, _CONTENDERS):
        own = [found[contender] for name, found in errors.items() if name.startswith(model)]
        cells = (
            f"{100 * statistics.mean(x):.2f} ({100 * max(x):.2f})" for x in zip(*own, strict=True)
        )
        print(f"| {model.split('/')[1]} | {contender} | {' | '.join(cells)} |")
    for i, result in enumerate(RESULTS):
        ratio, layer = max(
            (found["attnjit"][i] / min(found[peer][i] for peer in _FUSED_PEERS), name)
            for name, found in errors.items()
        )
        print(f"{result}: at most {ratio:.3f} times the better fused peer's error, in {layer}")


if __name__ == "__main__":
    main()
