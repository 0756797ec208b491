"""Small models with attn_implementation="attnjit", against their stock attention."""

import copy
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import pytest
import torch

transformers = pytest.importorskip("transformers")
adapter = pytest.importorskip("attnjit.transformers")
masking = pytest.importorskip("transformers.masking_utils")
timed = pytest.importorskip("tools.scoreboard.models")
measured = pytest.importorskip("tools.scoreboard.packed")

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
# Its second layer keeps the real head size, whose kernels take too long to compile in every type.
GEMMA4 = DECODER | {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA4 |= {"vocab_size_per_layer_input": 50, "hidden_size_per_layer_input": 8}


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


def assert_generations_match(ours, stock, batch, **own_options):
    options = {"max_new_tokens": 8, "do_sample": False, "disable_compile": True}
    options |= {"return_dict_in_generate": True, "output_logits": True}
    found = ours.generate(**batch, **options | own_options)
    expected = stock.generate(**batch, **options)
    assert torch.equal(found.sequences, expected.sequences)
    torch.testing.assert_close(found.logits, expected.logits, atol=1e-4, rtol=1e-3)


def packed_batch(device, *rows):
    """Each row has the lengths of its sequences, which sum to 17."""
    positions = torch.stack([torch.cat([torch.arange(n) for n in row]) for row in rows])
    tokens = batch_of("llama", device)["input_ids"][: len(rows)]
    return {"input_ids": tokens, "position_ids": positions.to(device), "use_cache": False}


def offsets(device, *starts):
    return dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), torch.tensor(starts, device=device))


@contextmanager
def expecting_calls(count, name="_Attention"):
    """Equal results alone could mean that attnjit never ran."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        yield
    assert [event.name for event in profile.events()].count(name) == count


@pytest.fixture
def no_matrix(monkeypatch):
    """Stock attention keeps its own reference to that function."""
    monkeypatch.setattr(masking, "eager_mask", lambda **_: pytest.fail("a matrix was made"))


@pytest.fixture
def calls(monkeypatch):
    """The options of each call of attnjit's."""
    found, attend = [], adapter.attend

    def recording(q, k, v, options, wants_lse):
        found.append(options)
        return attend(q, k, v, options, wants_lse)

    monkeypatch.setattr(adapter, "attend", recording)
    return found


@pytest.mark.parametrize("name", MODELS)
def test_logits_and_gradients(name, device, no_matrix):
    ours, stock = models_of(name, device)
    batch = batch_of(name, device)
    assert_models_match(ours, stock, batch)
    with expecting_calls(2):
        ours(**batch)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name", ["gpt2", "llama", "mistral"])
def test_greedy_tokens(name, cache, device, no_matrix):
    batch = batch_of(name, device)
    assert_generations_match(*models_of(name, device), batch, cache_implementation=cache)


@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_a_static_cache_becomes_lengths(name, device, no_matrix, calls):
    """Mistral's cache of five keys is part full, then overflows, and then rolls."""
    ours, stock = models_of(name, device)
    tokens = batch_of(name, device)["input_ids"]
    kept = torch.ones_like(tokens)
    kept[1, 0] = 0
    cache = transformers.StaticCache(ours.config, 17)
    with torch.no_grad():
        expected = stock(tokens, kept).logits
        ours(tokens[:, :2], kept[:, :2], cache=cache)
        for start, end in (2, 3), (3, 4), (4, 7), (7, 8):
            waits = expecting_calls(0, "aten::item") if end - start == 1 else nullcontext()
            with waits:
                found = ours(tokens[:, start:end], kept[:, :end], cache=cache).logits
            torch.testing.assert_close(found, expected[:, start:end], atol=1e-4, rtol=1e-3)
    lengths = [x["kv_lengths"].tolist() for x in calls[::2] if "kv_lengths" in x]
    assert lengths == [[n, n] for n in {"llama": (3, 4, 7, 8), "mistral": (3, 4, 5)}[name]]


def test_one_graph_serves_a_static_caches_steps(device, no_matrix):
    graphs = []
    compiled = transformers.CompileConfig(
        fullgraph=True, mode=None, backend=lambda graph, _: graphs.append(graph) or graph
    )
    compiled._compile_all_devices = True
    options = {"cache_implementation": "static", "disable_compile": False}
    batch = batch_of("llama", device)
    assert_generations_match(*models_of("llama", device), batch, compile_config=compiled, **options)
    assert len(graphs) == 1


