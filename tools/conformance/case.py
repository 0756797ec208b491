"""A case: its description, its input tensors and its command-line flags."""

import itertools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tools.conformance.tensors import Index, Tensor, Tensors


@dataclass(frozen=True)
class Case:
    name: str  # also the seed of the inputs
    shape: tuple[int, int, int, int, int]  # batch, queries, keys, heads, head size
    dtype: str = "BF16"
    kv_heads: int | None = None
    value_size: int | None = None
    backward: bool = False
    causal: str | None = None
    window: tuple[int, int] | None = None
    diagonal: int | None = None
    out_dtype: str | None = None
    scale: float | None = None
    softcap: float | None = None
    bias: Index | None = None  # its shape
    bias_dtype: str | None = None
    key_mask: Callable[[int, int], bool] | None = None
    masked_score: float | None = None
    sinks: Sequence[float] | None = None
    q_starts: Sequence[int] | None = None
    kv_starts: Sequence[int] | None = None
    kv_lengths: Sequence[int] | None = None
    page_size: int | None = None
    # Each in CUDA C++ and in Python.
    mask: tuple[str, Callable[[int, int, int, int], bool]] | None = None
    score: tuple[str, Callable[[float, int, int, int, int], float]] | None = None
    # By tensor: a new value from an element's index and its random one.
    fill: Mapping[str, Callable[[Index, float], float]] = field(default_factory=dict)

    def flags(self) -> list[str]:
        texts = {
            "causal": self.causal,
            "window": self.window and "{},{}".format(*self.window),
            "diagonal": self.diagonal,
            "out-dtype": self.out_dtype,
            "scale": self.scale,
            "softcap": self.softcap,
            "masked-score": self.masked_score,
            "mask": self.mask and self.mask[0],
            "score": self.score and self.score[0],
        }
        return [f"--{name}={text}" for name, text in texts.items() if text is not None]


class Span(NamedTuple):
    """Where one sequence lies in the tensors."""

    batch: int
    rows: range
    keys: list[tuple[int, int]]  # each key's batch entry or page, and its row there


def spans(case: Case, inputs: Tensors) -> list[Span]:
    if case.q_starts and case.kv_starts:
        bounds = zip(*map(itertools.pairwise, (case.q_starts, case.kv_starts)), strict=True)
        return [Span(0, range(*rows), [(0, j) for j in range(*keys)]) for rows, keys in bounds]

    def place(batch: int, key: int) -> tuple[int, int]:
        if not case.page_size:
            return batch, key
        page, row = divmod(key, case.page_size)
        return int(inputs["page_table"][(batch,)][page]), row

    batches, queries, keys = case.shape[:3]
    return [
        Span(batch, range(queries), [place(batch, key) for key in range(length)])
        for batch, length in enumerate(case.kv_lengths or [keys] * batches)
    ]


def _fill_unused_slots_with_nan(case: Case, inputs: Tensors) -> None:
    used = {key for span in spans(case, inputs) for key in span.keys}
    for tensor in inputs["k"], inputs["v"]:
        for index in itertools.product(*map(range, tensor.shape[:3])):
            if index[:2] not in used:
                tensor.add(index, [math.nan] * tensor.shape[3])


def make_inputs(case: Case) -> Tensors:
    generator = random.Random(case.name)

    def noise(dtype: str, *shape: int) -> Tensor:
        return Tensor(dtype, shape, [generator.gauss(0, 1) for _ in range(math.prod(shape))])

    batch, queries, keys, heads, head_size = case.shape
    kv_heads, value_size = case.kv_heads or heads, case.value_size or head_size
    inputs = {}
    pool = (batch, keys)
    if case.page_size:
        pages = math.ceil(keys / case.page_size)
        pool = (batch * pages + 2, case.page_size)
        table = generator.sample(range(pool[0]), batch * pages)
        inputs["page_table"] = Tensor("I32", (batch, pages), table)
    inputs["q"] = noise(case.dtype, batch, queries, heads, head_size)
    inputs["k"] = noise(case.dtype, *pool, kv_heads, head_size)
    inputs["v"] = noise(case.dtype, *pool, kv_heads, value_size)
    for name in "q_starts", "kv_starts", "kv_lengths":
        if numbers := getattr(case, name):
            inputs[name] = Tensor("I32", [len(numbers)], numbers)
    if case.bias:
        inputs["bias"] = noise(case.bias_dtype or case.dtype, *case.bias)
    if case.key_mask:
        kept = [case.key_mask(b, j) for b in range(batch) for j in range(keys)]
        inputs["key_mask"] = Tensor("BOOL", (batch, keys), kept)
    if case.sinks:
        inputs["sinks"] = Tensor("F32", [heads], case.sinks)
    if case.backward:
        inputs["grad_out"] = noise(case.dtype, batch, queries, heads, value_size)
    for name, change in case.fill.items():
        old = inputs[name]
        indices = itertools.product(*map(range, old.shape))
        inputs[name] = Tensor(old.dtype, old.shape, list(map(change, indices, old.values)))
    _fill_unused_slots_with_nan(case, inputs)
    return inputs
