"""Makes Transformers' continuous batching read and write its cache through page tables.

Transformers has no hook for that. It admits only implementations that it knows, and gathers the
keys and values of every step that holds a prompt. So this wraps a few of its functions, and each
wrapper leaves other implementations as they were.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor
from transformers.generation.continuous_batching import cache as paged
from transformers.generation.continuous_batching import (
    continuous_api,
    initialization,
    input_outputs,
)
from transformers.generation.continuous_batching.cache_allocators import (
    FullAttentionCacheAllocator,
    SlidingAttentionCacheAllocator,
)

import attnjit
from attnjit.transformers._step import NAME, STEP, Step


def _is_ours(config: Any) -> bool:
    return getattr(config, "_attn_implementation", None) == NAME


def _wrapping(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Puts a function in that attribute's place. Its first argument is the function it replaces."""
    original = getattr(owner, name)

    def install(wrapper: Callable[..., Any]) -> None:
        setattr(owner, name, wraps(original)(lambda *x, **named: wrapper(original, *x, **named)))

    return install


@dataclass
class _Shared:
    """What is made once for a step's layers of one kind."""

    q_starts: Tensor
    kv_lengths: Tensor
    plan: attnjit.StepPlan = field(default_factory=attnjit.StepPlan)
    layers: set[int] = field(default_factory=set)  # that have used it


class _Pages(FullAttentionCacheAllocator):
    """Gives a layer pools of its own pages, one from each block.

    Transformers' pools span all pages of all layers, so that those of keys and values overlap.
    """

    shared: _Shared | None = None

    def shared_by(self, layer_idx: int, q_starts: Tensor, kv_starts: Tensor) -> _Shared:
        """Each step has its own offsets, but a graph's warm-up and its capture have the same."""
        shared = self.shared
        if shared is None or shared.q_starts is not q_starts or layer_idx in shared.layers:
            shared = self.shared = _Shared(q_starts, kv_starts.diff())
        shared.layers.add(layer_idx)
        return shared

    def get_cache_for_block_table(self, layer_idx: int) -> tuple[Tensor, Tensor]:
        keys, values = self._kv_page_views[layer_idx]
        step = self.block_physical_stride // self.tokens_per_page
        return keys[::step], values[::step]

    def fill_block_table(
        self, request_id: str, past_length: int, query_length: int, block_table: Any
    ) -> None:
        blocks = self.block_table[request_id]
        block_table[: len(blocks)] = blocks


