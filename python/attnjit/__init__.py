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
]

if TYPE_CHECKING:
    from attnjit._attention import attention
    from attnjit._inspection import dropout_mask, explain, explain_backward, prepare
    from attnjit._merge import merge
else:

    def __getattr__(name: str) -> object:
        # Importing PyTorch takes seconds, which the attnjit command should not pay.
        if name not in __all__:
            raise AttributeError(f"module 'attnjit' has no attribute {name!r}")
        module = name if name in ("attention", "merge") else "inspection"
        globals()[name] = getattr(import_module(f"attnjit._{module}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
