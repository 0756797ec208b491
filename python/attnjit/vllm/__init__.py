"""Attention backends for vLLM, which finds them through the entry point `register`.

vLLM loads that in every run, so this module imports neither the backends nor PyTorch.
"""

import logging
from importlib.metadata import version
from typing import Any

__all__ = ["BACKENDS", "RELEASE", "register"]

RELEASE = "0.36"  # vLLM changes its interface for backends from one release to the next
BACKENDS = {
    "ATTNJIT": "attnjit.vllm._ordinary.Backend",
    "ATTNJIT_MLA": "attnjit.vllm._latent.Backend",
}


def _registered(name: str) -> Any:
    """The member of vLLM's enumeration of backends."""
    from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

    if name not in AttentionBackendEnum.__members__:
        register_backend(name, BACKENDS[name])
        # A spawned process unpickles its configuration before it loads the plugins.
        AttentionBackendEnum[name].__reduce_ex__ = lambda _: (_registered, (name,))
    return AttentionBackendEnum[name]


def register() -> None:
    """Adds `BACKENDS` to the choices of `--attention-backend`. It changes no default."""
    found = version("vllm")
    if not found.startswith(f"{RELEASE}."):
        logging.getLogger("vllm.attnjit").info(
            "attnjit's backends need vLLM %s, and are left out of this one, %s", RELEASE, found
        )
        return
    for name in BACKENDS:
        _registered(name)
