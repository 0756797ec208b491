"""Block lists and functions, and their way into the dict that C++ reads."""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from attnjit._replay import compute_stand_ins
from attnjit._tensors import key_count, uncompiled
from attnjit._tracing import Captures, trace_function

Function = str | Callable[..., Any]

LIST_NAMES = ("mask_block_cnt", "mask_block_idx", "full_block_cnt", "full_block_idx")
_SHOWS_ALL = "return true;"  # what FlexAttention's default mask traces to


@dataclass(frozen=True, eq=False)
class BlockLists:
    """For each block of queries, the blocks of keys that it sees, in FlashAttention-4's form.

    Attributes:
        mask_block_cnt: [batch, heads, query blocks] in int32. Axes of size one broadcast.
        mask_block_idx: [batch, heads, query blocks, key blocks or fewer]: the blocks on which the
            mask function has the last word.
        full_block_cnt: Optional, and likewise.
        full_block_idx: The blocks that it is not asked about.
        block_size: Of queries and of keys; multiples of 16.
        mask_mod: The mask function, unless the call gives it.
        tensors: What that reads by name, if it is text.
        scalars: Likewise.
        lengths: The most queries and keys that the lists are right for.
        batch: The only batch size that they are right for, if the mask function reads b.
        heads: Likewise, for h.
    """

    mask_block_cnt: Tensor
    mask_block_idx: Tensor
    full_block_cnt: Tensor | None = None
    full_block_idx: Tensor | None = None
    block_size: int | tuple[int, int] = 128
    mask_mod: Function | None = None
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    scalars: Mapping[str, float] = field(default_factory=dict)
    lengths: tuple[int, int] | None = None
    batch: int | None = None
    heads: int | None = None


def pair_of(size: int | tuple[int, int]) -> tuple[int, int]:
    return size if isinstance(size, (tuple, list)) else (size, size)


def lists_of(given: Any) -> BlockLists:
    if isinstance(given, BlockLists):
        return given
    if not hasattr(given, "kv_num_blocks"):
        found = type(given).__name__
        raise TypeError(f"block_mask: expected attnjit.BlockLists or a BlockMask, found {found}")
    return BlockLists(
        given.kv_num_blocks,
        given.kv_indices,
        given.full_kv_num_blocks,
        given.full_kv_indices,
        given.BLOCK_SIZE,
        given.mask_mod,
        lengths=given.seq_lengths,
    )


def _text_of(role: str, function: Function | None, captures: Captures) -> str | None:
    if callable(function):
        return trace_function(role, function, captures)
    if function is not None and not (isinstance(function, str) and function):
        raise TypeError(f"{role}: expected a callable or CUDA C++, found {function!r:.80}")
    return function


def _named(kind: str, values: Any) -> dict[str, Any]:
    if values is not None and not isinstance(values, Mapping):
        raise TypeError(f"{kind}: expected a dict by name, found {type(values).__name__}")
    return {f"{kind}.{name}": value for name, value in (values or {}).items()}


def _check_sizes(lists: BlockLists, arguments: dict[str, Any]) -> None:
    q = arguments["q"]
    found = q.shape[1], key_count(arguments["v"], arguments.get("page_table"))
    if lists.lengths and (found[0] > lists.lengths[0] or found[1] > lists.lengths[1]):
        raise ValueError(
            f"block_mask: expected lengths up to its own, {lists.lengths}, found {found}"
        )
    counts = {"batch": (lists.batch, q.shape[0]), "heads": (lists.heads, math.prod(q.shape[2:-1]))}
    for name, (own, count) in counts.items():
        if own not in (None, count):
            raise ValueError(f"block_mask: it was built for {name}={own}, and q has {count}")


def _add_lists(arguments: dict[str, Any], lists: BlockLists, captures: Captures) -> None:
    if "q" in arguments:
        _check_sizes(lists, arguments)
    own = _text_of("mask_mod", lists.mask_mod, captures)
    if own not in (None, _SHOWS_ALL):
        if arguments["mask_mod"] not in (None, own):
            raise ValueError("mask_mod: expected none, since block_mask has another of its own")
        arguments["mask_mod"] = own
    arguments.update({name: getattr(lists, name) for name in LIST_NAMES})
    arguments["block_size"] = pair_of(lists.block_size)
    named = {**_named("tensors", lists.tensors), **_named("scalars", lists.scalars)}
    for name, value in named.items():
        given = arguments.setdefault(name, value)
        if given is not value and (isinstance(value, Tensor) or given != value):
            raise ValueError(f"{name}: expected the one that block_mask was built with")


def trace_and_flatten(arguments: dict[str, Any], device: torch.device, copies: bool = True) -> None:
    given = arguments.pop("block_mask", None)
    lists = None if given is None else lists_of(given)
    scalars = _named("scalars", arguments.pop("scalars", None))
    arguments.update({**_named("tensors", arguments.pop("tensors", None)), **scalars})
    if lists is not None:
        scalars.update(_named("scalars", lists.scalars))
    captures = Captures(device, copies, len(scalars))
    for role in ("mask_mod", "score_mod"):
        arguments[role] = _text_of(role, arguments.get(role), captures)
    if lists is not None:
        _add_lists(arguments, lists, captures)
    for name, value in captures.arguments.items():
        if name in arguments:
            raise ValueError(f"{name}: expected another name, since tracing gives that one")
        arguments[name] = value
    compute_stand_ins(arguments)
    if arguments["mask_mod"] is None and arguments["score_mod"] is None:
        for name in captures.arguments:
            del arguments[name]


_flatten_uncompiled = uncompiled(trace_and_flatten)


def flatten_custom(arguments: dict[str, Any], device: torch.device) -> None:
    """Leaves only text, numbers and tensors. Each call traces a callable, which may change."""
    own = getattr(arguments.get("block_mask"), "mask_mod", None)
    functions = own, arguments.get("mask_mod"), arguments.get("score_mod")
    if "torch._dynamo" not in sys.modules or not any(callable(x) for x in functions):
        trace_and_flatten(arguments, device)
        return
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.graph_break("give attnjit's callables to attnjit.trace, outside the graph")
    _flatten_uncompiled(arguments, device)
