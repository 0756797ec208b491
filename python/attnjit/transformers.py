"""Importing this lets Transformers' models take `attn_implementation="attnjit"`."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers import AttentionInterface, AttentionMaskInterface, masking_utils
from transformers.utils.import_utils import is_tracing

from attnjit._attention import attend
from attnjit._stand_in import number_of

__all__: list[str] = []

_NAME = "attnjit"

# What models ask of an attention function that this one cannot do. They also pass along all of
# their own keywords, so an unknown one means nothing.
_UNSUPPORTED = ("output_attentions", "head_mask", "indices", "block_indices", "cache")


def _matrix_of(arguments: dict[str, Any]) -> Tensor:
    """Models that work on their mask take it for a bias, unless the implementation is SDPA."""
    arguments = {**arguments, "allow_is_bidirectional_skip": False}
    return masking_utils.eager_mask(**arguments)


class _Band:
    """A mask that needs no matrix, so that kernels can skip its empty blocks.

    For a model that computes with it, it turns into eager attention's matrix.
    """

    ndim = 4  # which tells Transformers that it is prepared

    def __init__(self, options: dict[str, Any], arguments: dict[str, Any]) -> None:
        self.options = options
        self.built: Tensor | None = None  # which then counts, since the model may write to it
        self.lengths = arguments["q_length"], arguments["kv_length"]
        self._arguments = arguments

    def matrix(self) -> Tensor:
        if self.built is None:
            self.built = _matrix_of(self._arguments)
        return self.built

    def to(self, *targets: Any, **named: Any) -> "_Band | Tensor":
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


def _band_of(arguments: dict[str, Any]) -> tuple[str | None, tuple[int, int] | None] | None:
    """The `causal` and `window` that say the same as a model's mask function, if there are any."""
    # Transformers withdraws these when it lays another function over the mask, or needs the matrix.
    is_causal = arguments.get("allow_is_causal_skip", True)
    if not is_causal and not arguments.get("allow_is_bidirectional_skip"):
        return None

    size, config = number_of("local_size", arguments.get("local_size")), arguments.get("config")
    function = arguments.get("mask_function", masking_utils.causal_mask_function)
    if function is masking_utils.bidirectional_mask_function:
        return None, None
    if function is masking_utils.causal_mask_function:
        is_causal, window = True, None
    elif size and getattr(config, "attention_chunk_size", None) != size:
        window = (size - 1, 0) if is_causal else (size, size)
    else:
        return None

    first_query, first_key = arguments.get("q_offset"), arguments["kv_offset"]
    if first_query is None or isinstance(first_query, Tensor):
        return None
    if first_query + arguments["q_length"] == first_key + arguments["kv_length"]:
        return "bottom-right" if is_causal else None, window
    return ("top-left", window) if is_causal and first_query == first_key else None


def _make_mask(**arguments: Any) -> _Band | Tensor:
    padding = arguments.get("attention_mask")
    if isinstance(padding, _Band):  # that generation made ahead
        return padding
    arguments.setdefault("kv_offset", 0)
    band = _band_of(arguments)
    if band is None:
        return _matrix_of(arguments)
    if padding is not None:
        first, count = arguments["kv_offset"], arguments["kv_length"]
        whole: Any = masking_utils.prepare_padding_mask(padding, count, first)
        padding = whole[:, first : first + count]
        # That waits for the GPU, but once for all layers, whose kernels are then faster.
        if not is_tracing(padding) and padding.all():
            padding = None
    return _Band({"causal": band[0], "window": band[1], "key_mask": padding}, arguments)


def _mask_options(
    mask: _Band | Tensor | None, q: Tensor, keys: int, is_causal: bool
) -> dict[str, Any]:
    if mask is None:
        return {"causal": "top-left" if is_causal and q.shape[1] > 1 else None}
    if isinstance(mask, _Band):
        # At other lengths, a band would be aligned differently.
        if mask.built is None and mask.lengths == (q.shape[1], keys):
            key_mask = mask.options["key_mask"]
            return mask.options | {"key_mask": None if key_mask is None else key_mask.to(q.device)}
        mask = mask.matrix().to(q.device)
    if not isinstance(mask, Tensor):
        raise TypeError(f"attention_mask: expected a tensor, found {type(mask).__name__}")
    return {"mask" if mask.dtype == torch.bool else "bias": mask[..., :keys]}


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: _Band | Tensor | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **keywords: Any,
) -> tuple[Tensor, None]:
    for name in _UNSUPPORTED:
        if keywords.get(name) is not None and keywords[name] is not False:
            raise NotImplementedError(
                f"attnjit does not support {name}; use attn_implementation='eager'"
            )
    q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    if is_causal is None:
        is_causal = getattr(module, "is_causal", False)
    options = _mask_options(attention_mask, q, k.shape[1], is_causal)
    numbers = {"scale": scaling, "dropout": dropout, "softcap": keywords.get("softcap")}
    options |= {name: number_of(name, x) for name, x in numbers.items()}

    if keywords.get("position_bias") is not None:
        bias = keywords["position_bias"]
        options["bias"] = bias + options["bias"] if "bias" in options else bias
    if keywords.get("s_aux") is not None:
        options["sinks"] = keywords["s_aux"].float()
    if keywords.get("cu_seq_lens_q") is not None:
        options["q_starts"] = keywords["cu_seq_lens_q"].int()
        options["kv_starts"] = keywords["cu_seq_lens_k"].int()

    row_sinks = keywords.get("sinks")  # [batch, heads, queries, 1]
    out, lse = attend(q, k, v, options, row_sinks is not None)
    if row_sinks is not None:
        out = out * torch.sigmoid(lse[..., None] - row_sinks).transpose(1, 2).to(out.dtype)
    return out, None


AttentionInterface.register(_NAME, _attend)
AttentionMaskInterface.register(_NAME, _make_mask)
