"""Trains a small MeanFlow model twice, on PyTorch's math backend and on attnjit; compares losses.

The model learns the average velocity between two times of a flow from noise to sine waves. Its
target holds the model's own derivative along that flow, which is a JVP.
"""

import argparse
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import attnjit

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]

HEAD_SIZE = 32
PATCH = 4  # samples of a wave in each token


def with_pytorch(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(SDPBackend.MATH):  # No other backend has a JVP.
        return functional.scaled_dot_product_attention(q, k, v)


class Block(nn.Module):
    def __init__(self, width: int, attend: Attend) -> None:
        super().__init__()
        self.attend = attend
        self.project_in = nn.Sequential(nn.RMSNorm(width), nn.Linear(width, 3 * width))
        self.project_out = nn.Linear(width, width)
        self.mix = nn.Sequential(
            nn.RMSNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        heads = self.project_in(x).bfloat16().unflatten(2, (3, -1, HEAD_SIZE))
        out = self.attend(*heads.permute(2, 0, 3, 1, 4))
        x = x + self.project_out(out.transpose(1, 2).flatten(2).float())
        return x + self.mix(x)  # type: ignore[no-any-return]


class AverageVelocity(nn.Module):
    def __init__(self, attend: Attend, options: argparse.Namespace) -> None:
        super().__init__()
        width = options.heads * HEAD_SIZE
        self.patches, self.times = nn.Linear(PATCH, width), nn.Linear(2, width)
        self.places = nn.Parameter(torch.randn(options.length, width) / 4)
        blocks = (Block(width, attend) for _ in range(options.layers))
        self.layers = nn.Sequential(*blocks, nn.RMSNorm(width), nn.Linear(width, PATCH))

    def forward(self, z: Tensor, start: Tensor, end: Tensor) -> Tensor:
        times = self.times(torch.cat([end, end - start], -1))
        return self.layers(self.patches(z) + self.places + times)  # type: ignore[no-any-return]


def waves(count: int, length: int, device: str) -> Tensor:
    cycles, phases = torch.rand(2, count, 1, device=device)
    places = torch.linspace(0, 1, length * PATCH, device=device)
    return torch.sin(2 * torch.pi * ((1 + 2 * cycles) * places + phases)).view(count, length, PATCH)


def losses(attend: Attend, options: argparse.Namespace) -> list[float]:
    torch.manual_seed(0)
    model = AverageVelocity(attend, options).to(options.device)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3)

    history = []
    for _ in range(options.steps):
        x = waves(options.batch, options.length, options.device)
        start, end = torch.rand(2, options.batch, 1, 1, device=options.device).aminmax(dim=0)
        # Where the times agree, the target is the flow's own velocity, which anchors the others.
        start = torch.where(torch.rand_like(end) < 0.75, end, start)
        velocity = torch.randn_like(x) - x
        along_the_flow = velocity, torch.zeros_like(start), torch.ones_like(end)
        average, change, *_ = torch.func.jvp(
            model, (x + end * velocity, start, end), along_the_flow
        )
        target = velocity - (end - start) * change
        loss = functional.mse_loss(average, target if options.through_target else target.detach())
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        history.append(loss.item())
    return history


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {
        "steps": 200,
        "batch": 32,
        "length": 256,
        "heads": 4,
        "layers": 4,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument(
        "--through-target",
        action="store_true",
        help="differentiate the target too, which takes the double backward",
    )
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()

    own = losses(attnjit.scaled_dot_product_attention, options)
    pairs = list(zip(losses(with_pytorch, options), own, strict=True))
    for step, (stock, ours) in enumerate(pairs, 1):
        if step == 1 or step % 20 == 0 or step == len(pairs):
            print(f"step {step:3}: PyTorch {stock:.4f}, attnjit {ours:.4f}")
    gap = max(abs(ours - stock) / stock for stock, ours in pairs)
    print(f"largest relative gap: {gap:.1e}")
    if not gap < 0.02:
        raise SystemExit("the losses differ")


if __name__ == "__main__":
    main()
