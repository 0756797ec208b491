"""Times users' functions against the built-in forms, and block lists against their density.

python -m tools.scoreboard.custom
"""

import dataclasses
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import attnjit
from tools.scoreboard.contenders import CONTENDERS
from tools.scoreboard.contenders.ours import with_functions
from tools.scoreboard.inputs import Contender, Inputs
from tools.scoreboard.results import OURS, PASSES
from tools.scoreboard.timing import Race, with_extra_bytes
from tools.scoreboard.workload import load_workloads

_WORKLOADS = {workload.name: workload for workload in load_workloads()}
_BUILT_IN = (
    "d128-4k-causal",
    "d64-4k-causal",
    "window-1k",
    "documents",
    "softcap-causal",
    "alibi-causal",
)
_FORMS: dict[str, Contender] = {
    "built in": CONTENDERS[OURS],
    "with lists": with_functions,
    "functions alone": partial(with_functions, lists=False),
}
_DENSITIES = (0.02, 0.05, 0.125, 0.25, 0.5, 1)


def compare_forms() -> None:
    print("microseconds, forward / step, with the ratio to the built-in form")
    for name in _BUILT_IN:
        race = Race(PASSES, _FORMS)
        for form in _FORMS:
            race.enter(_WORKLOADS[name], form)
        results = race.run()
        print(f"{name:16}", " | ".join(result.beside(results[0]) for result in results))


def follow_density() -> None:
    print("sparse-12pct at other densities, with the ratio to the same call without a mask")
    race = Race(PASSES)
    sparse = _WORKLOADS["sparse-12pct"]
    side = sparse.q_len // sparse.block
    race.enter(dataclasses.replace(sparse, name="no mask", mask=None), OURS)
    for density in _DENSITIES:
        off_diagonal = (density * side - 1) / (side - 1)
        race.enter(dataclasses.replace(sparse, name=f"{density:.1%}", density=off_diagonal), OURS)
    # A band of five blocks, and one whole row and column: 5.4% of the blocks, unevenly spread.
    race.enter(
        dataclasses.replace(sparse, name="5.4%, global", mask="global", window=256, prefix=128),
        OURS,
    )
    results = race.run()
    for result in results:
        print(f"{result.workload:16}", result.beside(results[0]))


def _milliseconds(action: Callable[[], object]) -> float:
    """Of the second run."""
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    action()
    start.record()
    action()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


def _bytes(*tensors: Tensor | None) -> int:
    return sum(x.nbytes for x in tensors if x is not None)


def run_long_mask() -> None:
    """One head, so that the rows' own statistics hide as little as they can."""
    print("a 1% mask, one head of 128")
    for length in (2**16, 2**17, 2**18):
        one_head = dataclasses.replace(_WORKLOADS["sparse-12pct"], heads=1, kv_heads=1)
        x = Inputs(dataclasses.replace(one_head, q_len=length, kv_len=length, density=0.01))
        print(f"{length:<16}", _long_mask_costs(x))


def _long_mask_costs(x: Inputs) -> str:
    assert x.mask_function
    build = partial(attnjit.build_blocks, x.mask_function, x.workload.q_len, x.workload.kv_len)
    blocks = build(compact=True)
    q, k, v = (tensor.transpose(1, 2) for tensor in (x.q, x.k, x.v))
    grad_out = torch.randn_like(q)

    def step() -> tuple[Tensor, ...]:
        out = attnjit.attention(q, k, v, block_mask=blocks)
        return out, *torch.autograd.grad(out, (q, k, v), grad_out)

    results, extra = with_extra_bytes(step)
    error = x.error(results[0].transpose(1, 2)) + x.error(
        results[1].transpose(1, 2), grad_out.transpose(1, 2)
    )
    lists = _bytes(
        blocks.mask_block_cnt, blocks.mask_block_idx, blocks.full_block_cnt, blocks.full_block_idx
    )
    return (
        f"lists {lists / 2**20:.2f} MiB, built in {_milliseconds(build):.1f} ms; a step takes "
        f"{_milliseconds(step):.2f} ms and {extra / 2**20:.1f} MiB beyond its results; "
        f"error {error:.4f}"
    )


def learn_tables() -> None:
    print("a step of d128-4k-causal with a table of relative positions, in ms")
    x = Inputs(_WORKLOADS["d128-4k-causal"])
    q, k, v = (tensor.transpose(1, 2) for tensor in (x.q, x.k, x.v))

    def step(table: Tensor) -> None:
        out = attnjit.attention(
            q,
            k,
            v,
            causal="top-left",
            score_mod="score + table[h][q_idx - kv_idx]",
            tensors={"table": table},
        )
        torch.autograd.grad(out, [leaf for leaf in (q, k, v, table) if leaf.requires_grad], out)

    for distances in (128, x.workload.q_len):
        table = torch.randn(x.workload.heads, distances, device="cuda")
        fixed = _milliseconds(partial(step, table))
        learned = _milliseconds(partial(step, table.requires_grad_()))
        print(f"{distances} distances: fixed {fixed:.1f}, learned {learned:.1f}")


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("these timings need a GPU, and PyTorch finds none")
    print(torch.cuda.get_device_name())
    compare_forms()
    follow_density()
    run_long_mask()
    learn_tables()


if __name__ == "__main__":
    main()
