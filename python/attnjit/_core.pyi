# `entries` holds a call's options, and its tensors as DLPack capsules. `q` allocates the workspace.

from collections.abc import Callable
from typing import Any

from torch import Tensor

version: str

def forward(entries: dict[str, Any], q: Tensor, stream: int, /) -> None: ...
def backward(entries: dict[str, Any], q: Tensor, stream: int, /) -> None: ...
def check_sequences(entries: dict[str, Any], stream: int, /) -> None: ...
def dropout_mask(entries: dict[str, Any], keep: object, stream: int, /) -> None: ...
def merge(parts: list[tuple[object, object]], out: object, lse: object, stream: int, /) -> None: ...
def prepare(
    entries: dict[str, Any],
    backward: bool,
    queries: tuple[int, int],
    keys: tuple[int, int],
    stream: int,
    /,
) -> None: ...
def explain(entries: dict[str, Any], backward: bool, stream: int, /) -> list[dict[str, Any]]: ...
def tune(
    call: dict[str, Any] | bytes,
    backward: bool,
    dry_run: bool,
    architecture: str,
    file: bytes,
    progress: Callable[[str], object],
    /,
) -> list[dict[str, Any]]: ...
