"""Importing this lets Transformers' models take `attn_implementation="attnjit"`."""

from importlib import import_module
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from attnjit._attention import attend
from attnjit._stand_in import number_of
from attnjit.transformers._masks import LazyMask, make_mask
from attnjit.transformers._step import NAME, STEP

__all__: list[str] = []

# Continuous batching needs Transformers' internals. Other releases refuse it themselves.
_RELEASE_WITH_BATCHING = "5.27."

# What models ask of an attention function that this one cannot do. They also pass along all of
# their own keywords, so an unknown one means nothing.
_UNSUPPORTED = ("output_attentions", "head_mask", "indices", "block_indices", "cache")


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, dict):
        return {name: _moved(x, device) for name, x in value.items()}
    return value.to(device) if isinstance(value, Tensor) else value


def _needs_matrix(mask: LazyMask, q: Tensor, keys: int, keywords: dict[str, Any]) -> bool:
    options, (batch, queries) = mask.options, q.shape[:2]
    # At other lengths, a band would be aligned differently.
    if mask.built is not None or mask.lengths != (queries, keys):
        return True
    if mask.batch != batch:  # Only a band and a key mask broadcast.
        return "kv_lengths" in options or "q_starts" in options or "mask_mod" in options
    if "kv_lengths" in options:  # which are those of rows, and not of the sequences in them
        return keywords.get("cu_seq_lens_q") is not None
    # A position bias does not reach over rows that are laid end to end.
    return "q_starts" in options and batch > 1 and keywords.get("position_bias") is not None


def _mask_options(
    mask: LazyMask | Tensor | None, q: Tensor, keys: int, is_causal: bool, keywords: dict[str, Any]
) -> dict[str, Any]:
    if mask is None:
        return {"causal": "top-left" if is_causal and q.shape[1] > 1 else None}
    if isinstance(mask, LazyMask):
        if not _needs_matrix(mask, q, keys, keywords):
            return _moved(mask.options, q.device)  # type: ignore[no-any-return]
        mask = mask.matrix().to(q.device)
    if not isinstance(mask, Tensor):
        raise TypeError(f"attention_mask: expected a tensor, found {type(mask).__name__}")
    return {"mask" if mask.dtype == torch.bool else "bias": mask[..., :keys]}


def _with_offsets(options: dict[str, Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """If the caller gives offsets, they alone say where sequences start."""
    if keywords.get("cu_seq_lens_q") is None:
        return options
    options = {name: x for name, x in options.items() if name not in ("mask_mod", "tensors")}
    options["q_starts"] = keywords["cu_seq_lens_q"].int()
    options["kv_starts"] = keywords["cu_seq_lens_k"].int()
    return options


def _attend_to_rows(
    q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any], wants_lse: bool
) -> tuple[Tensor, Any]:
    """Offsets count through all rows of the batch, so those are laid end to end."""
    if "q_starts" not in options or q.shape[0] == 1:
        return attend(q, k, v, options, wants_lse)
    rows = q.shape[:2]
    if options.get("key_mask") is not None:
        options = {**options, "key_mask": options["key_mask"].reshape(1, -1)}
    q, k, v = (x.flatten(0, 1).unsqueeze(0) for x in (q, k, v))
    out, lse = attend(q, k, v, options, wants_lse)
    if wants_lse:
        lse = lse.view(-1, *rows).transpose(0, 1)
    return out.view(*rows, *out.shape[2:]), lse


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: LazyMask | Tensor | None = None,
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
    q, step = query.transpose(1, 2), keywords.get(STEP)
    if step is None:
        k, v = key.transpose(1, 2), value.transpose(1, 2)
        if is_causal is None:
            is_causal = getattr(module, "is_causal", False)
        options = _with_offsets(
            _mask_options(attention_mask, q, k.shape[1], is_causal, keywords), keywords
        )
    elif attention_mask is not None or keywords.get("position_bias") is not None:
        raise NotImplementedError("attnjit takes no mask or position bias in continuous batching")
    else:
        (k, v), options = step.keys_and_values(key, value), dict(step.options)
    numbers = {"scale": scaling, "dropout": dropout, "softcap": keywords.get("softcap")}
    options.update({name: number_of(name, x) for name, x in numbers.items()})

    if keywords.get("position_bias") is not None:
        bias = keywords["position_bias"]
        options["bias"] = bias + options["bias"] if "bias" in options else bias
    if keywords.get("s_aux") is not None:
        options["sinks"] = keywords["s_aux"]

    row_sinks = keywords.get("sinks")  # [batch, heads, queries, 1]
    if step is None:
        out, lse = _attend_to_rows(q, k, v, options, row_sinks is not None)
    else:
        out, lse = attend(q, k, v, options, row_sinks is not None, step.plan)
    if row_sinks is not None:
        out = out * torch.sigmoid(lse[..., None] - row_sinks).transpose(1, 2).to(out.dtype)
    return out, None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, make_mask)
if transformers.__version__.startswith(_RELEASE_WITH_BATCHING):
    import_module("attnjit.transformers._batching")
