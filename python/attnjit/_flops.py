"""Tells PyTorch's FlopCounterMode what the operators cost.

As for PyTorch's own attention, two products count in the forward and five in the backward, and
masks save nothing. Likewise, the other derivatives count each product once, though several kernels
may form it.
"""

import math
import sys
from functools import partial
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from attnjit._axes import with_heads_last
from attnjit._packing import unpack
from attnjit._tensors import key_count


def _scores_of_a_head(arguments: dict[str, Any]) -> Any:
    """Offsets that cannot be read, as in a trace, count as sequences of equal lengths."""
    q = arguments["q"]
    rows = q.shape[0] * q.shape[1]
    if "key_indices" in arguments:
        return rows * arguments["key_indices"].shape[-1]
    is_paged = "page_table" in arguments
    room = key_count(arguments["v"], arguments.get("page_table"))
    q_starts, kv_starts, lengths = map(arguments.get, ("q_starts", "kv_starts", "kv_lengths"))
    if any(x is not None and (x.is_meta or is_fake(x)) for x in (q, q_starts, kv_starts, lengths)):
        is_shared = q_starts is not None and not is_paged
        return rows * room // (max(arguments["q_starts"].shape[0] - 1, 1) if is_shared else 1)
    if lengths is None:
        if kv_starts is None:
            return rows * room
        lengths = kv_starts.diff()
    queries = q.shape[1] if q_starts is None else q_starts.diff().cpu()
    return int((queries * lengths.cpu().long()).sum())


def _flops(head_products: int, value_products: int, *operands: Any, **_: Any) -> Any:
    first = 0 if isinstance(operands[0], (list, tuple)) else 1  # after `out`
    arguments = with_heads_last(unpack(*operands[first : first + 4]))
    q, v = arguments["q"], arguments["v"]
    depth = head_products * q.shape[-1] + value_products * v.shape[-1]
    return 2 * math.prod(q.shape[2:-1]) * _scores_of_a_head(arguments) * depth


def register_flop_formulas() -> None:
    """Does nothing until the program has imported the counter, which takes long to import."""
    if is_dynamo_compiling() or not (module := sys.modules.get("torch.utils.flop_counter")):
        return
    # A counter copies the registry when it is made.
    counters = (getattr(mode, "counter", None) for mode in _get_current_dispatch_mode_stack())
    operators = torch.ops.attnjit
    for owner in module, *(x for x in counters if isinstance(x, module.FlopCounterMode)):
        owner.flop_registry.setdefault(operators.attention, partial(_flops, 1, 1))
        owner.flop_registry.setdefault(operators.attention_into, partial(_flops, 1, 1))
        owner.flop_registry.setdefault(operators.attention_backward, partial(_flops, 3, 2))
        owner.flop_registry.setdefault(operators.attention_jvp, partial(_flops, 3, 2))
        owner.flop_registry.setdefault(operators.attention_double_backward, partial(_flops, 7, 3))
