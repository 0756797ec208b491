"""xFormers' mask classes. Each names a band over a layout of sequences; docs/masks.md lists them.

The fields are those of xFormers' own objects, so that one reader serves both.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

import torch
from torch import Tensor

from attnjit._stand_in import InputError, number_of
from attnjit.xformers._sequences import Device, Packed, Spaced, moved

if TYPE_CHECKING:
    from typing_extensions import Self

Corner = Literal["top-left", "bottom-right"] | None
_Paged = TypeVar("_Paged", bound="_PagedMask")


def window_of(mask: Any) -> tuple[int, int] | None:
    """In attnjit's terms."""
    if hasattr(mask, "_window_size"):
        return number_of("window_size", mask._window_size) - 1, 0
    if hasattr(mask, "window_left"):
        left = number_of("window_left", mask.window_left)
        return left, number_of("window_right", mask.window_right)
    return None


@dataclass(eq=False)
class AttentionBias:
    """A mask that kernels apply without reading it from memory."""

    CAUSAL: ClassVar[Corner] = None

    to = moved

    def __post_init__(self) -> None:
        if min(window_of(self) or (0,)) < 0:
            raise ValueError(f"expected a window that holds the query's own key, found {self}")

    def materialize(
        self, shape: Sequence[int], dtype: torch.dtype = torch.float32, device: Device = "cpu"
    ) -> Tensor:
        """The bias of this shape that has the same effect: 0 where a key is seen, else -inf."""
        if type(self) is AttentionBias:
            raise NotImplementedError("AttentionBias is only the masks' base class")
        return self._band(shape[-2], shape[-1], dtype, device).expand(*shape).contiguous()

    def _band(self, queries: int, keys: int, dtype: torch.dtype, device: Device) -> Tensor:
        own_key = 0 if self.CAUSAL == "top-left" else keys - queries
        left, right = window_of(self) or (queries + keys, 0 if self.CAUSAL else queries + keys)
        seen = torch.ones(queries, keys, dtype=torch.bool, device=device)
        seen = seen.triu(own_key - left).tril(own_key + right)
        return torch.zeros_like(seen, dtype=dtype).masked_fill(~seen, -torch.inf)


# Bands over a batch.


@dataclass(eq=False, init=False)
class LowerTriangularMask(AttentionBias):
    CAUSAL = "top-left"

    def __init__(self, device: Device = None) -> None:
        """It holds no tensor, so it serves every device."""

    def add_bias(self, bias: Tensor) -> LowerTriangularMaskWithTensorBias:
        return LowerTriangularMaskWithTensorBias(bias)


class LowerTriangularMaskWithTensorBias(LowerTriangularMask):
    def __init__(self, bias: Tensor) -> None:
        self._bias = bias

    def to(self, device: Device) -> Self:
        return type(self)(self._bias.to(device))

    def materialize(
        self, shape: Sequence[int], dtype: torch.dtype = torch.float32, device: Device = "cpu"
    ) -> Tensor:
        return super().materialize(shape, dtype, device) + self._bias


class LowerTriangularFromBottomRightMask(AttentionBias):
    CAUSAL = "bottom-right"

    def make_local_attention(
        self, window_size: int
    ) -> LowerTriangularFromBottomRightLocalAttentionMask:
        return LowerTriangularFromBottomRightLocalAttentionMask(window_size)


@dataclass(eq=False)
class LowerTriangularFromBottomRightLocalAttentionMask(LowerTriangularFromBottomRightMask):
    _window_size: int


@dataclass(eq=False)
class LocalAttentionFromBottomRightMask(AttentionBias):
    window_left: int
    window_right: int


# Sequences in a batch of one.


