"""A protein model's triangle attention, around the starting and the ending node.

One layer runs with attnjit and with plain PyTorch. This prints how far each is from float32, and on
a GPU the time and the peak memory of a training step.
"""

import argparse
import copy
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

import attnjit

MASKED_SCORE = -1e9

# q, k and v are [rows, length, heads, size], the mask [rows, length], and the bias
# [1, heads, length, length].
Attend = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]


def fused(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, bias: Tensor) -> Tensor:
    return attnjit.attention(q, k, v, bias=bias, key_mask=mask, masked_score=MASKED_SCORE)


def plain(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, bias: Tensor) -> Tensor:
    scores = torch.einsum("rihc,rjhc->rhij", q * q.shape[-1] ** -0.5, k)
    scores = scores + (~mask * MASKED_SCORE).to(q.dtype)[:, None, None] + bias
    return torch.einsum("rhij,rjhc->rihc", scores.softmax(-1), v)


class TriangleAttention(nn.Module):
    """Edge ij attends to the edges that share its starting node, or else its ending node."""

    def __init__(self, channels: int, heads: int, *, ending: bool) -> None:
        super().__init__()
        self.heads, self.ending = heads, ending
        self.norm = nn.LayerNorm(channels)
        self.qkv = nn.Linear(channels, 3 * channels, bias=False)
        self.bias = nn.Linear(channels, heads, bias=False)
        self.gate = nn.Linear(channels, channels)
        self.output = nn.Linear(channels, channels)

    def forward(self, pairs: Tensor, mask: Tensor, attend: Attend) -> Tensor:
        if self.ending:
            pairs, mask = pairs.transpose(0, 1), mask.T
        pairs = self.norm(pairs)
        q, k, v = self.qkv(pairs).unflatten(-1, (3, self.heads, -1)).unbind(2)
        bias = self.bias(pairs).permute(2, 0, 1)[None]
        update: Tensor = self.output(
            self.gate(pairs).sigmoid() * attend(q, k, v, mask, bias).flatten(2)
        )
        return update.transpose(0, 1) if self.ending else update


def step(layer: nn.Module, pairs: Tensor, mask: Tensor, attend: Attend) -> list[Tensor]:
    """The update, and the gradients of the input and of the weights."""
    pairs = pairs.detach().requires_grad_()
    update = layer(pairs, mask, attend)
    return [update, *torch.autograd.grad(update, [pairs, *layer.parameters()], pairs)]


def cost_of(run: Callable[[], object], repeats: int = 10) -> str:
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    held, start = torch.cuda.memory_allocated(), time.perf_counter()
    for _ in range(repeats):
        run()
    torch.cuda.synchronize()
    milliseconds = 1e3 * (time.perf_counter() - start) / repeats
    return f"{milliseconds:7.2f} ms, peak {(torch.cuda.max_memory_allocated() - held) >> 20:5} MiB"


def compare(layer: TriangleAttention, pairs: Tensor, mask: Tensor) -> float:
    """Prints a line for each way of attending, and returns attnjit's error."""
    exact = step(copy.deepcopy(layer).float(), pairs.float(), mask, plain)
    errors = {}
    for name, attend in {"attnjit": fused, "PyTorch": plain}.items():
        run = partial(step, layer, pairs, mask, attend)
        errors[name] = max(
            float(((found - wanted).norm() / wanted.norm()).detach())
            for found, wanted in zip(run(), exact, strict=True)
        )
        cost = cost_of(run) if pairs.is_cuda else "time and memory need a GPU"
        node = "ending" if layer.ending else "starting"
        print(f"{node:8} node, {name}: error {errors[name]:.1e}, {cost}")
    return errors["attnjit"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu needs ATTNJIT_EMULATE=sm_90a")
    parser.add_argument("--residues", type=int, default=384)
    parser.add_argument("--heads", type=int, default=4)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    residues, channels = arguments.residues, 32 * arguments.heads
    pairs = torch.randn(residues, residues, channels).to(arguments.device, torch.bfloat16)
    # The last tenth is padding, so its rows have every key masked.
    is_real = torch.arange(residues, device=arguments.device) < 0.9 * residues
    mask = is_real[:, None] & is_real
    errors = [
        compare(TriangleAttention(channels, arguments.heads, ending=ending).to(pairs), pairs, mask)
        for ending in (False, True)
    ]
    return 0 if all(error < 0.03 for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
