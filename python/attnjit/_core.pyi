# Tensors are DLPack capsules.

from typing import Any

version: str

def forward(
    q: object,
    k: object,
    v: object,
    out: object,
    lse: object | None,
    causal: str | None,
    scale: float | None,
    schedule: str | None,
    stream: int,
) -> None: ...
def prepare(
    q: object,
    k: object,
    v: object,
    causal: str | None,
    schedule: str | None,
    max_queries: int | None,
    max_keys: int | None,
    stream: int,
) -> None: ...
def explain(
    q: object, k: object, v: object, causal: str | None, schedule: str | None, stream: int
) -> dict[str, Any]: ...
