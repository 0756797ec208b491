"""Small models with attn_implementation="attnjit", against their stock attention."""

import copy
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch

transformers = pytest.importorskip("transformers")
pytest.importorskip("attnjit.transformers")
timed = pytest.importorskip("tools.scoreboard.models")

SMALL = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2, "vocab_size": 50}
SMALL |= {"initializer_range": 0.2, "bos_token_id": 1, "eos_token_id": None, "pad_token_id": 0}
DECODER = SMALL | {"intermediate_size": 32, "num_key_value_heads": 1, "head_dim": 16}
MODELS = {
    "gpt2": ("CausalLM", SMALL),
    "llama": ("CausalLM", DECODER),
    "mistral": ("CausalLM", DECODER | {"sliding_window": 5}),
    "gemma2": ("CausalLM", DECODER | {"sliding_window": 5, "attn_logit_softcapping": 1.0}),
    "bert": ("MaskedLM", SMALL | {"intermediate_size": 32}),
    "modernbert": ("MaskedLM", SMALL | {"intermediate_size": 32, "local_attention": 8}),
    "vit": ("ImageClassification", SMALL | {"intermediate_size": 32, "image_size": 64}),
}


def models_of(name, device):
    """With attnjit in float32, and stock."""
    task, fields = MODELS[name]
    config = transformers.AutoConfig.for_model(name, **fields)
    build = getattr(transformers, f"AutoModelFor{task}").from_config
    torch.manual_seed(0)
    stock = build(copy.deepcopy(config), attn_implementation="eager")
    ours = build(config, attn_implementation="attnjit")
    ours.load_state_dict(stock.state_dict())
    return ours.to(device).eval(), stock.to(device).eval()


def batch_of(name, device):
    generator = torch.Generator().manual_seed(1)
    if name == "vit":
        return {"pixel_values": torch.randn(2, 3, 64, 64, generator=generator).to(device)}
    mask = torch.ones(2, 17, dtype=torch.long, device=device)
    mask[1, slice(4) if MODELS[name][0] == "CausalLM" else slice(11, None)] = 0
    tokens = torch.randint(2, 50, (2, 17), generator=generator).to(device)
    return {"input_ids": tokens, "attention_mask": mask}


def trained(model, batch):
    """The logits of all but the padding, and every parameter's gradient."""
    logits = model(**batch).logits
    if batch.get("attention_mask") is not None and batch["attention_mask"].dim() == 2:
        logits = logits[batch["attention_mask"].bool()]
    return logits, torch.autograd.grad(logits.square().mean(), list(model.parameters()))


def assert_models_match(ours, stock, batch):
    torch.testing.assert_close(trained(ours, batch), trained(stock, batch), atol=1e-4, rtol=1e-3)


@contextmanager
def expecting_calls(count):
    """Equal results alone could mean that attnjit never ran."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        yield
    assert [event.name for event in profile.events()].count("_Attention") == count


@pytest.mark.parametrize("name", MODELS)
def test_logits_and_gradients(name, device):
    ours, stock = models_of(name, device)
    batch = batch_of(name, device)
    assert_models_match(ours, stock, batch)
    with expecting_calls(2):
        ours(**batch)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name", ["gpt2", "llama", "mistral"])
def test_greedy_tokens(name, cache, device):
    options = {"max_new_tokens": 8, "do_sample": False, "cache_implementation": cache}
    options |= {"return_dict_in_generate": True, "output_logits": True, "disable_compile": True}
    found, expected = (
        x.generate(**batch_of(name, device), **options) for x in models_of(name, device)
    )
    assert torch.equal(found.sequences, expected.sequences)
    torch.testing.assert_close(found.logits, expected.logits, atol=1e-4, rtol=1e-3)


def test_packed_sequences_and_a_mask_of_the_callers(device):
    ours, stock = models_of("llama", device)
    tokens = batch_of("llama", device)["input_ids"][:1]
    positions = torch.cat([torch.arange(6), torch.arange(11)]).to(device)[None]
    packed = {"input_ids": tokens, "position_ids": positions, "use_cache": False}
    assert_models_match(ours, stock, packed)
    starts = torch.tensor([0, 6, 17], device=device)
    assert_models_match(ours, stock, packed | {"cu_seq_lens_q": starts, "cu_seq_lens_k": starts})
    bias = torch.randn(1, 1, 17, 17, device=device)
    assert_models_match(ours, stock, {"input_ids": tokens, "attention_mask": bias})


def test_a_model_compiles_whole(device):
    ours, stock = models_of("mistral", device)
    ours.compile(fullgraph=True, backend="aot_eager")
    assert_models_match(ours, stock, batch_of("mistral", device) | {"use_cache": False})


def test_a_model_that_adds_its_mask_itself_gets_the_matrix(device, monkeypatch):
    monkeypatch.setitem(MODELS, "bloom", ("CausalLM", SMALL))
    assert_models_match(*models_of("bloom", device), batch_of("bloom", device))


def test_a_mask_becomes_a_matrix_only_when_used_and_keeps_what_is_written(device):
    ours, stock = models_of("llama", device)
    batch = batch_of("llama", device)

    def hide_a_key(_, arguments, keywords):
        mask = keywords["attention_mask"]
        assert torch.is_tensor(mask) or mask.to(device, non_blocking=True).built is None
        mask[..., 9:, 5].fill_(-1e9)

    for model in ours, stock:
        model.model.layers[0].register_forward_pre_hook(hide_a_key, with_kwargs=True)
    assert_models_match(ours, stock, batch)


def test_a_mask_that_is_too_short_is_refused(device):
    ours, _ = models_of("llama", device)
    batch = batch_of("llama", device)
    with pytest.raises(ValueError, match="broadcasts to"):
        ours(batch["input_ids"], batch["attention_mask"][:, 9:], use_cache=False)


def test_attention_weights_are_refused(device):
    ours, _ = models_of("llama", device)
    with pytest.raises(NotImplementedError, match="output_attentions"):
        ours(**batch_of("llama", device), output_attentions=True)


@pytest.mark.parametrize("described", timed.MODELS, ids=lambda x: x.name)
def test_the_timed_models_train_under_autocast(described, device):
    fields = MODELS[described.name][1]
    small = replace(described, batch=2, length=described.length and 17, fields=fields)
    torch.manual_seed(0)
    model = small.build(device)
    batch = small.inputs(model.config, device)
    with expecting_calls(fields["num_hidden_layers"]):
        assert timed.gradient_gap(model, batch) < 0.05
