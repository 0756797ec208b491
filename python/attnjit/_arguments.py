"""From a call's options to its arguments: the flat dict of tensors and values that C++ reads."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from attnjit import _core
from attnjit._custom import flatten_custom
from attnjit._eight_bit import switch
from attnjit._options import Options
from attnjit._tensors import autocast, capsules, stream_of, uploaded

_NAMES = Options.__optional_keys__
_OFFSETS = frozenset(("q_starts", "kv_starts", "kv_lengths", "page_table", "key_indices"))
_CAST = ("q", "k", "v", "bias")
_CUSTOM = frozenset(("block_mask", "mask_mod", "score_mod", "tensors", "scalars"))


def as_tensor(name: str, numbers: Any, dtype: torch.dtype | None = None) -> Tensor:
    try:
        return torch.tensor(numbers, dtype=dtype, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name}: expected a tensor or a list of integers") from error


def _flatten_out_dtype(arguments: dict[str, Any]) -> None:
    """An operator's arguments cannot hold a dtype."""
    dtype, own = arguments.pop("out_dtype"), arguments["q"].dtype
    out = arguments.get("out")
    if dtype is not None and isinstance(out, Tensor) and out.dtype != dtype:
        raise ValueError(f"out: expected the out_dtype, {dtype}, found {out.dtype}")
    is_e4m3 = own == torch.float8_e4m3fn
    if dtype is None or dtype == (torch.bfloat16 if is_e4m3 else own):
        return
    if dtype != torch.float32 and not (is_e4m3 and dtype == torch.float16):
        expected = "torch.bfloat16, torch.float16" if is_e4m3 else f"q's type, {own},"
        raise ValueError(f"out_dtype: expected {expected} or torch.float32, found {dtype!r}")
    arguments["f32_out" if dtype == torch.float32 else "f16_out"] = True


def flatten_arguments(
    q: Tensor, k: Tensor, v: Tensor, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The step that PyTorch's compiler can trace: it reads no tensor, and calls no C++."""
    if not (isinstance(q, Tensor) and isinstance(k, Tensor) and isinstance(v, Tensor)):
        found = ", ".join(type(x).__name__ for x in (q, k, v))
        raise TypeError(f"expected q, k and v to be PyTorch tensors, found {found}")
    if not 3 <= q.dim() == v.dim() <= 5:
        shapes = f"{list(q.shape)} and {list(v.shape)}"
        raise ValueError(f"expected q and v to have the same 3, 4 or 5 axes, found {shapes}")
    arguments = {"q": q, "k": k, "v": v, **options}
    if torch._C._is_any_autocast_enabled():
        arguments.update({name: autocast(arguments[name]) for name in _CAST if name in arguments})
    is_custom = False  # Before 2.9, PyTorch's compiler cannot trace isdisjoint.
    for name, value in options.items():
        if name in _CUSTOM:
            is_custom = True
        elif name not in _NAMES:
            raise TypeError(f"unknown option {name!r}; the options are {', '.join(sorted(_NAMES))}")
        elif name in _OFFSETS and not (value is None or isinstance(value, Tensor)):
            arguments[name] = as_tensor(name, value)
    if switch.is_on and arguments.get("eight_bit") is None:
        arguments["eight_bit"] = True
    if "out_dtype" in arguments:
        _flatten_out_dtype(arguments)
    if is_custom:
        flatten_custom(arguments, q.device)
    return arguments


def _narrowed(name: str, offsets: Tensor) -> Tensor:
    if offsets.dtype == torch.int32 or not offsets.is_cpu:
        return offsets
    if not torch.equal(offsets.int(), offsets):
        raise ValueError(f"{name}: expected integers that fit 32 bits")
    return offsets.int()


def _place_offsets(arguments: dict[str, Any]) -> None:
    """Checks those that are on the host, and moves them to q's device."""
    q = arguments["q"]
    offsets = {
        name: _narrowed(name, arguments[name])
        for name in _OFFSETS
        if arguments.get(name) is not None
    }
    arguments.update(offsets)
    if arguments.get("check") or any(x.is_cpu for x in offsets.values()):
        _core.check_sequences(capsules(arguments), stream_of(q))
    arguments.update({name: uploaded(x, q.device) for name, x in offsets.items() if x.is_cpu})


def place_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """The step that needs real tensors. It changes the arguments, and returns them."""
    if not _OFFSETS.isdisjoint(arguments):
        _place_offsets(arguments)
    if arguments.get("check"):
        _core.check_blocks(capsules(arguments), stream_of(arguments["q"]))
    return arguments


def arguments_of(q: Tensor, k: Tensor, v: Tensor, options: Mapping[str, Any]) -> dict[str, Any]:
    return place_arguments(flatten_arguments(q, k, v, options))