class _PageRing(_Pages, SlidingAttentionCacheAllocator):
    """A sliding window's cache that a step can write to first and then read in place.

    Transformers' ring is as long as the window, so a step overwrites keys that its first queries
    see. This one also has room for the longest step, and is whole pages long, so that a page table
    can list its keys in order. Transformers takes that length for its `sliding_window`.
    """

    supports_block_table = True
    update = FullAttentionCacheAllocator.update

    def __init__(self, longest_step: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.window, page = self.sliding_window, self.tokens_per_page
        reach = (page - 1) + (self.window - 1) + longest_step
        self.sliding_window = -(-reach // page) * page

    def _first_key(self, past_length: int) -> int:
        """The start of the first page that the step's first query sees."""
        first: int = max(past_length - self.window + 1, 0)
        return first - first % int(self.tokens_per_page)

    def get_seqlen_k(self, past_length: int, query_length: int) -> int:
        return past_length + query_length - self._first_key(past_length)

    def get_read_indices(self, request_id: str, past_length: int, query_length: int) -> list[int]:
        first, count = self._first_key(past_length), self.get_seqlen_k(past_length, query_length)
        return self._token_indices_to_physical_indices(request_id, first, count)

    def fill_block_table(
        self, request_id: str, past_length: int, query_length: int, block_table: Any
    ) -> None:
        page, blocks = self.tokens_per_page, self.block_table[request_id]
        starts = range(self._first_key(past_length), past_length + query_length, page)
        ring = [blocks[start % self.sliding_window // page] for start in starts]
        block_table[: len(ring)] = ring


@_wrapping(continuous_api.ContinuousBatchingManager, "switch_to_cb_friendly_attn")
def _keep_the_implementation(original: Any, manager: Any, model: Any, *x: Any, **named: Any) -> Any:
    return None if _is_ours(model.config) else original(manager, model, *x, **named)


@_wrapping(initialization, "is_flash_attention_requested")
def _needs_no_mask(original: Any, config: Any = None, *x: Any, **named: Any) -> Any:
    """That is what makes CUDA graphs and asynchronous steps the default."""
    return _is_ours(config) or original(config, *x, **named)


@_wrapping(initialization, "ensure_block_table_is_available")
def _keep_the_page_table(original: Any, config: Any, *x: Any, **named: Any) -> Any:
    return None if _is_ours(config) else original(config, *x, **named)


@_wrapping(paged.PagedAttentionCache, "_create_allocator")
def _create_allocator(
    original: Any, cache: Any, settings: Any, kind: str, index: int, layers: Any, shapes: Any
) -> Any:
    is_sliding = kind == _PageRing.layer_type
    is_latent = not is_sliding and getattr(cache.config, "kv_lora_rank", None) is not None
    if not _is_ours(cache.config) or is_latent:
        return original(cache, settings, kind, index, layers, shapes)
    create: Any = partial(_PageRing, cache.max_batch_tokens) if is_sliding else _Pages
    return create(
        index=index,
        config=cache.config,
        cached_tensor_meta=shapes,
        cache_dtype=cache.dtype,
        page_size=settings.page_size,
        layer_indices=layers,
        allow_block_sharing=settings.allow_block_sharing,
    )


@_wrapping(input_outputs.ContinuousBatchingIOs, "prepare_batch_tensors")
def _page_prompts_too(
    original: Any,
    buffers: Any,
    requests_in_batch: list[Any],
    logits_processors: Any,
    use_block_table: bool,
    *x: Any,
    **named: Any,
) -> Any:
    if _is_ours(buffers.config) and not use_block_table:
        ends = (each.state.position_offset + each.query_length for each in requests_in_batch)
        use_block_table = max(ends, default=0) <= buffers.cache.max_block_table_length
    return original(buffers, requests_in_batch, logits_processors, use_block_table, *x, **named)


@_wrapping(input_outputs.ContinuousBatchingIOs, "get_model_kwargs")
def _tell_prompts_from_decoding(original: Any, buffers: Any, *x: Any, **named: Any) -> Any:
    """The user's settings for graphs and compiling go by this length, which a table resets to 1."""
    keywords = original(buffers, *x, **named)
    if _is_ours(buffers.config):
        keywords["max_length_q"] = buffers.max_length_q
    return keywords


@_wrapping(paged.PagedAttentionCache, "update")
@torch.compiler.disable  # type: ignore[untyped-decorator]
def _append(
    original: Any, cache: Any, key_states: Tensor, value_states: Tensor, layer_idx: int, kwargs: Any
) -> tuple[Tensor, Tensor]:
    """Leaves a `Step` in `kwargs`, which the model hands to the attention function."""
    key, value = original(cache, key_states, value_states, layer_idx, kwargs)
    if not _is_ours(cache.config):
        return key, value
    allocator = cache.layer_to_allocator[layer_idx]
    window = (allocator.window - 1, 0) if isinstance(allocator, _PageRing) else None
    options = {"causal": "bottom-right", "window": window, "q_starts": kwargs["cu_seq_lens_q"]}
    if kwargs.get("block_table") is None:  # Transformers has gathered the keys and values.
        kwargs[STEP] = Step(options | {"kv_starts": kwargs["cu_seq_lens_k"]})
        return key, value

    pools = kwargs["k_cache"], kwargs["v_cache"]
    shared = allocator.shared_by(layer_idx, options["q_starts"], kwargs["cu_seq_lens_k"])
    pages = {"page_table": kwargs["block_table"], "kv_lengths": shared.kv_lengths}
    new = key.transpose(1, 2), value.transpose(1, 2)
    attnjit.append_kv(*new, *pools, q_starts=options["q_starts"], **pages)
    kwargs[STEP] = Step(options | pages, (key, value), pools, shared.plan)
    return key, value