@pytest.mark.gpu
def test_a_cuda_graph_serves_a_static_caches_steps(device, no_matrix):
    ours, stock = models_of("llama", device)
    tokens = batch_of("llama", device)["input_ids"]
    kept, token = torch.ones_like(tokens), tokens[:, 9:10].clone()
    kept[1, :4] = 0
    cache, graph = transformers.StaticCache(ours.config, 17), torch.cuda.CUDAGraph()
    with torch.no_grad():
        expected = stock(tokens, kept).logits
        ours(tokens[:, :9], kept, cache=cache)
        ours(token, kept, cache=cache)
        with torch.cuda.graph(graph):
            found = ours(token, kept, cache=cache).logits
    for place in range(10, 17):
        token.copy_(tokens[:, place, None])
        graph.replay()
        torch.testing.assert_close(found[:, 0], expected[:, place], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("rows", "starts"),
    [([(6, 11)], [0, 6, 17]), ([(17,), (1, 9, 7)], [0, 17, 18, 27, 34])],
    ids=["one row", "two rows"],
)
@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_packing_becomes_offsets(name, rows, starts, device, no_matrix, calls):
    ours, stock = models_of(name, device)
    batch = packed_batch(device, *rows)
    assert_models_match(ours, stock, batch)
    assert_models_match(ours, stock, batch | offsets(device, *starts))
    assert [x["q_starts"].tolist() for x in calls] == [starts] * 4


def test_a_model_compiles_whole(device, no_matrix):
    ours, stock = models_of("mistral", device)
    ours.compile(fullgraph=True, backend="aot_eager")
    assert_models_match(ours, stock, batch_of("mistral", device) | {"use_cache": False})


@pytest.mark.parametrize("starts", [(), (0, 6, 17, 18, 27, 34)], ids=["positions", "offsets"])
def test_a_packed_model_compiles_whole(starts, device, no_matrix):
    ours, stock = models_of("mistral", device)
    ours.compile(fullgraph=True, backend="eager")
    batch = packed_batch(device, (6, 11), (1, 9, 7)) | (offsets(device, *starts) if starts else {})
    with torch.no_grad():
        found, expected = ours(**batch).logits, stock(**batch).logits
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.gpu
def test_a_cuda_graph_serves_any_packing(device, no_matrix):
    ours, stock = models_of("mistral", device)
    batch, graph = packed_batch(device, (17,), (8, 9)), torch.cuda.CUDAGraph()
    with torch.no_grad():
        ours(**batch)
        with torch.cuda.graph(graph):
            found = ours(**batch).logits
        batch["position_ids"].copy_(packed_batch(device, (6, 11), (1, 9, 7))["position_ids"])
        graph.replay()
        torch.testing.assert_close(found, stock(**batch).logits, atol=1e-4, rtol=1e-3)


def test_a_mask_of_the_callers(device):
    tokens = batch_of("llama", device)["input_ids"][:1]
    bias = torch.randn(1, 1, 17, 17, device=device)
    assert_models_match(*models_of("llama", device), {"input_ids": tokens, "attention_mask": bias})


@pytest.mark.parametrize("is_packed", [False, True], ids=["whole", "packed"])
@pytest.mark.parametrize("overlay", ["or", "and", "blocks", "chunks"])
def test_other_mask_functions_keep_their_meaning(overlay, is_packed, device):
    ids = torch.tensor([[0, 0, 1, 1, 1, -1, 0, 0, 1] + [-1] * 8], device=device)
    own = {
        "or": {"or_mask_function": lambda b, h, q, k: k < 3},
        "and": {"and_mask_function": masking.packed_sequence_mask_function(ids)},
        "blocks": {"block_sequence_ids": ids},
    }.get(overlay, {})
    create = masking.create_causal_mask if own else masking.create_chunked_causal_mask
    positions = packed_batch(device, (6, 11) if is_packed else (17,))["position_ids"]
    embeddings = torch.empty(1, 17, 32, device=device)

    def mask_of(name):
        config = transformers.LlamaConfig(attn_implementation=name, attention_chunk_size=4)
        return create(config, embeddings, None, None, positions, **own)

    found = mask_of("attnjit")
    assert torch.is_tensor(found)
    assert torch.equal(found, mask_of("eager"))


def test_a_model_that_adds_its_mask_itself_gets_the_matrix(device, monkeypatch):
    monkeypatch.setitem(MODELS, "bloom", ("CausalLM", SMALL))
    models, batch = models_of("bloom", device), batch_of("bloom", device)
    assert_models_match(*models, batch)
    assert_generations_match(*models, batch, cache_implementation="static")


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
    fields = GEMMA4 if described.name == "gemma4_text" else MODELS[described.name][1]
    small = replace(described, batch=2, length=described.length and 17, fields=fields)
    torch.manual_seed(0)
    model = small.build(device)
    batch = small.inputs(model.config, device)
    with expecting_calls(fields["num_hidden_layers"]):
        assert timed.gradient_gap(model, batch) < 0.05


def test_the_measured_packed_step_has_two_equal_forms(device, no_matrix, calls, monkeypatch):
    monkeypatch.setattr(measured, "_DOCUMENTS", (2, 9))
    ours, _ = models_of("llama", device)
    losses = [ours(**x).loss for x in measured.packed_inputs(17, 50, device).values()]
    assert losses[0] == losses[1]
    assert len(calls[0]["q_starts"]) > 3
