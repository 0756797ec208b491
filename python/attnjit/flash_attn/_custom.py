"""FlashAttention-4's block lists, and its form of mask and score functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from attnjit._building import build_blocks
from attnjit._custom import BlockLists

Function = Callable[..., Any]
_Function = TypeVar("_Function", bound=Function)

_BLOCK = 128


class BlockSparseTensorsTorch(NamedTuple):
    """`attnjit.BlockLists` describes each. Blocks are 128 x 128 by default."""

    mask_block_cnt: Tensor
    mask_block_idx: Tensor
    full_block_cnt: Tensor | None = None
    full_block_idx: Tensor | None = None
    cu_total_m_blocks: None = None  # Packed sequences take no lists.
    cu_block_idx_offsets: None = None
    block_size: tuple[int, int] | None = None
    dq_write_order: Tensor | None = None  # These order atomic sums, of which there are none.
    dq_write_order_full: Tensor | None = None
    spt: bool | None = None


def lists_of(given: Any, queries: int) -> BlockLists:
    """It also takes FlashAttention's own class."""
    if not hasattr(given, "mask_block_cnt"):
        found = type(given).__name__
        raise TypeError(f"block_sparse_tensors: expected BlockSparseTensorsTorch, found {found}")
    if given.mask_block_cnt is None or given.mask_block_idx is None:
        raise ValueError("block_sparse_tensors: expected mask_block_cnt and mask_block_idx")
    if any(
        getattr(given, x, None) is not None for x in ("cu_total_m_blocks", "cu_block_idx_offsets")
    ):
        raise NotImplementedError(
            "block_sparse_tensors: lists for packed sequences are not supported"
        )
    size = getattr(given, "block_size", None)
    if size is None:
        # On Blackwell, FlashAttention's blocks are two tiles high.
        rows = given.mask_block_cnt.shape[-1]
        is_high = rows == -(-queries // (2 * _BLOCK)) and rows != 1
        size = (2 * _BLOCK if is_high else _BLOCK), _BLOCK
    return BlockLists(
        given.mask_block_cnt, given.mask_block_idx, given.full_block_cnt, given.full_block_idx, size
    )


def _as_tensor(number: Any) -> Tensor:
    """Tracing would make a number's first values part of the text, and compile for each."""
    return torch.as_tensor(number, device="cpu") if not isinstance(number, Tensor) else number


@dataclass
class Side:
    """Where the queries or the keys of each sequence lie."""

    length: int
    starts: Tensor | None = None
    lengths: Tensor | None = None

    def start_of(self, b: Any) -> Any:
        return 0 if self.starts is None else self.starts[b]

    def length_of(self, b: Any) -> Any:
        if self.lengths is not None:
            return self.lengths[b]
        if self.starts is not None:
            return self.starts[b + 1] - self.starts[b]
        return _as_tensor(self.length)


@dataclass
class _SeqlenInfo:
    """Only what a function reads enters its text."""

    _queries: Side
    _keys: Side
    _b: Any

    @property
    def seqlen_q(self) -> Any:
        return self._queries.length_of(self._b)

    @property
    def seqlen_k(self) -> Any:
        return self._keys.length_of(self._b)

    @property
    def offset_q(self) -> Any:
        return self._queries.start_of(self._b)

    @property
    def offset_k(self) -> Any:
        return self._keys.start_of(self._b)


def in_flex_form(
    function: Function | None,
    queries: Side,
    keys: Side,
    aux_tensors: Sequence[Tensor] | None,
    aux_scalars: Sequence[float] | None,
) -> Function | None:
    """Supplies the arguments that follow kv_idx."""
    if function is None:
        return None
    scalars = [tuple(map(_as_tensor, aux_scalars))] if aux_scalars else []
    return lambda *own: function(
        *own, _SeqlenInfo(queries, keys, own[-4]), aux_tensors or (), *scalars
    )


def fast_sampling(mask_mod: _Function) -> _Function:
    """Lets `compute_block_sparsity` judge a block by five points, which is unsound in general."""
    mask_mod.use_fast_sampling = True  # type: ignore[attr-defined]
    return mask_mod


def compute_block_sparsity(
    tile_m: int,
    tile_n: int,
    batch_size: int,
    num_heads: int,
    seqlen_q: int,
    seqlen_k: int,
    mask_mod: Function,
    aux_tensors: Sequence[Tensor] | None,
    device: torch.device | str,
    *,
    aux_scalars: Sequence[float] | None = None,
    compute_full_blocks: bool = True,
    use_fast_sampling: bool = False,
) -> BlockSparseTensorsTorch:
    """Lists the partial and the full blocks of a mask function, in ascending order."""
    if not compute_full_blocks:
        raise NotImplementedError("compute_full_blocks=False is not supported")
    flex_form = in_flex_form(mask_mod, Side(seqlen_q), Side(seqlen_k), aux_tensors, aux_scalars)
    if flex_form is None:
        raise TypeError("mask_mod: expected a callable, found None")
    lists = build_blocks(
        flex_form,
        seqlen_q,
        seqlen_k,
        batch=batch_size,
        heads=num_heads,
        block_size=(tile_m, tile_n),
        device=device,
        five_points=getattr(mask_mod, "use_fast_sampling", use_fast_sampling),
    )
    return BlockSparseTensorsTorch(
        lists.mask_block_cnt,
        lists.mask_block_idx,
        lists.full_block_cnt,
        lists.full_block_idx,
        block_size=(tile_m, tile_n),
    )