@dataclass(eq=False)
class _SequenceMask(AttentionBias):
    q_seqinfo: Packed
    k_seqinfo: Packed

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = [len(info.intervals()) for info in (self.q_seqinfo, self.k_seqinfo)]
        if counts[0] != counts[1]:
            raise InputError(f"expected as many sequences of queries as of keys, found {counts}")

    def _lengths(self) -> list[tuple[int, int]]:
        pairs = zip(self.q_seqinfo.intervals(), self.k_seqinfo.intervals(), strict=True)
        return [(queries[1] - queries[0], keys[1] - keys[0]) for queries, keys in pairs]

    def _key_rows(self, keys: int) -> tuple[int, list[Tensor]]:
        """How many rows k has, and those of each sequence."""
        if keys != self.k_seqinfo.seqstart_py[-1]:
            raise InputError(f"shape: expected {self.k_seqinfo.seqstart_py[-1]} keys, found {keys}")
        return keys, [torch.arange(*interval) for interval in self.k_seqinfo.intervals()]

    def materialize(
        self, shape: Sequence[int], dtype: torch.dtype = torch.float32, device: Device = "cpu"
    ) -> Tensor:
        queries = self.q_seqinfo.seqstart_py[-1]
        if shape[-2] != queries:
            raise InputError(f"shape: expected {queries} queries, found {shape[-2]}")
        keys, key_rows = self._key_rows(shape[-1])
        bias = torch.full((queries, keys), -torch.inf, dtype=dtype, device=device)
        for (start, end), rows in zip(self.q_seqinfo.intervals(), key_rows, strict=True):
            bias[start:end, rows.to(device)] = self._band(end - start, len(rows), dtype, device)
        return bias.expand(*shape[:-1], keys)


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([x.flatten(0, 1) for x in tensors])[None]


def _lengths_in(tensors: Sequence[Tensor]) -> list[int]:
    return [x.shape[1] for x in tensors for _ in range(x.shape[0])]


@dataclass(eq=False)
class BlockDiagonalMask(_SequenceMask):
    _batch_sizes: Sequence[int] | None = None

    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Sequence[int],
        kv_seqlen: Sequence[int] | None = None,
        *,
        device: Device = None,
    ) -> Self:
        queries = Packed.from_seqlens(q_seqlen, device=device)
        # Equal lengths share their tensor, so that a change in place reaches both sides.
        if kv_seqlen is None or list(kv_seqlen) == list(q_seqlen):
            return cls(queries, queries)
        return cls(queries, Packed.from_seqlens(kv_seqlen, device=device))

    @classmethod
    def from_tensor_list(cls, tensors: Sequence[Tensor]) -> tuple[Self, Tensor]:
        """Packs tensors of [batch, length, ...] into one of batch size one. `split` undoes it."""
        mask = cls.from_seqlens(_lengths_in(tensors), device=tensors[0].device)
        mask._batch_sizes = [x.shape[0] for x in tensors]
        return mask, _joined(tensors)

    @classmethod
    def from_tensor_lists_qkv(
        cls,
        tensors_q: Sequence[Tensor],
        tensors_k: Sequence[Tensor],
        tensors_v: Sequence[Tensor] | None = None,
    ) -> tuple[Self, Tensor, Tensor, Tensor | None]:
        batch_sizes = [x.shape[0] for x in tensors_q]
        if batch_sizes != [x.shape[0] for x in tensors_k]:
            raise InputError("expected tensors_q and tensors_k to have the same batch sizes")
        if tensors_v and [x.shape[:2] for x in tensors_v] != [x.shape[:2] for x in tensors_k]:
            raise InputError("expected tensors_v to have the batch sizes and lengths of tensors_k")
        lengths = _lengths_in(tensors_q), _lengths_in(tensors_k)
        mask = cls.from_seqlens(*lengths, device=tensors_q[0].device)
        mask._batch_sizes = batch_sizes
        values = None if tensors_v is None else _joined(tensors_v)
        return mask, _joined(tensors_q), _joined(tensors_k), values

    def split_queries(self, tensor: Tensor) -> list[Tensor]:
        return self.q_seqinfo.split(tensor, self._batch_sizes)

    def split_kv(self, tensor: Tensor) -> list[Tensor]:
        return self.k_seqinfo.split(tensor, self._batch_sizes)

    def split(self, tensor: Tensor) -> list[Tensor]:
        if self.q_seqinfo.seqstart_py != self.k_seqinfo.seqstart_py:
            raise InputError("queries and keys differ in length: use split_queries or split_kv")
        return self.split_queries(tensor)

    def _fields(self) -> tuple[Packed, Packed, Sequence[int] | None]:
        return self.q_seqinfo, self.k_seqinfo, self._batch_sizes

    def make_causal(self) -> BlockDiagonalCausalMask:
        return BlockDiagonalCausalMask(*self._fields())

    def make_causal_from_bottomright(self) -> BlockDiagonalCausalFromBottomRightMask:
        return BlockDiagonalCausalFromBottomRightMask(*self._fields())

    def make_local_attention(self, window_size: int) -> BlockDiagonalCausalLocalAttentionMask:
        return BlockDiagonalCausalLocalAttentionMask(*self._fields(), window_size)

    def make_local_attention_from_bottomright(
        self, window_size: int
    ) -> BlockDiagonalCausalLocalAttentionFromBottomRightMask:
        return BlockDiagonalCausalLocalAttentionFromBottomRightMask(*self._fields(), window_size)


