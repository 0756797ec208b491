"""Trains a small transformer twice, on PyTorch's attention and on attnjit's, and compares losses.

It learns the bytes of Python's own argparse module, so it needs no download.
"""

import argparse
import inspect
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

import attnjit

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]

HEAD_SIZE = 64
BYTES = 256


def with_pytorch(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2)


def with_attnjit(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return attnjit.attention(q, k, v, causal="top-left")


class Block(nn.Module):
    def __init__(self, width: int, attend: Attend) -> None:
        super().__init__()
        self.attend = attend
        self.project_in = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project_out = nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.project_in(x).bfloat16().unflatten(2, (3, -1, HEAD_SIZE)).unbind(2)
        x = x + self.project_out(self.attend(q, k, v).flatten(2).float())
        return x + self.mix(x)  # type: ignore[no-any-return]


def losses(attend: Attend, options: argparse.Namespace) -> list[float]:
    torch.manual_seed(0)
    width, length, device = options.heads * HEAD_SIZE, options.length, options.device
    text = torch.tensor(list(inspect.getsource(argparse).encode()), device=device)
    tokens, places = nn.Embedding(BYTES, width), nn.Embedding(length, width)
    blocks = (Block(width, attend) for _ in range(options.layers))
    model = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, BYTES))
    optimiser = torch.optim.AdamW(
        nn.ModuleList([tokens, places, model]).to(device).parameters(), 1e-3
    )

    history = []
    for _ in range(options.steps):
        starts = torch.randint(len(text) - length, (options.batch, 1))
        window = text[starts + torch.arange(length + 1)]
        logits = model(tokens(window[:, :-1]) + places.weight)
        loss = functional.cross_entropy(logits.flatten(0, 1), window[:, 1:].flatten())
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        history.append(loss.item())
    return history


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {
        "steps": 200,
        "batch": 16,
        "length": 256,
        "heads": 4,
        "layers": 4,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()

    pairs = list(zip(losses(with_pytorch, options), losses(with_attnjit, options), strict=True))
    for step, (stock, ours) in enumerate(pairs, 1):
        if step == 1 or step % 20 == 0 or step == len(pairs):
            print(f"step {step:3}: PyTorch {stock:.4f}, attnjit {ours:.4f}")
    gap = max(abs(ours - stock) / stock for stock, ours in pairs)
    print(f"largest relative gap: {gap:.1e}")
    if not gap < 0.02:
        raise SystemExit("the losses differ")


if __name__ == "__main__":
    main()
