"""Lets the layers of an engine's step share the plan of their work."""

from typing import Any

from torch import Tensor

from attnjit import _core
from attnjit._tensors import capsules, stream_of

_PLANNED_FROM = ("q_starts", "kv_starts", "kv_lengths", "page_table")
_MOST_KINDS = 4  # of layer, such as those with a window and those without


class StepPlan:
    """Make one for each step, and give it to every layer's `attention` as `plan`.

    The first call of each kind plans its work on the device. Later ones skip that kernel, if they
    have the same sizes, options, stream and capture, and the same tensors of offsets, lengths and
    pages. A call plans afresh if PyTorch has counted a write to one of those. It counts none to a
    tensor that was made in inference mode, and none by a CUDA graph or by another library's kernel.
    """

    def __init__(self) -> None:
        # Each has its workspace. It also holds what it was planned from, so that no other tensor
        # can come to have the same address.
        self._plans: dict[object, tuple[Tensor | None, list[Tensor]]] = {}

    def _forward(self, arguments: dict[str, Any]) -> None:
        sources = [x for name in _PLANNED_FROM if (x := arguments.get(name)) is not None]
        versions = tuple(None if x.is_inference() else x._version for x in sources)

        def find_workspace(key: bytes) -> Tensor | None:
            return self._plans.get((key, versions), (None,))[0]

        q = arguments["q"]
        key, workspace = _core.planned_forward(capsules(arguments), q, stream_of(q), find_workspace)
        self._plans[key, versions] = workspace, sources
        if len(self._plans) > _MOST_KINDS:
            del self._plans[next(iter(self._plans))]