class BlockDiagonalCausalMask(BlockDiagonalMask):
    CAUSAL = "top-left"


class BlockDiagonalCausalFromBottomRightMask(BlockDiagonalMask):
    CAUSAL = "bottom-right"

    def __post_init__(self) -> None:
        super().__post_init__()
        for queries, keys in self._lengths():
            if keys < queries:
                raise ValueError(f"expected no fewer keys than queries, found {keys} and {queries}")


@dataclass(eq=False)
class BlockDiagonalCausalLocalAttentionMask(BlockDiagonalCausalMask):
    _window_size: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        for queries, keys in self._lengths():
            if queries - self._window_size >= keys:
                raise InputError(
                    f"the last of {queries} queries sees none of {keys} keys through a window of "
                    f"{self._window_size}"
                )


@dataclass(eq=False)
class BlockDiagonalCausalLocalAttentionFromBottomRightMask(BlockDiagonalCausalFromBottomRightMask):
    _window_size: int = 0


# Keys with room between their sequences.


def _padded(
    q_seqlen: Sequence[int], kv_padding: int, kv_seqlen: Sequence[int], device: Device
) -> tuple[Packed, Spaced]:
    queries = Packed.from_seqlens(q_seqlen, device=device)
    return queries, Spaced.padded(kv_seqlen, kv_padding, device)


@dataclass(eq=False)
class BlockDiagonalPaddedKeysMask(_SequenceMask):
    k_seqinfo: Spaced

    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Sequence[int],
        kv_padding: int,
        kv_seqlen: Sequence[int],
        causal_diagonal: Any = None,
        *,
        device: Device = None,
    ) -> Self:
        if causal_diagonal is not None:
            raise NotImplementedError("causal_diagonal is not supported: the lengths decide it")
        return cls(*_padded(q_seqlen, kv_padding, kv_seqlen, device))

    def make_paged(self, block_tables: Tensor, page_size: int, paged_type: type[_Paged]) -> _Paged:
        keys = replace(self.k_seqinfo, padding=block_tables.shape[1] * page_size)
        return paged_type(self.q_seqinfo, keys, block_tables, page_size)

    def make_local_attention(
        self, window_left: int, window_right: int
    ) -> BlockDiagonalLocalAttentionPaddedKeysMask:
        return BlockDiagonalLocalAttentionPaddedKeysMask(
            self.q_seqinfo, self.k_seqinfo, window_left, window_right
        )


class BlockDiagonalCausalWithOffsetPaddedKeysMask(BlockDiagonalPaddedKeysMask):
    CAUSAL = "bottom-right"


@dataclass(eq=False)
class BlockDiagonalLocalAttentionPaddedKeysMask(BlockDiagonalPaddedKeysMask):
    window_left: int
    window_right: int

    @classmethod
    def from_seqlens_local(
        cls,
        q_seqlen: Sequence[int],
        kv_padding: int,
        kv_seqlen: Sequence[int],
        window_left: int,
        window_right: int,
    ) -> Self:
        return cls(*_padded(q_seqlen, kv_padding, kv_seqlen, None), window_left, window_right)


