"""A call in xFormers' terms: its checks, and its translation into attnjit's."""

import operator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor

from attnjit._stand_in import number_of, require_tensors
from attnjit._tensors import autocast, needs_gradient
from attnjit.xformers import attn_bias as masks

_MASK_CLASSES = {
    name: own
    for name, own in vars(masks).items()
    if isinstance(own, type) and name.endswith(("Mask", "TensorBias")) and name[0] != "_"
}
_FEW_QUERIES = 16  # for each sequence
_MASK_PACKAGES = ("attnjit.", "xformers.", "mslk.")  # xFormers moved its classes to the last


def _class_of(bias: object) -> Any:
    """Our class for a mask of ours or of xFormers. A subclass may mean anything, and has none."""
    given = type(bias)
    if bias is None or given.__name__ not in _MASK_CLASSES:
        return None
    return _MASK_CLASSES[given.__name__] if given.__module__.startswith(_MASK_PACKAGES) else None


def _tensor_in(bias: Any) -> Any:
    own = _class_of(bias)
    if own is not masks.LowerTriangularMaskWithTensorBias:
        return bias if own is None and isinstance(bias, Tensor) else None
    if not isinstance(bias, Tensor):
        return bias._bias
    # Some releases of xFormers make their masks tensors, which wrap another.
    wrapped = cast("Any", bias)._subtensor
    if needs_gradient(bias) and not needs_gradient(wrapped):
        raise NotImplementedError(
            "attn_bias: its gradient would be lost; slice or convert a bias before add_bias"
        )
    return wrapped


def _are_apart(keys: Any) -> bool:
    pairs = zip(pairwise(keys.seqstart_py), keys.seqlen_py, strict=True)
    return all(start + length <= following for (start, following), length in pairs)


def _sequence_options(mask: Any, own: type, rows: int, shares_keys: bool) -> dict[str, Any]:
    keys = mask.k_seqinfo
    options = {"q_starts": mask.q_seqinfo.seqstart, "kv_starts": keys.seqstart}
    if issubclass(own, masks.BlockDiagonalMask):
        return options
    lengths = options["kv_lengths"] = keys.seqlen
    starts = keys.seqstart[: lengths.shape[0]]
    if issubclass(own, masks.PagedBlockDiagonalPaddedKeysMask):
        options.update({"page_table": mask.block_tables.int(), "kv_starts": None})
    elif issubclass(own, masks.PagedBlockDiagonalGappyKeysMask):
        options.update({"page_table": mask.block_tables.int(), "kv_starts": starts})
        if keys.seqstart.shape[0] > lengths.shape[0]:  # xFormers 0.0.33 and later keep ends there
            options["kv_lengths"] = lengths - starts
    elif shares_keys:
        # Only pages can be shared, so all keys become one page.
        options.update({"page_table": lengths.new_zeros(lengths.shape[0], 1), "kv_starts": starts})
    elif torch.compiler.is_compiling() or keys.seqstart_py[-1] > rows:
        # The last padding may be cut off, but kernels take an offset past the end for a fault.
        options["kv_starts"] = keys.seqstart.clamp(max=rows)
    return options


