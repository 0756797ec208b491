"""A cache that is warmed with a shipped manifest has every kernel that the model's calls need.

Warming takes minutes of one core, so these record the calls, and count their kernels instead. The C
example's test warms a cache for real.
"""

import json
import re
from contextlib import suppress

import pytest
import torch

import attnjit
from tests.support.checks import noise
from tests.support.deployment import write_manifest


def calls_in(manifest):
    return json.loads(re.sub(r"^\s*//.*", "", manifest.read_text(), flags=re.MULTILINE))["calls"]


@pytest.fixture
def recorded(tmp_path):
    yield tmp_path / "recorded.json"
    attnjit.configure_cache()


@pytest.fixture
def assert_covered(root, tmp_path, recorded):
    """Adding the recorded calls to the manifest must add no kernel."""

    def kernels_of(calls):
        settings = {"architectures": "sm_90a", "directory": tmp_path, "dry_run": True}
        return attnjit.warm(write_manifest(tmp_path, *calls), **settings)["kernels"]

    def check(name, count):
        shipped, made = calls_in(root / f"examples/manifests/{name}.json"), calls_in(recorded)
        assert len(made) >= count
        assert kernels_of(shipped + made) == kernels_of(shipped), made

    return check


def record_a_step(recorded, q, pools, latent=False):
    """A prompt and a decoded token. A call is recorded even if its kernel is not cached."""
    attnjit.configure_cache(directory=recorded.parent / "empty", compile=False, record=recorded)
    pages = {"q_starts": [0, 63, 64], "kv_lengths": [63, 9], "page_table": [[0] * 4, [1] * 4]}
    new = q[:, :, :1]
    with suppress(attnjit.NotCachedError):
        attnjit.append_kv(
            new, None if latent else new, pools[0], None if latent else pools[1], **pages
        )
    with suppress(attnjit.NotCachedError):
        attnjit.attention(q, *pools, causal="bottom-right", **pages)


def test_llama_covers_the_c_examples_step(device, recorded, assert_covered):
    pools = noise(2, 2, 16, 1, 128, device=device)
    record_a_step(recorded, noise(1, 64, 8, 128, device=device), pools)
    assert_covered("llama", 2)


def test_llama_covers_left_padded_generation(device, recorded, assert_covered):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("attnjit.transformers")
    sizes = {"hidden_size": 128, "intermediate_size": 32, "vocab_size": 50, "eos_token_id": None}
    config = transformers.LlamaConfig(
        num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=1, **sizes
    )
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="attnjit")
    kept = torch.arange(17, device=device) >= torch.tensor([[0], [4]], device=device)
    attnjit.configure_cache(record=recorded)
    for cache in "dynamic", "static":
        settings = {"max_new_tokens": 2, "cache_implementation": cache, "disable_compile": True}
        model.to(device, torch.bfloat16).generate(kept.long(), attention_mask=kept, **settings)
    assert all("key_mask" in call["with"] for call in calls_in(recorded))
    assert_covered("llama", 2)


@pytest.mark.parametrize("cache_type", [torch.bfloat16, torch.float8_e4m3fn])
def test_deepseek_covers_latent_steps_and_expanded_prompts(
    device, recorded, assert_covered, cache_type
):
    rows = noise(2, 16, 1, 576, device=device).to(cache_type)
    record_a_step(recorded, noise(1, 64, 16, 576, device=device), (rows, rows[..., :512]), True)
    q, v = noise(1, 64, 2, 192, device=device), noise(1, 64, 2, 128, device=device)
    for causal in None, "bottom-right":
        with suppress(attnjit.NotCachedError):
            attnjit.attention(q, q, v, causal=causal, q_starts=[0, 9, 64], kv_starts=[0, 9, 64])
    assert_covered("deepseek", 4)
