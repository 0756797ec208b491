"""The backend for latent attention (MLA).

vLLM's own backends expand a prompt's keys for each head, and attend to the latent rows only when
decoding. Where a batch divides is then a number on the host. Here every token counts as decoding,
which costs prompts more arithmetic, but needs one graph and gives one result however they are cut.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.attention.mla_attention import (
    MLACommonDecodeMetadata,
    MLACommonMetadata,
)
from vllm.v1.attention.backend import MLAAttentionImpl

import attnjit
from attnjit.vllm._shared import BackendBase, BuilderBase, PagedLayer, SharedPlan, require_causal


@dataclass
class _Pages(MLACommonDecodeMetadata):
    block_table: Tensor
    seq_lens: Tensor
    dcp_tot_seq_lens: None = None
    plan: SharedPlan = field(default_factory=SharedPlan)


class Builder(BuilderBase):
    def describe(self, batch: Any) -> Any:
        require_causal(batch)
        return MLACommonMetadata(
            num_reqs=batch.num_reqs,
            max_query_len=batch.max_query_len,
            max_seq_len=batch.max_seq_len,
            num_actual_tokens=batch.num_actual_tokens,
            query_start_loc=batch.query_start_loc,
            slot_mapping=batch.slot_mapping,
            num_decodes=batch.num_reqs,
            num_decode_tokens=batch.num_actual_tokens,
            num_prefills=0,
            decode=_Pages(batch.block_table_tensor, batch.seq_lens),
        )


class Impl(PagedLayer, MLAAttentionImpl):
    supports_pcp = False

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
        attn_type: str,
        kv_sharing_target_layer_name: str | None,
        *,
        kv_lora_rank: int,
        sinks: Tensor | None = None,
        **projections: Any,  # which the layer applies itself
    ) -> None:
        sizes = num_heads, head_size, scale, num_kv_heads
        super().__init__(
            *sizes, alibi_slopes, sliding_window, kv_cache_dtype, logits_soft_cap, sinks
        )
        self.kv_lora_rank = kv_lora_rank

    def pools_of(self, cache: Tensor) -> tuple[Tensor, Tensor]:
        """vLLM's cache is [pages, page size, the latent and then the rotated key]."""
        rows = self.typed(cache).unsqueeze(2)
        return rows, rows[..., : self.kv_lora_rank]

    def scales_of(self, layer: Any) -> tuple[Tensor, Tensor]:
        return layer._k_scale, layer._k_scale

    def write_nothing(self, layer: Any, slots: Tensor) -> None:
        row = slots.new_zeros((1, self.head_size), dtype=layer.act_dtype)
        latent, rotated = row[:, : self.kv_lora_rank], row[:, None, self.kv_lora_rank :]
        self.do_kv_cache_update(
            latent, rotated, layer.kv_cache, slots, self.kv_cache_dtype, layer._k_scale
        )

    def do_kv_cache_update(
        self,
        kv_c_normed: Tensor,
        k_pe: Tensor,
        kv_cache: Tensor,
        slot_mapping: Tensor,
        kv_cache_dtype: str,
        k_scale: Tensor,
        skip_scale: bool = False,  # says that the scale is one
    ) -> None:
        if kv_cache.numel() == 0:
            return
        slots = slot_mapping.flatten()
        rows, latents = self.pools_of(kv_cache)
        latent, rotated = kv_c_normed[None, : len(slots), None], k_pe[None, : len(slots)]
        scales = self.scale_options(k_scale, k_scale)
        if self.kv_lora_rank == self.head_size:
            scales.pop("v_scale", None)
            attnjit.append_kv(latent, None, rows, None, slots=slots, **scales)
        else:  # A row's two parts are written as a key and a value would be, and so never joined.
            rest = rows[..., self.kv_lora_rank :]
            attnjit.append_kv(latent, rotated, latents, rest, slots=slots, **scales)

    def forward_mqa(
        self,
        q: Tensor | tuple[Tensor, Tensor],
        kv_c_and_k_pe_cache: Tensor,
        attn_metadata: Any,
        layer: Any,
    ) -> tuple[Tensor, None]:
        if isinstance(q, tuple):
            q = torch.cat(q, -1) if q[1].numel() else q[0]
        pages = attn_metadata.decode
        options = self.paged_options(
            layer, attn_metadata.query_start_loc, pages.seq_lens, pages.block_table
        )
        k, v = self.pools_of(kv_c_and_k_pe_cache)
        return attnjit.attention(q[None], k, v, plan=pages.plan.used_by(layer), **options)[0], None


class Backend(BackendBase):
    @staticmethod
    def get_name() -> str:
        return "ATTNJIT_MLA"

    @staticmethod
    def get_impl_cls() -> type[Impl]:
        return Impl

    @staticmethod
    def get_builder_cls() -> type[Builder]:
        return Builder

    @classmethod
    def get_supported_head_sizes(cls) -> list[int]:
        return [512, 576]

    @classmethod
    def is_mla(cls) -> bool:
        return True
