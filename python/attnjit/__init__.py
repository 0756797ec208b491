"""Attention on PyTorch tensors, through kernels generated for the call at hand."""

from importlib import import_module
from typing import TYPE_CHECKING

from attnjit._core import version as __version__

__all__ = [
    "__version__",
    "attention",
    "dropout_mask",
    "explain",
    "explain_backward",
    "merge",
    "prepare",
    "tune",
    "tune_manifest",
]

if TYPE_CHECKING:
    from attnjit._attention import attention
    from attnjit._inspection import dropout_mask, explain, explain_backward, prepare
    from attnjit._merge import merge
    from attnjit._tuning import tune, tune_manifest
else:
    _MODULES = {
        "attention": "_attention",
        "merge": "_merge",
        "tune": "_tuning",
        "tune_manifest": "_tuning",
    }

    def __getattr__(name: str) -> object:
        # Importing PyTorch takes seconds, which the attnjit command should not pay.
        if name not in __all__:
            raise AttributeError(f"module 'attnjit' has no attribute {name!r}")
        module = _MODULES.get(name, "_inspection")
        globals()[name] = getattr(import_module(f"attnjit.{module}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
