"""Attention on PyTorch tensors, through kernels generated for the call at hand."""

from typing import TYPE_CHECKING

from attnjit._core import version as __version__

__all__ = ["__version__", "attention", "explain", "prepare"]

if TYPE_CHECKING:
    from attnjit._attention import attention, explain, prepare
else:

    def __getattr__(name: str) -> object:
        # Importing PyTorch takes seconds, which the attnjit command should not pay.
        if name not in __all__:
            raise AttributeError(f"module 'attnjit' has no attribute {name!r}")
        from attnjit import _attention

        globals()[name] = getattr(_attention, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