@dataclass(eq=False)
class BlockDiagonalCausalLocalAttentionPaddedKeysMask(BlockDiagonalPaddedKeysMask):
    CAUSAL = "bottom-right"

    _window_size: int

    @classmethod
    def from_seqlens_local(
        cls, q_seqlen: Sequence[int], kv_padding: int, kv_seqlen: Sequence[int], window_size: int
    ) -> Self:
        return cls(*_padded(q_seqlen, kv_padding, kv_seqlen, None), window_size)

    def make_paged(self, block_tables: Tensor, page_size: int, paged_type: type[_Paged]) -> _Paged:
        """The window carries over."""
        if not issubclass(paged_type, PagedBlockDiagonalCausalLocalPaddedKeysMask):
            raise TypeError(f"paged_type: expected one with a window, found {paged_type.__name__}")
        plain = super().make_paged(block_tables, page_size, PagedBlockDiagonalPaddedKeysMask)
        sequences = plain.q_seqinfo, plain.k_seqinfo
        return paged_type(*sequences, block_tables, page_size, self._window_size)


def _gappy(
    q_seqlen: Sequence[int], kv_seqstarts: Sequence[int], kv_seqlen: Sequence[int], device: Device
) -> tuple[Packed, Spaced]:
    if len(kv_seqstarts) != len(kv_seqlen) + 1:
        raise ValueError(
            f"kv_seqstarts: expected {len(kv_seqlen) + 1} of them, found {len(kv_seqstarts)}"
        )
    queries = Packed.from_seqlens(q_seqlen, device=device)
    return queries, Spaced.gappy(kv_seqstarts, kv_seqlen, device)


@dataclass(eq=False)
class BlockDiagonalGappyKeysMask(_SequenceMask):
    k_seqinfo: Spaced

    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Sequence[int],
        kv_seqstarts: Sequence[int],
        kv_seqlen: Sequence[int],
        *,
        device: Device = None,
    ) -> Self:
        """The starts end with the number of all keys. Sequences may overlap."""
        return cls(*_gappy(q_seqlen, kv_seqstarts, kv_seqlen, device))

    def make_paged(
        self, block_tables: Tensor, page_size: int, notional_padding: int, paged_type: type[_Paged]
    ) -> _Paged:
        """Sequence s's pages stand for the keys from s * notional_padding on."""
        if notional_padding % page_size:
            raise ValueError(
                f"notional_padding: expected a multiple of {page_size}, found {notional_padding}"
            )
        own = self.k_seqinfo
        starts = [start - s * notional_padding for s, start in enumerate(own.seqstart_py[:-1])]
        if min(starts, default=0) < 0:
            raise InputError(f"expected each sequence to start in its own padding, found {starts}")
        # From the device's copies, which a CUDA graph follows.
        firsts = torch.arange(len(starts), dtype=torch.int32, device=own.seqstart.device)
        seqstart = own.seqstart[:-1] - firsts * notional_padding
        keys = replace(own, seqstart=seqstart, seqstart_py=starts)
        return paged_type(self.q_seqinfo, keys, block_tables, page_size)


class BlockDiagonalCausalWithOffsetGappyKeysMask(BlockDiagonalGappyKeysMask):
    CAUSAL = "bottom-right"


@dataclass(eq=False)
class BlockDiagonalLocalAttentionFromBottomRightGappyKeysMask(BlockDiagonalGappyKeysMask):
    window_left: int
    window_right: int

    @classmethod
    def from_seqlens_local_gappy(
        cls,
        q_seqlen: Sequence[int],
        kv_seqstarts: Sequence[int],
        kv_seqlen: Sequence[int],
        window_left: int,
        window_right: int,
        device: Device = None,
    ) -> Self:
        return cls(*_gappy(q_seqlen, kv_seqstarts, kv_seqlen, device), window_left, window_right)


