"""Times pages, quantised keys, an uneven batch, a shared plan and appending.

python -m tools.scoreboard.decode
"""

import dataclasses
from functools import partial
from itertools import accumulate, product
from typing import Any

import torch
from torch import Tensor

import attnjit
from tools.scoreboard.inputs import Call, Contender, Inputs
from tools.scoreboard.results import PASSES
from tools.scoreboard.timing import Race
from tools.scoreboard.workload import Workload, load_workloads

_WORKLOADS = {workload.name: workload for workload in load_workloads()}
_LARGEST = {torch.float8_e4m3fn: 448, torch.int8: 127}


def _quantised(matrices: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """With a power of two as the scale, the originals can take the rounded values exactly."""
    scale = (matrices.abs().max().float() / _LARGEST[dtype]).log2().ceil().exp2()
    scaled = matrices / scale
    stored = (scaled if dtype.is_floating_point else scaled.round()).to(dtype)
    matrices.copy_(stored.to(matrices.dtype) * scale)
    return stored, scale


def with_cache(
    x: Inputs, page_size: int = 0, dtype: torch.dtype | None = None, **options: Any
) -> Call:
    w = x.workload
    q, k, v = (tensor.detach().transpose(1, 2) for tensor in (x.q, x.k, x.v))
    if dtype:
        (k, options["k_scale"]), (v, options["v_scale"]) = (_quantised(y, dtype) for y in (k, v))
    if page_size:
        order = torch.randperm(w.batch * w.kv_len // page_size, device=q.device)
        k, v = (y.reshape(len(order), page_size, *y.shape[2:])[order] for y in (k, v))
        options["page_table"] = order.argsort().int().view(w.batch, -1)
        options["kv_lengths"] = torch.full((w.batch,), w.kv_len, device=q.device).int()
    options["causal"] = "top-left" if w.mask else None
    return lambda: attnjit.attention(q, k, v, return_lse=True, **options)[0].transpose(1, 2)


def among_short_ones(x: Inputs, count: int, length: int, **options: Any) -> Call:
    """Packs so many sequences before the workload's one, whose output it returns."""
    q, k, v = (
        torch.cat([y.new_empty(1, y.shape[1], count * rows, y.shape[3]).normal_(), y], 2)
        .transpose(1, 2)
        .contiguous()
        for y, rows in ((x.q, 1), (x.k, length), (x.v, length))
    )
    starts = [0, *accumulate([length] * count + [x.workload.kv_len])]
    options["q_starts"] = torch.arange(count + 2, device=q.device).int()
    options["kv_starts"] = torch.tensor(starts, device=q.device).int()
    return lambda: attnjit.attention(q, k, v, return_lse=True, **options)[0][:, -1:].transpose(1, 2)


def compare(workload: Workload, forms: dict[str, Contender]) -> None:
    race = Race(PASSES[:1], forms)
    for form in forms:
        race.enter(workload, form)
    results = race.run()
    print(workload.name, *(result.beside(results[0]) for result in results), sep="\n  ")


def run_uneven_batch() -> None:
    long = dataclasses.replace(_WORKLOADS["decode-1x32k"], kv_len=65536)
    count, length = 63, 1024
    race = Race(PASSES[:1], {"uneven": partial(among_short_ones, count=count, length=length)})
    race.enter(long, "uneven")
    (result,) = race.run()
    read = 2 * (long.kv_len + count * length) * long.kv_heads * (long.head_dim + long.v_dim)
    source, target = torch.ones(2, read, dtype=torch.uint8, device="cuda")
    copying = 2 * read / race.microseconds_of(lambda: target.copy_(source)) / 1e6
    print(f"one sequence of 64k and {count} of 1k", result.beside(result), sep="\n  ")
    print(f"  it reads {read / result.microseconds['fwd'] / 1e6:.2f} TB/s")
    print(f"  a copy of as many bytes reads and writes {copying:.2f} TB/s")


def run_layers() -> None:
    sequences, keys, layers = 64, 1024, 32
    q = torch.randn(1, sequences, 32, 128, device="cuda").bfloat16()
    k, v = torch.randn(2, sequences * keys // 16, 16, 8, 128, device="cuda").bfloat16()
    step: dict[str, Any] = {
        "q_starts": torch.arange(sequences + 1, device="cuda").int(),
        "kv_lengths": torch.full((sequences,), keys, device="cuda").int(),
        "page_table": torch.randperm(len(k), device="cuda").int().view(sequences, -1),
    }

    def run(plan: attnjit.StepPlan | None) -> None:
        for _ in range(layers):
            attnjit.attention(q, k, v, plan=plan, **step)

    race = Race(PASSES[:1])
    alone, shared = (
        race.microseconds_of(partial(run, plan)) for plan in (None, attnjit.StepPlan())
    )
    print(f"a layer of {sequences} decodes of {keys} keys: {alone / layers:.1f}", end="")
    print(f", and {shared / layers:.1f} with one plan for {layers} layers")


def run_appends() -> None:
    race = Race(PASSES[:1])
    for dtype, tokens in product((torch.bfloat16, torch.float8_e4m3fn), (128, 65536)):
        new = torch.randn(2, 1, tokens, 8, 128, device="cuda").bfloat16()
        pools = torch.empty(2, tokens // 16, 16, 8, 128, dtype=dtype, device="cuda")
        slots = torch.randperm(tokens, device="cuda")
        took = race.microseconds_of(partial(attnjit.append_kv, *new, *pools, slots=slots))
        rate = (new.nbytes + pools.nbytes) / took / 1e6
        print(f"appending {tokens} tokens in {dtype}: {took:.1f}, at {rate:.2f} TB/s")


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("these timings need a GPU, and PyTorch finds none")
    print(torch.cuda.get_device_name(), "microseconds, with the ratio to the first form", sep="\n")
    pages: dict[str, Contender] = {"plain": with_cache} | {
        f"pages of {size}": partial(with_cache, page_size=size) for size in (256, 64, 16, 1)
    }
    others: dict[str, Contender] = {
        "e4m3": partial(with_cache, dtype=torch.float8_e4m3fn),
        "e4m3 in pages of 16": partial(with_cache, page_size=16, dtype=torch.float8_e4m3fn),
        "i8": partial(with_cache, dtype=torch.int8),
        "batch invariant": partial(with_cache, batch_invariant=True),
    }
    compare(_WORKLOADS["decode-32x4k"], pages | others)
    compare(_WORKLOADS["gqa-8k-causal"], pages)
    run_uneven_batch()
    run_layers()
    run_appends()


if __name__ == "__main__":
    main()
