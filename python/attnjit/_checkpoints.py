"""Keeps a reentrant checkpoint's dropout the same, although `patch_pytorch` may change meanwhile.

Such a checkpoint repeats its forward in the backward, and PyTorch draws another mask than attnjit.
The other kind of checkpoint notices a change by itself, from what the calls save.
"""

import sys
from collections.abc import Callable
from traceback import walk_stack
from typing import Any

import torch

from attnjit._tensors import in_custom_function

_NODE = "CheckpointFunctionBackward"  # DeepSpeed's and Megatron's have this name too


def _is_unmarked_checkpoint(node: Any) -> bool:
    return type(node).__name__ == _NODE and not hasattr(node, "attnjit_dropped")


def require_marked_checkpoint() -> None:
    """Declines a call that repeats one which attnjit did not run."""
    if _is_unmarked_checkpoint(torch._C._current_autograd_node()):
        raise NotImplementedError("a checkpoint repeats dropout that PyTorch drew")


def mark_checkpoints(is_patched: Callable[[], bool]) -> None:
    """Those around a call with dropout that attnjit ran. Only their frames know their nodes."""
    if not in_custom_function():
        return

    def require_patch(_: object) -> None:
        if not is_patched():
            raise RuntimeError(
                "a checkpoint must repeat dropout that attnjit drew, so keep patch_pytorch on "
                "through the backward"
            )

    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_code.co_name == "forward":
            for node in filter(_is_unmarked_checkpoint, frame.f_locals.values()):
                node.attnjit_dropped = True
                node.register_prehook(require_patch)