# Keys in pages.


@dataclass(eq=False)
class _PagedMask(_SequenceMask):
    k_seqinfo: Spaced
    block_tables: Tensor
    page_size: int

    def _places(self) -> list[tuple[int, int]]:
        """Where each sequence starts and ends in its own pages."""
        return self.k_seqinfo.intervals()

    def __post_init__(self) -> None:
        super().__post_init__()
        room = self.block_tables.shape[1] * self.page_size
        for _, end in self._places():
            if end > room:
                raise InputError(f"expected at most the {room} keys of its pages, found {end}")

    def _key_rows(self, keys: int) -> tuple[int, list[Tensor]]:
        tables, size = self.block_tables.cpu().long(), self.page_size
        if keys != tables.numel() * size:
            raise InputError(f"shape: expected {tables.numel() * size} keys, found {keys}")
        places = (torch.arange(*interval) for interval in self._places())
        rows = [pages[x // size] * size + x % size for pages, x in zip(tables, places, strict=True)]
        return (int(tables.max()) + 1) * size, rows


def _paged(
    q_seqlen: Sequence[int],
    kv_seqlen: Sequence[int],
    block_tables: Tensor,
    page_size: int,
    device: Device,
) -> tuple[Packed, Spaced, Tensor, int]:
    room = block_tables.shape[1] * page_size
    sequences = _padded(q_seqlen, room, kv_seqlen, device or block_tables.device)
    return *sequences, block_tables, page_size


class PagedBlockDiagonalPaddedKeysMask(_PagedMask):
    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Sequence[int],
        kv_seqlen: Sequence[int],
        block_tables: Tensor,
        page_size: int,
        *,
        device: Device = None,
    ) -> Self:
        return cls(*_paged(q_seqlen, kv_seqlen, block_tables, page_size, device))

    def _places(self) -> list[tuple[int, int]]:
        return [(0, length) for length in self.k_seqinfo.seqlen_py]


class PagedBlockDiagonalCausalWithOffsetPaddedKeysMask(PagedBlockDiagonalPaddedKeysMask):
    CAUSAL = "bottom-right"


@dataclass(eq=False)
class PagedBlockDiagonalCausalLocalPaddedKeysMask(PagedBlockDiagonalPaddedKeysMask):
    CAUSAL = "bottom-right"

    _window_size: int

    @classmethod
    def from_seqlens_local(
        cls,
        q_seqlen: Sequence[int],
        kv_seqlen: Sequence[int],
        block_tables: Tensor,
        page_size: int,
        window_size: int,
        *,
        device: Device = None,
    ) -> Self:
        return cls(*_paged(q_seqlen, kv_seqlen, block_tables, page_size, device), window_size)


class PagedBlockDiagonalGappyKeysMask(_PagedMask):
    @classmethod
    def from_seqlens(
        cls,
        q_seqlen: Sequence[int],
        kv_seqstarts: Sequence[int],
        kv_seqlen: Sequence[int],
        block_tables: Tensor,
        page_size: int,
        *,
        device: Device = None,
    ) -> Self:
        """There is one start for each sequence, which counts from the start of its pages."""
        if len(kv_seqstarts) != len(kv_seqlen):
            raise InputError(
                f"kv_seqstarts: expected {len(kv_seqlen)} of them, found {len(kv_seqstarts)}"
            )
        device = device or block_tables.device
        queries = Packed.from_seqlens(q_seqlen, device=device)
        return cls(queries, Spaced.gappy(kv_seqstarts, kv_seqlen, device), block_tables, page_size)


class PagedBlockDiagonalCausalWithOffsetGappyKeysMask(PagedBlockDiagonalGappyKeysMask):
    CAUSAL = "bottom-right"


VARLEN_BIASES = (
    BlockDiagonalMask,
    BlockDiagonalPaddedKeysMask,
    BlockDiagonalGappyKeysMask,
    PagedBlockDiagonalPaddedKeysMask,
    PagedBlockDiagonalGappyKeysMask,
)