@dataclass
class Inputs:
    query: Tensor
    key: Tensor
    value: Tensor
    attn_bias: Any = None
    p: float = 0.0
    scale: float | None = None
    output_dtype: torch.dtype | None = None
    is_partial: bool = False
    is_backward: bool = False

    def __post_init__(self) -> None:
        self.p, self.scale = number_of("p", self.p), number_of("scale", self.scale)

    def describe(self) -> str:
        tensors = {"query": self.query, "key": self.key, "value": self.value}
        lines = {name: f"shape={tuple(x.shape)} ({x.dtype})" for name, x in tensors.items()}
        lines |= {"attn_bias": str(type(self.attn_bias)), "p": str(self.p)}
        return "".join(f"\n     {name:12}: {text}" for name, text in lines.items())

    def has_known_bias(self) -> bool:
        bias = self.attn_bias
        return bias is None or isinstance(bias, Tensor) or _class_of(bias) is not None

    def has_sequences(self) -> bool:
        own = _class_of(self.attn_bias)
        return own is not None and issubclass(own, masks.VARLEN_BIASES)

    def needs_gradient(self) -> bool:
        tensors = self.query, self.key, self.value, _tensor_in(self.attn_bias)
        return needs_gradient(*(x for x in tensors if x is not None))

    def validate_inputs(self) -> None:
        """Raises ValueError for what no operator could take."""
        q, k, v = self.query, self.key, self.value
        require_tensors(query=q, key=k, value=v)
        if fault := self._tensor_fault() or self._bias_fault():
            raise ValueError(f"expected {fault}; found{self.describe()}")
        if self.output_dtype is not None and not self.output_dtype.is_floating_point:
            raise ValueError(f"output_dtype: expected a floating type, found {self.output_dtype}")
        if not 0 <= self.p <= 1:
            raise ValueError(f"p: expected a dropout rate from 0 to 1, found {self.p}")

    def _tensor_fault(self) -> str | None:
        q, k, v = self.query, self.key, self.value
        if not 3 <= q.dim() == k.dim() == v.dim() <= 5:
            return "query, key and value all in BMK, BMHK or BMGHK"
        if not q.device == k.device == v.device:
            return f"query, key and value on one device, not {q.device}, {k.device} and {v.device}"
        if not q.dtype == k.dtype == v.dtype and len({autocast(x).dtype for x in (q, k, v)}) > 1:
            return "query, key and value of one dtype"
        if q.shape[0] != k.shape[0] or q.shape[2:] != k.shape[2:] or k.shape[:-1] != v.shape[:-1]:
            return "shapes that agree without broadcasting (use `expand` to share keys)"
        return None

    def _bias_fault(self) -> str | None:
        q, k, own = self.query, self.key, _class_of(self.attn_bias)
        bias = _tensor_in(self.attn_bias)
        if q.dim() == 3 and own not in (None, masks.LowerTriangularMask):
            return "BMHK with this mask, since BMK takes only a tensor or LowerTriangularMask"
        if q.dim() == 4 and bias is not None:
            shape = q.shape[0], q.shape[2], q.shape[1], k.shape[1]
            if bias.shape != shape:
                return f"a bias of the shape {shape}, not {tuple(bias.shape)}"
        if not self.has_sequences():
            return None
        if q.shape[0] != 1:
            return "a batch size of 1 with a block-diagonal mask"
        # Compiled code would be tied to the lists' lengths.
        return None if torch.compiler.is_compiling() else self._length_fault()

    def _length_fault(self) -> str | None:
        """Kernels would give NaN for these."""
        mask = self.attn_bias
        queries, starts = mask.q_seqinfo.seqstart_py[-1], mask.k_seqinfo.seqstart_py
        if hasattr(mask, "block_tables"):
            keys = 0
        elif hasattr(mask.k_seqinfo, "seqlen_py"):
            keys = max(map(operator.add, starts, mask.k_seqinfo.seqlen_py), default=0)
        else:
            keys = starts[-1]
        if queries > self.query.shape[1] or keys > self.key.shape[1]:
            return f"at least the mask's {queries} queries and {keys} keys"
        return None

    def _may_share_keys(self, own: type) -> bool:
        if not issubclass(own, masks.BlockDiagonalGappyKeysMask):
            return False
        keys, trains = self.attn_bias.k_seqinfo, self.is_backward or self.needs_gradient()
        # Pages cost decoding little, and its lengths may change on the device alone.
        if not trains and self.query.shape[1] <= _FEW_QUERIES * keys.seqlen.shape[0]:
            return True
        if _are_apart(keys):
            return False
        if trains:
            raise NotImplementedError(
                "attn_bias: sequences of keys that overlap or are out of order have no backward"
            )
        return True

    def translate(self) -> tuple[Tensor, Tensor, Tensor, dict[str, Any]]:
        """attnjit's q, k, v and options."""
        k, v, mask, own = self.key, self.value, self.attn_bias, _class_of(self.attn_bias)
        options: dict[str, Any] = {"scale": self.scale, "dropout": self.p, "bias": _tensor_in(mask)}
        if self.output_dtype == torch.float32 or self.output_dtype not in (None, self.query.dtype):
            options["out_dtype"] = torch.float32  # from which any other type is rounded once
        if own is not None:
            options.update({"causal": own.CAUSAL, "window": masks.window_of(mask)})
        if self.has_sequences():
            options.update(_sequence_options(mask, own, k.shape[1], self._may_share_keys(own)))
        if hasattr(mask, "block_tables"):
            size = number_of("page_size", mask.page_size)
            pages = k.shape[1] // size
            k, v = (torch.unflatten(x[0, : pages * size], 0, (pages, size)) for x in (k, v))
        return self.query, k, v, options
