"""The backend for attention with separate keys and values."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from vllm.v1.attention.backend import AttentionImpl, AttentionType

import attnjit
from attnjit.vllm._shared import BackendBase, BuilderBase, PagedLayer, SharedPlan, require_causal

_ENCODERS = AttentionType.ENCODER, AttentionType.ENCODER_ONLY
_LARGEST_HEAD = 512


@dataclass
class Metadata:
    """Under the names that vLLM's own backends use."""

    num_actual_tokens: int
    query_start_loc: Tensor
    seq_lens: Tensor
    block_table: Tensor
    causal: bool | Tensor
    plan: SharedPlan = field(default_factory=SharedPlan)


class Builder(BuilderBase):
    def describe(self, batch: Any) -> Metadata:
        return Metadata(
            batch.num_actual_tokens,
            batch.query_start_loc,
            batch.seq_lens,
            batch.block_table_tensor,
            batch.causal,
        )


class Impl(PagedLayer, AttentionImpl):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int | None = None,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        sinks: Tensor | None = None,
    ) -> None:
        sizes = num_heads, head_size, scale, num_kv_heads or num_heads
        super().__init__(
            *sizes, alibi_slopes, sliding_window, kv_cache_dtype, logits_soft_cap, sinks
        )
        self.attn_type = attn_type

    def pools_of(self, cache: Tensor) -> tuple[Tensor, Tensor]:
        """vLLM's cache is [pages, heads, page size, a key and then its value]."""
        rows = self.typed(cache).transpose(1, 2)
        return rows[..., : self.head_size], rows[..., self.head_size :]

    def scales_of(self, layer: Any) -> tuple[Tensor, Tensor]:
        return layer._k_scale, layer._v_scale

    def write_nothing(self, layer: Any, slots: Tensor) -> None:
        key, value = (
            slots.new_zeros((1, self.num_kv_heads, size), dtype=layer.act_dtype)
            for size in (self.head_size, layer.head_size_v)
        )
        self.do_kv_cache_update(layer, key, value, layer.kv_cache, slots)

    def prepare(self, layer: Any) -> bool:
        if self.attn_type not in _ENCODERS:
            return super().prepare(layer)
        empty = layer._k_scale.new_empty
        q, k, v = (
            empty((1, 1, heads, size), dtype=layer.act_dtype)
            for heads, size in (
                (self.num_heads, self.head_size),
                (self.num_kv_heads, self.head_size),
                (self.num_kv_heads, layer.head_size_v),
            )
        )
        attnjit.prepare(q, k, v, **self._encoder_options(empty(2, dtype=torch.int32).zero_()))
        return True

    def _encoder_options(self, starts: Tensor) -> dict[str, Any]:
        return self.options | {"sinks": self.sinks, "q_starts": starts, "kv_starts": starts}

    def do_kv_cache_update(
        self, layer: Any, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        if self.attn_type in _ENCODERS or kv_cache.numel() == 0:
            return
        count = slot_mapping.shape[0]
        attnjit.append_kv(
            key[None, :count],
            value[None, :count],
            *self.pools_of(kv_cache),
            slots=slot_mapping,
            **self.scale_options(*self.scales_of(layer)),
        )

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Metadata | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        if output_scale is not None or output_block_scale is not None:
            raise NotImplementedError("attnjit's backends do not quantise their output")
        batch = attn_metadata
        if batch is None:  # vLLM is measuring the model's memory.
            return output.zero_()
        used = None, slice(batch.num_actual_tokens)
        if self.attn_type in _ENCODERS:
            k, v = key[used], value[used]
            options = self._encoder_options(batch.query_start_loc)
        else:
            require_causal(batch)
            k, v = self.pools_of(kv_cache)
            options = self.paged_options(
                layer, batch.query_start_loc, batch.seq_lens, batch.block_table
            )
        plan = batch.plan.used_by(layer)
        attnjit.attention(query[used], k, v, out=output[used], plan=plan, **options)
        return output


class Backend(BackendBase):
    forward_includes_kv_cache_update = False

    @staticmethod
    def get_name() -> str:
        return "ATTNJIT"

    @staticmethod
    def get_impl_cls() -> type[Impl]:
        return Impl

    @staticmethod
    def get_builder_cls() -> type[Builder]:
        return Builder

    @classmethod
    def supports_head_size(cls, head_size: int) -> bool:
        return head_size % 16 == 0 and head_size <= _LARGEST_HEAD

    @classmethod
    def supports_head_size_v(cls, head_size: int, head_size_v: int) -> bool:
        return cls.supports_head_size(head_size_v)

    @classmethod
    def supports_per_head_quant_scales(cls) -> bool:
        return True

    @classmethod
    def supports_attn_type(cls, attn_type: str) -> bool:
        return attn_type in (AttentionType.DECODER, *_ENCODERS)
