"""Draws the state that fixes a call's dropout mask."""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.utils.checkpoint import checkpoint

_STATES = 2**63 - 1


def _draw_replayably(device: torch.device) -> Tensor:
    # Inductor would rewrite the plain overload, to use a seed that it does not replay.
    return torch.ops.aten.randint.generator(_STATES, [2], generator=None, device=device)  # type: ignore[no-any-return]


def draw_state(device: torch.device) -> Tensor:
    """From PyTorch's generator.

    To save memory, the compiler may repeat any operation in the backward. It restores the generator
    first only for those inside a checkpoint.
    """
    if is_dynamo_compiling():
        from attnjit._settings import recomputes_freely  # which imports the compiler

        if torch.is_grad_enabled() and recomputes_freely():
            return checkpoint(_draw_replayably, device, use_reentrant=False)  # type: ignore[no-any-return]
    return torch.randint(_STATES, (2,), device=device)
