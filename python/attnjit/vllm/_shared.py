"""What the ordinary and the latent backend have in common.

A step is one `attention` call on vLLM's own device buffers. No length on the host takes part, so
one CUDA graph serves every mix of prompts and decoding.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm import envs
from vllm.v1.attention.backend import (
    AttentionBackend,
    AttentionCGSupport,
    AttentionMetadataBuilder,
    MultipleOf,
)

import attnjit

# vLLM allocates these caches as bytes.
_FLOAT8 = {
    "fp8": torch.float8_e4m3fn,
    "fp8_e4m3": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
}


class BackendBase(AttentionBackend):
    supported_kv_cache_dtypes: ClassVar[list[str]] = ["auto", "float16", "bfloat16", *_FLOAT8]

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[Any]:
        return [MultipleOf(16)]

    @classmethod
    def supports_compute_capability(cls, capability: Any) -> bool:
        return bool(capability.major >= 8)

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True


class SharedPlan:
    """One plan for the layers of a step.

    vLLM may run metadata again with other lengths, which it writes where PyTorch does not see it.
    So a layer that comes a second time starts a new plan.
    """

    def __init__(self) -> None:
        self._plan, self._layers = attnjit.StepPlan(), set[str]()

    def used_by(self, layer: Any) -> attnjit.StepPlan:
        if layer.layer_name in self._layers:
            self._plan, self._layers = attnjit.StepPlan(), set()
        self._layers.add(layer.layer_name)
        return self._plan


class BuilderBase(AttentionMetadataBuilder, ABC):
    _cudagraph_support = AttentionCGSupport.ALWAYS

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        layers = vllm_config.compilation_config.static_forward_context
        self._unprepared = [layers[name] for name in layer_names]

    @abstractmethod
    def describe(self, batch: Any) -> Any:
        """The layers' metadata, from vLLM's `CommonAttentionMetadata`."""

    def build(
        self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False
    ) -> Any:
        # vLLM builds a step's metadata before it starts to capture that step.
        self._unprepared = [layer for layer in self._unprepared if not layer.impl.prepare(layer)]
        return self.describe(common_attn_metadata)


class PagedLayer(ABC):
    """One layer's calls. Tokens are [count, heads, size], and may be padded at the end."""

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None,
        sliding_window: int | None,
        kv_cache_dtype: str,
        logits_soft_cap: float | None,
        sinks: Tensor | None,
    ) -> None:
        self.num_heads, self.num_kv_heads, self.head_size = num_heads, num_kv_heads, head_size
        self.scale, self.kv_cache_dtype = float(scale), kv_cache_dtype
        self.sinks = sinks  # a parameter, whose values are loaded later
        self.options: dict[str, Any] = {"scale": self.scale, "softcap": logits_soft_cap or None}
        if sliding_window is not None:
            self.options["window"] = sliding_window - 1, sliding_window - 1
        if alibi_slopes is not None:
            self.options["alibi_slopes"] = torch.tensor(alibi_slopes, dtype=torch.float32)
        if envs.VLLM_BATCH_INVARIANT:
            self.options["batch_invariant"] = True

    @abstractmethod
    def pools_of(self, cache: Tensor) -> tuple[Tensor, Tensor]:
        """Views of the keys and the values, as [pages, page size, heads, size]."""

    @abstractmethod
    def scales_of(self, layer: Any) -> tuple[Tensor, Tensor]:
        """Of the keys and the values, if the cache is quantised."""

    @abstractmethod
    def write_nothing(self, layer: Any, slots: Tensor) -> None:
        """Makes the layer's call that writes the cache, with one token."""

    def typed(self, cache: Tensor) -> Tensor:
        return cache.view(_FLOAT8[self.kv_cache_dtype]) if self.kv_cache_dtype in _FLOAT8 else cache

    def scale_options(self, k_scale: Tensor, v_scale: Tensor) -> dict[str, Any]:
        return {"k_scale": k_scale, "v_scale": v_scale} if self.kv_cache_dtype in _FLOAT8 else {}

    def paged_options(
        self, layer: Any, q_starts: Tensor, kv_lengths: Tensor, page_table: Tensor
    ) -> dict[str, Any]:
        return {
            **self.options,
            **self.scale_options(*self.scales_of(layer)),
            "causal": "bottom-right",
            "sinks": self.sinks,
            "q_starts": q_starts,
            "kv_lengths": kv_lengths,
            "page_table": page_table,
        }

    def prepare(self, layer: Any) -> bool:
        """Loads the kernels for steps of every size. That fails until the layer has its cache."""
        cache = layer.kv_cache
        if cache.numel() == 0:
            return False
        q = cache.new_empty((1, 1, self.num_heads, self.head_size), dtype=layer.act_dtype)
        zeros = cache.new_zeros(2, dtype=torch.int32)
        options = self.paged_options(layer, zeros, zeros[:1], zeros[None])
        attnjit.prepare(q, *self.pools_of(cache), **options)
        self.write_nothing(layer, cache.new_full((1,), -1, dtype=torch.int64))
        return True


def require_causal(batch: Any) -> None:
    if batch.causal is not True:
        raise NotImplementedError("attnjit's backends read a KV cache only with a causal mask")
