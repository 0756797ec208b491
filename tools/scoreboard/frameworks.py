"""Times unedited PyTorch models under patch_pytorch, or attnjit.jax against JAX's cuDNN attention.

Each line has attnjit's time, the other's, and how far their results differ, relative to the norm.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

import attnjit
from tools.scoreboard.workload import Workload, load_workloads

_ROUNDS = 5

Timer = Callable[[], float]


def _seconds(call: Callable[[], Any], wait: Callable[[Any], object], calls: int) -> float:
    wait(call())
    start = time.perf_counter()
    for _ in range(calls):
        result = call()
    wait(result)
    return (time.perf_counter() - start) / calls


def _report(name: str, timers: Sequence[Timer], results: Sequence[Any]) -> None:
    """Ours comes first. The two take turns, so that both meet the same clocks."""
    rounds = [[timer() for timer in timers] for _ in range(_ROUNDS)]
    ours, theirs = (1e6 * statistics.median(times) for times in zip(*rounds, strict=True))
    found, expected = results
    error = float(((found - expected) ** 2).sum() / (expected**2).sum()) ** 0.5
    print(
        f"{name:32} {ours:9.1f} us {theirs:9.1f} us {theirs / ours:5.2f}x {error:8.1e}", flush=True
    )


def _models(size: int, device: str) -> Iterator[tuple[str, Any, tuple[Any, ...]]]:
    """Each with its inputs. `size` is the batch of images."""
    import torch

    noise = partial(torch.randn, dtype=torch.bfloat16, device=device)
    layer = torch.nn.TransformerEncoderLayer(768, 12, 3072, dropout=0, batch_first=True)
    encoder, x = torch.nn.TransformerEncoder(layer, 2), noise(size // 4, 512, 768)
    hidden = torch.arange(512) >= torch.linspace(256, 512, len(x))[:, None]
    yield "encoder", encoder, (x,)
    yield "padded encoder", encoder, (x, None, hidden.to(device))
    if find_spec("timm"):
        vit = import_module("timm").create_model("vit_base_patch16_224", depth=2)
        yield "timm ViT-B", vit, (noise(size, 3, 224, 224),)
    if find_spec("diffusers"):
        dit = import_module("diffusers").DiTTransformer2DModel(num_layers=2, sample_size=64)
        steps = torch.arange(size // 4, device=device)
        yield "diffusers DiT-XL", dit, (noise(len(steps), 4, 64, 64), steps, steps)


def time_pytorch(size: int = 128, device: str = "cuda") -> None:
    import torch

    def wait(_: object) -> None:
        torch.get_device_module(device).synchronize()

    def compare(name: str, ours: Callable[[], Any], theirs: Callable[[], Any], calls: int) -> None:
        def patched(enabled: bool, run: Callable[[], Any]) -> Any:
            with attnjit.patch_pytorch(enabled):
                torch.manual_seed(0)
                return run()

        sides = (True, ours), (False, theirs)
        timers = [partial(patched, on, partial(_seconds, call, wait, calls)) for on, call in sides]
        _report(name, timers, [patched(*side).float() for side in sides])

    def step(model: Any, inputs: tuple[Any, ...]) -> Any:
        with torch.set_grad_enabled(model.training):
            out = model(*inputs)
            out = getattr(out, "sample", out)
            if model.training:
                model.zero_grad()
                out.backward(out.detach())
        return out.detach()

    # These launch faster than the host can issue them, so they measure the host.
    tiny = torch.randn(3, 1, 16, 8, 64, dtype=torch.bfloat16, device=device).transpose(2, 3)
    stock = partial(torch.nn.functional.scaled_dot_product_attention, *tiny)
    compare("host: stand-in", partial(attnjit.scaled_dot_product_attention, *tiny), stock, 4 * size)
    compare("host: patched SDPA", stock, stock, 4 * size)
    for name, model, inputs in _models(size, device):
        model.to(device).bfloat16()
        for trains in False, True:
            call = partial(step, model.train(trains), inputs)
            compare(f"{name} {'step' if trains else 'forward'}", call, call, max(size // 32, 1))
    print(*attnjit.patch_report(), sep="\n")


def time_jax(rows: Sequence[Workload], peer: str = "cudnn") -> None:
    import jax

    from attnjit.jax import dot_product_attention

    def prepared(row: Workload, trains: bool, attend: Any) -> Callable[[], Any]:
        """Compiled, and run once. The first result is the output, or the gradient of q."""
        attend = partial(attend, is_causal=row.is_causal, implementation=peer)

        def run(*inputs: Any) -> Any:
            if not trains:
                return (attend(*inputs),)
            return jax.vjp(attend, *inputs)[1](inputs[0])

        call = partial(jax.jit(run), *inputs[row.name])
        jax.block_until_ready(call())
        return call

    def inputs_of(row: Workload) -> list[Any]:
        keys = row.batch, row.kv_len, row.kv_heads, row.head_dim
        shapes = (row.batch, row.q_len, row.heads, row.head_dim), keys, keys
        # A prime count, so that rows do not repeat. Drawing every number would take seconds.
        draw = np.random.default_rng(0)
        pools = (draw.standard_normal(1_000_003).astype(jax.numpy.dtype(row.dtype)) for _ in shapes)
        return [jax.device_put(np.resize(*pair)) for pair in zip(pools, shapes, strict=True)]

    sides = dot_product_attention, jax.nn.dot_product_attention
    with ThreadPoolExecutor() as pool:
        inputs = dict(zip((row.name for row in rows), pool.map(inputs_of, rows), strict=True))
        pending = {
            f"{row.name} {'step' if trains else 'forward'}": [
                pool.submit(prepared, row, trains, attend) for attend in sides
            ]
            for row in rows
            for trains in (False, True)
        }
    for name, futures in pending.items():
        if failure := futures[1].exception():
            print(f"{name:32} {peer} failed: {failure}")
            continue
        calls = [future.result() for future in futures]
        timers = [partial(_seconds, call, jax.block_until_ready, 4) for call in calls]
        _report(name, timers, [call()[0].astype("float32") for call in calls])


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.scoreboard.frameworks", description=__doc__)
    parser.add_argument("framework", choices=("pytorch", "jax"))
    if parser.parse_args().framework == "pytorch":
        time_pytorch()
    else:
        time_jax([row for row in load_workloads() if row.group == "dense"])


if __name__ == "__main__":
    main()
