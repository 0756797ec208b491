# `arguments` holds a call's options, and its tensors as DLPack capsules. An unknown name in it is a
# TypeError. `q` allocates the workspace. `allocate_summary` gives a capsule of so many bytes for
# the mask's summary, or None.

from collections.abc import Callable
from typing import Any

from torch import Tensor

version: str
largest_size: int
longest_sequence: int
most_parts: int

class NotCachedError(RuntimeError): ...

def forward(
    arguments: dict[str, Any],
    q: Tensor,
    stream: int,
    allocate_summary: Callable[[int], object] | None = None,
    /,
) -> None: ...
def planned_forward(
    arguments: dict[str, Any],
    q: Tensor,
    stream: int,
    find_workspace: Callable[[bytes], Tensor | None],
    /,
) -> tuple[bytes, Tensor | None]: ...
def backward(arguments: dict[str, Any], q: Tensor, stream: int, /) -> None: ...
def jvp(arguments: dict[str, Any], q: Tensor, stream: int, /) -> None: ...
def double_backward(arguments: dict[str, Any], q: Tensor, stream: int, /) -> None: ...
def is_wide(is_f32: bool, head_size: int, value_size: int, /) -> bool: ...
def check_sequences(arguments: dict[str, Any], stream: int, /) -> None: ...
def check_blocks(arguments: dict[str, Any], stream: int, /) -> None: ...
def build_blocks(
    arguments: dict[str, Any], lengths: tuple[int, int], samples: bool, stream: int, /
) -> None: ...
def draw_mask(
    arguments: dict[str, Any], batch: int, head: int, stream: int, /
) -> dict[str, Any]: ...
def neighbourhood_mask(
    grid: list[int],
    window: list[int],
    tile: list[int],
    step: list[int],
    text_before: int,
    text_after: int,
    query_block: int,
    key_block: int,
    /,
) -> tuple[int, str, dict[str, int], list[list[int]], bytearray]: ...
def token_order(
    grid: list[int], tile: list[int], text_before: int, text_after: int, /
) -> bytearray: ...
def mentions(text: str, word: str, /) -> bool: ...
def dropout_mask(arguments: dict[str, Any], keep: object, stream: int, /) -> None: ...
def merge(parts: list[tuple[object, object]], out: object, lse: object, stream: int, /) -> None: ...
def append_kv(arguments: dict[str, Any], stream: int, /) -> None: ...
def prepare(
    arguments: dict[str, Any],
    backward: bool,
    jvp: bool,
    double_backward: bool,
    queries: tuple[int, int],
    keys: tuple[int, int],
    stream: int,
    /,
) -> None: ...
def explain(arguments: dict[str, Any], stream: int, /) -> dict[str, Any]: ...
def explain_backward(arguments: dict[str, Any], stream: int, /) -> list[dict[str, Any]]: ...
def explain_jvp(arguments: dict[str, Any], stream: int, /) -> dict[str, Any]: ...
def explain_double_backward(arguments: dict[str, Any], stream: int, /) -> list[dict[str, Any]]: ...
def reasons(arguments: dict[str, Any], backward: bool, stream: int, /) -> list[str]: ...
def option_samples() -> dict[str, str]: ...
def tune(
    call: dict[str, Any] | bytes,
    backward: bool,
    dry_run: bool,
    architecture: str,
    file: bytes,
    progress: Callable[[str], object],
    /,
) -> list[dict[str, Any]]: ...
def configure_cache(
    directory: bytes,
    read_only: list[bytes] | None,
    max_bytes: int | None,
    compile: bool | None,
    record: bytes,
    /,
) -> None: ...
def warm(
    manifest: bytes,
    architectures: list[str],
    directory: bytes,
    backward: bool,
    jvp: bool,
    double_backward: bool,
    dry_run: bool,
    jobs: int,
    progress: Callable[[str], object],
    /,
) -> dict[str, Any]: ...
def list_cache(directory: bytes, /) -> list[dict[str, Any]]: ...
def prune_cache(
    directory: bytes, max_bytes: int | None, max_seconds: int | None, damaged: bool, /
) -> dict[str, int]: ...
def clear_cache(directory: bytes, /) -> dict[str, int]: ...
