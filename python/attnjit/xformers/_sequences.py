"""Where a mask's sequences lie, with the fields that xFormers' users read."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from attnjit._stand_in import InputError

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

Device = torch.device | str | None
_Record = TypeVar("_Record")


def _checked(name: str, numbers: Iterable[int]) -> list[int]:
    if isinstance(numbers, Tensor):
        raise InputError(f"{name}: expected a list of integers, found a tensor")
    numbers = list(numbers)
    for number in numbers:
        if not hasattr(number, "__index__") or not 0 <= number < 2**31:
            raise InputError(f"{name}: expected integers from 0 to below 2^31, found {number!r}")
    return numbers


def _uploaded(numbers: Sequence[int], device: Device) -> Tensor:
    """From pinned memory, so that it does not wait for the stream."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    pins = torch.device(device).type == "cuda" and not torch.compiler.is_compiling()
    on_host = torch.tensor(numbers, dtype=torch.int32, device="cpu", pin_memory=pins)
    return on_host.to(device, non_blocking=pins)


def moved(record: _Record, device: Device) -> _Record:
    """A copy of a dataclass, with its tensors and sequences on the device."""
    values: dict[str, Any] = {x.name: getattr(record, x.name) for x in fields(record)}  # type: ignore[arg-type]
    changes = {name: x.to(device) for name, x in values.items() if hasattr(x, "to")}
    return replace(record, **changes)  # type: ignore[type-var]


@dataclass
class Packed:
    """Sequences that follow each other. Fields that end in _py are copies on the host."""

    seqstart: Tensor
    max_seqlen: int
    min_seqlen: int
    seqstart_py: list[int]

    to = moved

    @staticmethod
    def from_seqlens(seqlens: Iterable[int], *, device: Device = None) -> Packed:
        lengths = _checked("seqlen", seqlens)
        starts = _checked("the sum of seqlen", accumulate(lengths, initial=0))
        longest, shortest = max(lengths, default=0), min(lengths, default=0)
        return Packed(_uploaded(starts, device), longest, shortest, starts)

    def intervals(self) -> list[tuple[int, int]]:
        return list(pairwise(self.seqstart_py))

    def split(self, x: Tensor, batch_sizes: Sequence[int] | None = None) -> list[Tensor]:
        """Undoes the packing, into batches of these sizes or else of one."""
        starts = self.seqstart_py
        if x.shape[:2] != (1, starts[-1]):
            raise ValueError(f"expected the shape [1, {starts[-1]}, ...], found {list(x.shape)}")
        bounds = range(len(starts)) if batch_sizes is None else accumulate(batch_sizes, initial=0)
        return [
            torch.unflatten(x[0, starts[first] : starts[end]], 0, (end - first, -1))
            for first, end in pairwise(bounds)
        ]


@dataclass
class Spaced(Packed):
    """Sequences that use `seqlen` keys from each start."""

    seqlen: Tensor
    seqlen_py: list[int]
    padding: int | None = None

    @staticmethod
    def gappy(seqstarts: Iterable[int], seqlens: Iterable[int], device: Device) -> Spaced:
        starts, lengths = _checked("kv_seqstarts", seqstarts), _checked("kv_seqlen", seqlens)
        longest, shortest = max(lengths, default=0), min(lengths, default=0)
        return Spaced(
            _uploaded(starts, device),
            longest,
            shortest,
            starts,
            _uploaded(lengths, device),
            lengths,
        )

    @staticmethod
    def padded(seqlens: Sequence[int], padding: int, device: Device) -> Spaced:
        spaced = Spaced.gappy([padding * i for i in range(len(seqlens) + 1)], seqlens, device)
        if spaced.max_seqlen > padding:
            raise InputError(
                f"kv_seqlen: expected at most the padding, {padding}, found {spaced.max_seqlen}"
            )
        return replace(spaced, padding=padding)

    def intervals(self) -> list[tuple[int, int]]:
        pairs = zip(self.seqstart_py, self.seqlen_py, strict=False)
        return [(start, start + length) for start, length in pairs]
