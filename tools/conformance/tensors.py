"""Tensors as lists of numbers, and safetensors files of them."""

import json
import math
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path

Index = tuple[int, ...]

_STRUCT_CODES = {"F32": "f", "F16": "e", "I32": "i", "BOOL": "?"}


def _encode(dtype: str, values: Sequence[float]) -> bytes:
    if dtype != "BF16":
        return struct.pack(f"<{len(values)}{_STRUCT_CODES[dtype]}", *values)
    words = struct.unpack(f"<{len(values)}I", _encode("F32", values))
    rounded = ((word + 0x7FFF + (word >> 16 & 1)) >> 16 for word in words)  # ties go to even
    return struct.pack(f"<{len(words)}H", *rounded)


def _decode(dtype: str, raw: bytes) -> list[float]:
    if dtype == "BF16":
        return _decode("F32", b"".join(b"\0\0" + raw[i : i + 2] for i in range(0, len(raw), 2)))
    return [value for (value,) in struct.iter_unpack("<" + _STRUCT_CODES[dtype], raw)]


def rounded(dtype: str, values: Sequence[float]) -> list[float]:
    return _decode(dtype, _encode(dtype, values))


class Tensor:
    """Indexing gives a row along the last axis. Axes of size 1 broadcast."""

    def __init__(
        self, dtype: str, shape: Iterable[int], values: Sequence[float] | None = None
    ) -> None:
        self.dtype = dtype
        self.shape = list(shape)
        self.values = [0.0] * math.prod(self.shape) if values is None else rounded(dtype, values)

    def row_start(self, index: Index) -> int:
        row = 0
        for position, size in zip(index, self.shape[:-1], strict=True):
            row = row * size + (position if size > 1 else 0)
        return row * self.shape[-1]

    def __getitem__(self, index: Index) -> list[float]:
        start = self.row_start(index)
        return self.values[start : start + self.shape[-1]]

    def add(self, index: Index, row: Iterable[float]) -> None:
        for at, value in enumerate(row, self.row_start(index)):
            self.values[at] += value


Tensors = dict[str, Tensor]


def save(path: Path, tensors: Tensors) -> None:
    header, data = {}, b""
    for name, tensor in tensors.items():
        raw = _encode(tensor.dtype, tensor.values)
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
        data += raw
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def load(path: Path) -> Tensors:
    raw = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", raw)[0]
    tensors = {}
    for name, entry in json.loads(raw[8:start]).items():
        if name != "__metadata__":
            first, end = entry["data_offsets"]
            values = _decode(entry["dtype"], raw[start + first : start + end])
            tensors[name] = Tensor(entry["dtype"], entry["shape"], values)
    return tensors
