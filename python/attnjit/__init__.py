"""Attention for PyTorch, and in `attnjit.jax` for JAX, through kernels generated for the call."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from attnjit._cache import clear_cache, configure_cache, list_cache, prune_cache, warm
from attnjit._core import NotCachedError
from attnjit._core import version as __version__
from attnjit._eight_bit import use_eight_bit
from attnjit._paths import get_include, get_library_dir

__all__ = [
    "BlockLists",
    "NotCachedError",
    "StepPlan",
    "__version__",
    "append_kv",
    "attention",
    "build_blocks",
    "clear_cache",
    "configure_cache",
    "draw_mask",
    "dropout_mask",
    "explain",
    "explain_backward",
    "explain_double_backward",
    "explain_jvp",
    "get_include",
    "get_library_dir",
    "list_cache",
    "merge",
    "neighbourhood_mask",
    "patch_pytorch",
    "patch_report",
    "prepare",
    "prune_cache",
    "scaled_dot_product_attention",
    "token_order",
    "trace",
    "tune",
    "tune_manifest",
    "use_eight_bit",
    "warm",
]

if TYPE_CHECKING:
    from attnjit._append import append_kv
    from attnjit._attention import attention
    from attnjit._building import build_blocks
    from attnjit._custom import BlockLists
    from attnjit._inspection import (
        draw_mask,
        dropout_mask,
        explain,
        explain_backward,
        explain_double_backward,
        explain_jvp,
        prepare,
    )
    from attnjit._merge import merge
    from attnjit._neighbourhood import neighbourhood_mask, token_order
    from attnjit._patch import patch_pytorch, patch_report
    from attnjit._sdpa import scaled_dot_product_attention
    from attnjit._step_plan import StepPlan
    from attnjit._trace_once import trace
    from attnjit._tuning import tune, tune_manifest
else:
    _MODULES = {
        "BlockLists": "_custom",
        "StepPlan": "_step_plan",
        "append_kv": "_append",
        "attention": "_attention",
        "build_blocks": "_building",
        "merge": "_merge",
        "neighbourhood_mask": "_neighbourhood",
        "patch_pytorch": "_patch",
        "patch_report": "_patch",
        "scaled_dot_product_attention": "_sdpa",
        "token_order": "_neighbourhood",
        "trace": "_trace_once",
        "tune": "_tuning",
        "tune_manifest": "_tuning",
    }

    def __getattr__(name: str) -> object:
        # Importing PyTorch takes seconds, which the attnjit command should not pay.
        if name not in __all__:
            raise AttributeError(f"module 'attnjit' has no attribute {name!r}")
        if find_spec("torch") is None:
            hint = f"attnjit.{name} needs PyTorch: pip install 'attnjit[torch]'"
            raise ModuleNotFoundError(hint, name="torch")
        module = _MODULES.get(name, "_inspection")
        globals()[name] = getattr(import_module(f"attnjit.{module}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
