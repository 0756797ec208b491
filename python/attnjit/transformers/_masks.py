"""Turns what Transformers says of a mask into `attention`'s options, or else into a matrix."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers import masking_utils
from transformers.utils.import_utils import is_tracing

from attnjit.transformers._patterns import Pattern, pattern_of


def _matrix_of(arguments: dict[str, Any]) -> Tensor:
    """Models that work on their mask take it for a bias, unless the implementation is SDPA."""
    arguments = {**arguments, "allow_is_bidirectional_skip": False}
    return masking_utils.eager_mask(**arguments)


class LazyMask:
    """A mask as `attention`'s options, which need no matrix.

    For a model that computes with it, it turns into eager attention's matrix.
    """

    ndim = 4  # which tells Transformers that it is prepared

    def __init__(self, options: dict[str, Any], arguments: dict[str, Any]) -> None:
        self.options = options
        self.built: Tensor | None = None  # which then counts, since the model may write to it
        self.batch = arguments["batch_size"]
        self.lengths = arguments["q_length"], arguments["kv_length"]
        self._arguments = arguments

    def matrix(self) -> Tensor:
        if self.built is None:
            self.built = _matrix_of(self._arguments)
        return self.built

    def to(self, *targets: Any, **named: Any) -> "LazyMask | Tensor":
        """A model that is spread over GPUs moves every argument, and that needs no matrix."""
        casts = any(isinstance(x, (torch.dtype, Tensor)) for x in (*targets, *named.values()))
        return self.matrix().to(*targets, **named) if casts or self.built is not None else self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        return getattr(self.matrix(), name)

    def __getitem__(self, index: Any) -> Tensor:
        return self.matrix()[index]

    def __eq__(self, other: object) -> Any:
        return self.matrix() == other

    def __ne__(self, other: object) -> Any:
        return self.matrix() != other

    __hash__ = object.__hash__

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        given, named = tree_map_only(cls, cls.matrix, (given, named or {}))
        return function(*given, **named)


def _packing(sequence_ids: Tensor) -> dict[str, Any]:
    """The offsets count through all rows, laid end to end."""
    if is_tracing(sequence_ids):  # A graph cannot wait to learn how many offsets there are.
        return {
            "mask_mod": "sequence[b][q_idx] == sequence[b][kv_idx]",
            "tensors": {"sequence": sequence_ids.int()},
        }
    is_first = sequence_ids.diff(prepend=sequence_ids[:, :1] - 1).flatten() != 0
    starts = torch.cat([is_first, is_first.new_ones(1)]).nonzero().flatten().int()
    return {"q_starts": starts, "kv_starts": starts}


def _alignment(
    pattern: Pattern, arguments: dict[str, Any], is_static_step: bool
) -> dict[str, Any] | None:
    """Where the queries lie among the keys, if options can say that."""
    if not pattern.is_causal and pattern.window is None:
        return {}
    if arguments.get("q_offset") is None:
        return None
    earlier_keys = arguments["q_offset"] - arguments["kv_offset"]
    used = earlier_keys + arguments["q_length"]
    if isinstance(used, Tensor):
        lengths = used.int().expand(arguments["batch_size"]).contiguous()
        return {"causal": "bottom-right", "kv_lengths": lengths} if pattern.is_causal else None
    if not pattern.is_causal:
        return {} if used == arguments["kv_length"] else None
    # All steps of a static cache get the same options, so that one graph serves them.
    if not is_static_step and used == arguments["kv_length"]:
        return {"causal": "bottom-right"}
    if not is_static_step and earlier_keys == 0:
        return {"causal": "top-left"}
    if not 0 <= used <= arguments["kv_length"]:
        return None
    shape, device = (arguments["batch_size"],), arguments.get("device")
    lengths = torch.full(shape, used, dtype=torch.int32, device=device)
    return {"causal": "bottom-right", "kv_lengths": lengths}


def _key_mask(arguments: dict[str, Any], options: dict[str, Any]) -> Tensor | None:
    if arguments.get("attention_mask") is None:
        return None
    first, count = arguments["kv_offset"], arguments["kv_length"]
    whole: Any = masking_utils.prepare_padding_mask(arguments["attention_mask"], count, first)
    kept: Tensor = whole[:, first : first + count]
    if "kv_lengths" in options:  # The view's strides would change with each step.
        return kept.clone(memory_format=torch.contiguous_format)
    seen = kept[:, : arguments["q_length"]] if options.get("causal") == "top-left" else kept
    # That waits for the GPU, but once for all layers, whose kernels are then faster.
    return None if not is_tracing(kept) and seen.all() else kept


def _options_of(arguments: dict[str, Any]) -> dict[str, Any] | None:
    if arguments.get("use_vmap"):  # for a function of the model's or the caller's own
        return None
    pattern = pattern_of(arguments.get("mask_function", masking_utils.causal_mask_function))
    if pattern is None:
        return None

    # Transformers insists on a matrix for packed rows, for a static cache's step, and for a model
    # that needs a real tensor.
    insists = not (
        arguments.get("allow_is_causal_skip", True) or arguments.get("allow_is_bidirectional_skip")
    )
    is_static_step = insists and pattern.is_causal and arguments["q_length"] == 1
    if insists and not is_static_step and pattern.sequence_ids is None:
        return None

    options = _alignment(pattern, arguments, is_static_step and pattern.sequence_ids is None)
    if options is None:
        return None
    if pattern.sequence_ids is not None:
        if arguments["q_length"] != arguments["kv_length"]:
            return None
        options.update(_packing(pattern.sequence_ids))
    return {**options, "window": pattern.window, "key_mask": _key_mask(arguments, options)}


def make_mask(**arguments: Any) -> LazyMask | Tensor:
    given = arguments.get("attention_mask")
    if isinstance(given, LazyMask):  # that generation made ahead
        return given
    arguments.setdefault("kv_offset", 0)
    if isinstance(arguments.get("q_offset"), Tensor):  # A static cache adds to it in place.
        arguments["q_offset"] = arguments["q_offset"].clone()
    options = _options_of(arguments)
    return _matrix_of(arguments) if options is None else LazyMask(options, arguments)
