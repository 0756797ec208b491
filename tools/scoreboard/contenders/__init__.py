"""Who competes, and on which rows. Peers outside PyTorch are imported only when they are tried."""

from collections.abc import Hashable
from functools import partial

from torch.nn.attention import SDPBackend

from tools.scoreboard.contenders import cuequivariance, flash_attention, flashinfer, ours, pytorch
from tools.scoreboard.inputs import Contender
from tools.scoreboard.results import OURS
from tools.scoreboard.workload import Workload

_SDPA: dict[str, Contender] = {
    "cudnn": partial(pytorch.sdpa, SDPBackend.CUDNN_ATTENTION),
    "flash2": partial(pytorch.sdpa, SDPBackend.FLASH_ATTENTION),
    "xformers": partial(pytorch.sdpa, SDPBackend.EFFICIENT_ATTENTION),  # PyTorch ships its kernel
    "math": partial(pytorch.sdpa, SDPBackend.MATH),
}
_PYTORCH: dict[str, Contender] = _SDPA | {
    "flex": partial(pytorch.flex, None),
    "flex-tuned": partial(pytorch.flex, "max-autotune-no-cudagraphs"),
}
_FLASHINFER_BACKENDS = {"flashinfer": "fa3", "flashinfer-fa2": "fa2"}

SDPA_BACKENDS, PYTORCH_PEERS = tuple(_SDPA), tuple(_PYTORCH)
CONTENDERS: dict[str, Contender] = {
    OURS: ours.attend,
    **_PYTORCH,
    "fa3": flash_attention.third,
    "fa4": flash_attention.fourth,
    "cueq": cuequivariance.attend,
    **{name: partial(flashinfer.attend, kind) for name, kind in _FLASHINFER_BACKENDS.items()},
}
TITLES = {
    "cudnn": "cuDNN",
    "flash2": "FlashAttention-2",
    "xformers": "xFormers",
    "math": "Unfused",
    "flex": "Flex",
    "flex-tuned": "Flex, tuned",
    "fa3": "FlashAttention-3",
    "fa4": "FlashAttention-4",
    "cueq": "cuEquivariance",
    "flashinfer": "FlashInfer",
    "flashinfer-fa2": "FlashInfer (fa2)",
}


def slow_build(w: Workload, contender: str) -> Hashable | None:
    """Names what the contender must build for this row, if that takes minutes."""
    backend = _FLASHINFER_BACKENDS.get(contender)
    return flashinfer.module_of(backend, w) if backend and not flashinfer.refusal(w) else None


def why_left_out(w: Workload, contender: str) -> str | None:
    """Peers that may be able to run the row, but would cost a run much time or memory."""
    repeated_keys = w.batch * w.heads * w.kv_len * w.head_dim
    if contender == "math" and max(w.score_count, repeated_keys) > 2**26:
        return "it would store too many scores or keys"
    if contender in _SDPA and w.bias and w.key_mask and w.score_count > 2**28:
        return "it would store the sum of the bias and the mask"
    if contender == "xformers" and w.group == "dense":
        return "it takes three times cuDNN's time on these"
    is_plain = w.group in ("dense", "odd", "spread", "few-tiles", "fp8")
    if contender.startswith("flex") and is_plain:
        return "it compiles for long, and the call needs none of its functions"
    if (build := slow_build(w, contender)) and build not in flashinfer.SERVING_MODULES:
        return "it would build another module with nvcc"
    return None
