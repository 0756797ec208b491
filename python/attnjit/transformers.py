"""Importing this lets Transformers' models take `attn_implementation="attnjit"`."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, masking_utils
from transformers.utils.import_utils import is_tracing

from attnjit._attention import attend

__all__: list[str] = []

_NAME = "attnjit"

# What models ask of an attention function that this one cannot do. They also pass along all of
# their own keywords, so an unknown one means nothing.
_UNSUPPORTED = ("output_attentions", "head_mask", "indices", "block_indices", "cache")


@dataclass(frozen=True)
class _Band:
    """A mask that needs no matrix, so that kernels can skip its empty blocks.

    It is no tensor, so a model that computes with its mask fails here instead of going wrong.
    """

    causal: str | None
    window: tuple[int, int] | None
    key_mask: Tensor | None

    ndim: ClassVar[int] = 4  # which tells Transformers that it is prepared


def _band_of(arguments: dict[str, Any]) -> tuple[str | None, tuple[int, int] | None] | None:
    """The `causal` and `window` that say the same as a model's mask function, if there are any."""
    # Transformers withdraws these when it lays another function over the mask, or needs the matrix.
    is_causal = arguments.get("allow_is_causal_skip", True)
    if not is_causal and not arguments.get("allow_is_bidirectional_skip"):
        return None

    size, config = arguments.get("local_size"), arguments.get("config")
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


def _make_mask(**arguments: Any) -> _Band | Tensor | None:
    padding = arguments.get("attention_mask")
    if isinstance(padding, _Band):  # that generation made ahead
        return padding
    arguments.setdefault("kv_offset", 0)
    band = _band_of(arguments)
    if band is None:
        # Models that work on their mask take it for a bias, unless the implementation is SDPA.
        arguments["allow_is_bidirectional_skip"] = False
        return masking_utils.eager_mask(**arguments)
    if padding is not None:
        first, count = arguments["kv_offset"], arguments["kv_length"]
        padding = masking_utils.prepare_padding_mask(padding, count, first)[
            :, first : first + count
        ]  # type: ignore[index]
        # That waits for the GPU, but once for all layers, whose kernels are then faster.
        if not is_tracing(padding) and padding.all():
            padding = None
    return _Band(*band, padding)


def _mask_options(
    mask: _Band | Tensor | None, q: Tensor, keys: int, is_causal: bool
) -> dict[str, Any]:
    if mask is None:
        return {"causal": "top-left" if is_causal and q.shape[1] > 1 else None}
    if isinstance(mask, _Band):
        key_mask = None if mask.key_mask is None else mask.key_mask.to(q.device)
        return {"causal": mask.causal, "window": mask.window, "key_mask": key_mask}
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
    options |= {"scale": scaling, "dropout": dropout, "softcap": keywords.get("softcap")}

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
