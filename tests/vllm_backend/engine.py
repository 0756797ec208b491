"""One of vLLM's attention layers, stepped as its model runner does it, in the host's memory."""

import itertools

import torch
import vllm.platforms
from vllm.platforms.interface import DeviceCapability, Platform, PlatformEnum


class EmulatedPlatform(Platform):
    """Like vLLM's CUDA platform, it has the chosen backend validate each layer's configuration."""

    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dispatch_key = "CPU"

    @classmethod
    def get_attn_backend_cls(cls, selected_backend, attn_selector_config, num_heads=None):
        reasons = selected_backend.get_class().validate_configuration(
            device_capability=DeviceCapability(9, 0), **attn_selector_config._asdict()
        )
        if reasons:
            raise ValueError(reasons)
        return selected_backend.get_path()

    @classmethod
    def get_mla_prefill_backend_cls(cls, _):
        """The layer makes one, which must go unused."""
        return type("Unused", (), {"get_name": lambda: "none", "__init__": lambda *_, **__: None})


vllm.platforms.current_platform = EmulatedPlatform()  # before the modules that import it

# ruff: noqa: E402
from vllm.config import AttentionConfig, CacheConfig, VllmConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention, MLAAttention
from vllm.plugins import load_general_plugins
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata
from vllm.v1.kv_cache_interface import (
    KVCacheTensor,
    compute_layout_strides,
    create_kv_cache_views,
)
from vllm.v1.kv_cache_layout import KVCacheLayout

from tests.support.checks import noise

__all__ = ["AttentionConfig", "load_general_plugins", "set_forward_context"]

LATENT_HEADS = 16
_NAME = "model.layers.1.attention"
_PAGE, _PAGES_EACH = 16, 5
_REQUESTS, _TOKENS = 4, 104  # to which a graph's steps are padded


class Served:
    """A layer, with its cache, its builder, and the buffers that a graph would read."""

    def __init__(self, config, layer, layout):
        self.config, self.layer = config, layer
        cached, pages = layer.get_kv_cache_config(config), 1 + _REQUESTS * _PAGES_EACH
        spec = cached and cached.spec
        if spec:
            layer_stride, block_stride, *_ = compute_layout_strides(spec, pages, 2, layout)
            size = 2 * pages * spec.page_size_bytes
            tensor = KVCacheTensor(
                size=size, layers=["", _NAME], layer_stride=layer_stride, block_stride=block_stride
            )
            nans = torch.full((size,), -1, dtype=torch.int8)
            layer.bind_kv_cache(create_kv_cache_views(nans, spec, pages, layout, tensor)[1])
        self.builder = layer.attn_backend.get_builder_cls()(spec, [_NAME], config, "cpu")
        self.pages = torch.arange(pages - 1, 0, -1).view(_PAGES_EACH, _REQUESTS).T
        self.starts = torch.zeros(_REQUESTS + 1, dtype=torch.int32)
        self.lengths = torch.zeros(_REQUESTS, dtype=torch.int32)
        self.table = torch.zeros(_REQUESTS, _PAGES_EACH, dtype=torch.int32)
        self.slots = torch.zeros(_TOKENS, dtype=torch.int64)

    def batch(self, counts, before=(0, 0, 0), pads=True):
        """Fills the buffers. A page that is unused, or behind the window, is the null page, 0."""
        self.starts.fill_(sum(counts))[: len(counts) + 1] = torch.tensor(
            [0, *itertools.accumulate(counts)]
        )
        self.lengths.zero_(), self.table.zero_(), self.slots.fill_(-1)
        for s, (count, first) in enumerate(zip(counts, before, strict=False)):
            end = self.lengths[s] = first + count
            oldest = max(first + 1 - (self.layer.sliding_window or first + 1), 0)
            live = slice(oldest // _PAGE, -(-end // _PAGE))
            self.table[s, live] = self.pages[s, live]
            positions = torch.arange(first, end)
            slots = self.pages[s, positions // _PAGE] * _PAGE + positions % _PAGE
            self.slots[self.starts[s] : self.starts[s + 1]] = slots
        requests, tokens = (_REQUESTS, _TOKENS) if pads else (len(counts), sum(counts))
        return CommonAttentionMetadata(
            query_start_loc=self.starts[: requests + 1],
            query_start_loc_cpu=self.starts[: requests + 1].clone(),
            seq_lens=self.lengths[:requests],
            num_reqs=requests,
            num_actual_tokens=tokens,
            max_query_len=max(counts),
            max_seq_len=int(self.lengths.max()),
            block_table_tensor=self.table[:requests],
            slot_mapping=self.slots[:tokens],
        )

    def run(self, requests, steps, pads=True):
        """Each request's output, from its inputs and its count of tokens in each step."""
        before, outs = [0] * len(requests), [[] for _ in requests]
        for counts in steps:
            batch = self.batch(counts, before, pads)
            spans = [slice(first, first + n) for first, n in zip(before, counts, strict=True)]
            inputs = [self._packed(x, spans, batch) for x in zip(*requests, strict=True)]
            metadata = {_NAME: self.builder.build(0, batch)}
            shape = batch.num_actual_tokens, self.layer.num_heads * self._value_size()
            with set_forward_context(
                metadata, self.config, slot_mapping={_NAME: batch.slot_mapping}
            ):
                out = self.layer(*inputs, output_shape=shape)
            for own, rows in zip(outs, out[: sum(counts)].split(counts), strict=True):
                own.append(rows)
            before = [span.stop for span in spans]
        return [torch.cat(own) for own in outs]

    def _value_size(self):
        return getattr(self.layer, "v_head_dim", None) or self.layer.head_size_v

    @staticmethod
    def _packed(tensors, spans, batch):
        rows = torch.cat([x[span] for x, span in zip(tensors, spans, strict=True)])
        spare = rows.new_full((batch.num_actual_tokens - len(rows), *rows.shape[1:]), torch.nan)
        return torch.cat([rows, spare])


def _served(backend, cache_type, layout, make_layer):
    cache = CacheConfig(
        block_size=_PAGE, cache_dtype="bfloat16" if cache_type == "auto" else cache_type
    )
    config = VllmConfig(cache_config=cache, attention_config=AttentionConfig(backend=backend))
    with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16):
        layer = make_layer(cache_config=cache, prefix=_NAME)
        layer.process_weights_after_loading()
        return Served(config, layer, KVCacheLayout[layout])


def ordinary(cache_type="auto", layout="LBNHC", **settings):
    """Four heads of size 64, in two groups."""
    return _served(
        "ATTNJIT", cache_type, layout, lambda **x: Attention(4, 64, 0.125, 2, **settings, **x)
    )


def latent(cache_type="auto", rotated=64, selects=False, backend="ATTNJIT_MLA"):
    """Keys and values of size 32 come from a latent of 512; with `selects`, as its columns."""
    projection = torch.nn.Linear(512, LATENT_HEADS * 64, bias=False, dtype=torch.bfloat16)
    weight = torch.eye(512).repeat(2, 1) if selects else noise(LATENT_HEADS * 64, 512) / 512**0.5
    projection.weight.copy_(weight)
    projection.quant_method = None
    sizes = LATENT_HEADS, (32 + rotated) ** -0.5, 32, rotated, 32, None, 512
    return _served(backend, cache_type, "LBNHC", lambda **x: MLAAttention(*sizes, projection, **x))
