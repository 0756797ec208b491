"""The options that describe a call, and their way into the dict that C++ reads."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import torch
from torch import Tensor

from attnjit import _core
from attnjit._custom import BlockLists, Function, flatten_custom
from attnjit._tensors import autocast, capsules, stream_of

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask


class Options(TypedDict, total=False):
    """`attnjit.attention` describes each."""

    causal: Literal["top-left", "bottom-right"] | None
    window: tuple[int, int] | None
    diagonal: int | None
    scale: float | None
    bias: Tensor | None
    mask: Tensor | None
    key_mask: Tensor | None
    masked_score: float | None
    softcap: float | None
    alibi_slopes: Tensor | None
    sinks: Tensor | None
    q_starts: Tensor | Sequence[int] | None
    kv_starts: Tensor | Sequence[int] | None
    kv_lengths: Tensor | Sequence[int] | None
    page_table: Tensor | Sequence[Sequence[int]] | None
    k_scale: Tensor | None
    v_scale: Tensor | None
    splits: int | None
    batch_invariant: bool | None
    block_mask: "BlockLists | BlockMask | None"
    mask_mod: Function | None
    score_mod: Function | None
    tensors: Mapping[str, Tensor] | None
    scalars: Mapping[str, float] | None
    check: bool
    dropout: float | None
    dropout_state: Tensor | tuple[int, int] | None
    out_dtype: torch.dtype | None
    tf32: bool | None
    family: str | None
    schedule: str | None


_NAMES = Options.__optional_keys__
_OFFSETS = frozenset(("q_starts", "kv_starts", "kv_lengths", "page_table"))
_CAST = ("q", "k", "v", "bias")
_CUSTOM = frozenset(("block_mask", "mask_mod", "score_mod", "tensors", "scalars"))


def _as_tensor(name: str, numbers: Any) -> Tensor:
    try:
        return torch.tensor(numbers, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name}: expected a tensor or a list of integers") from error


def _flatten_out_dtype(entries: dict[str, Any]) -> None:
    """An operator's arguments cannot hold a dtype."""
    dtype, own = entries.pop("out_dtype"), entries["q"].dtype
    if dtype is None or dtype == own:
        return
    if dtype != torch.float32:
        raise ValueError(f"out_dtype: expected q's type, {own}, or torch.float32, found {dtype!r}")
    entries["f32_out"] = True


def flatten_entries(q: Tensor, k: Tensor, v: Tensor, options: Mapping[str, Any]) -> dict[str, Any]:
    """The step that PyTorch's compiler can trace: it reads no tensor, and calls no C++."""
    if not (isinstance(q, Tensor) and isinstance(k, Tensor) and isinstance(v, Tensor)):
        found = ", ".join(type(x).__name__ for x in (q, k, v))
        raise TypeError(f"expected q, k and v to be PyTorch tensors, found {found}")
    if not 3 <= q.dim() == v.dim() <= 5:
        shapes = f"{list(q.shape)} and {list(v.shape)}"
        raise ValueError(f"expected q and v to have the same 3, 4 or 5 axes, found {shapes}")
    entries = {"q": q, "k": k, "v": v, **options}
    if torch._C._is_any_autocast_enabled():
        entries.update({name: autocast(entries[name]) for name in _CAST if name in entries})
    is_custom = False  # Before 2.9, PyTorch's compiler cannot trace isdisjoint.
    for name, value in options.items():
        if name in _CUSTOM:
            is_custom = True
        elif name not in _NAMES:
            raise TypeError(f"unknown option {name!r}; the options are {', '.join(sorted(_NAMES))}")
        elif name in _OFFSETS and not (value is None or isinstance(value, Tensor)):
            entries[name] = _as_tensor(name, value)
    if "out_dtype" in entries:
        _flatten_out_dtype(entries)
    if is_custom:
        flatten_custom(entries, q.device)
    return entries


def _narrowed(name: str, offsets: Tensor) -> Tensor:
    if offsets.dtype == torch.int32 or not offsets.is_cpu:
        return offsets
    if not torch.equal(offsets.int(), offsets):
        raise ValueError(f"{name}: expected integers that fit 32 bits")
    return offsets.int()


def _place_offsets(entries: dict[str, Any]) -> None:
    """Checks those that are on the host, and moves them to q's device."""
    q = entries["q"]
    offsets = {
        name: _narrowed(name, entries[name]) for name in _OFFSETS if entries.get(name) is not None
    }
    entries.update(offsets)
    if entries.get("check") or any(x.is_cpu for x in offsets.values()):
        _core.check_sequences(capsules(entries), stream_of(q))
    entries.update({name: x.to(q.device) for name, x in offsets.items() if x.is_cpu})


def place_entries(entries: dict[str, Any]) -> dict[str, Any]:
    """The step that needs real tensors. It changes the entries, and returns them."""
    if not _OFFSETS.isdisjoint(entries):
        _place_offsets(entries)
    if entries.get("check"):
        _core.check_blocks(capsules(entries), stream_of(entries["q"]))
    return entries


def entries_of(q: Tensor, k: Tensor, v: Tensor, options: Mapping[str, Any]) -> dict[str, Any]:
    return place_entries(flatten_entries(q, k, v, options))
