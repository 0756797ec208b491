"""Reads PyTorch's settings. Its compiler calls these functions, instead of tracing them."""

import torch
import torch._functorch.config as partitioner
from torch.fx import traceback


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def allows_tf32() -> bool:
    """Once a program has set PyTorch's newer switch, reading the older one raises."""
    matmul = torch.backends.cuda.matmul
    if hasattr(matmul, "fp32_precision"):
        return bool(matmul.fp32_precision == "tf32")
    return bool(matmul.allow_tf32)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def recomputes_freely() -> bool:
    """Whether the backward of the code that is being compiled may repeat any of its operations."""
    key_of_region = getattr(traceback, "MEMORY_BUDGET_ANNOTATION_KEY", None)
    annotations = traceback.current_meta.get("custom", {})
    budget = annotations.get(key_of_region, partitioner.activation_memory_budget)
    return bool(budget < 1 or partitioner.aggressive_recomputation)
