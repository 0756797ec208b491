"""Transformers' generate_batch on attnjit, against SDPA and against a plain eager forward."""

import copy

import pytest
import torch

transformers = pytest.importorskip("transformers")
adapter = pytest.importorskip("attnjit.transformers")
timed = pytest.importorskip("tools.scoreboard.generation")

SMALL = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2, "vocab_size": 50}
SMALL |= {"initializer_range": 0.2, "bos_token_id": 1, "eos_token_id": None, "pad_token_id": 0}
DECODER = SMALL | {"intermediate_size": 32, "num_key_value_heads": 1, "head_dim": 16}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_nope_head_dim": 8, "qk_rope_head_dim": 8}
MODELS = {
    "llama": DECODER,
    "mistral": DECODER | {"sliding_window": 6},
    "gemma2": DECODER | {"sliding_window": 6, "attn_logit_softcapping": 1.0},
    "diffllama": DECODER | {"num_key_value_heads": 2},
    "deepseek_v3": SMALL
    | LATENT
    | {"intermediate_size": 32, "num_key_value_heads": 2, "v_head_dim": 16},
}

# The longest takes several steps and goes round a window's ring. The last shares pages with it.
LONGEST = timed.draw_prompts(1, (37, 37), 50)[0]
PROMPTS = [LONGEST[5:8], LONGEST, [7], LONGEST[20:31], [*LONGEST[:13], 3]]


def model_of(name, device):
    config = transformers.AutoConfig.for_model(name, **copy.deepcopy(MODELS[name]))
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).to(device).eval()


def generated(model, implementation, prompts=PROMPTS, new_tokens=5, **settings):
    """Each request's result. Steps are so short that they mix chunks of prompts with decoding."""
    model.set_attn_implementation(implementation)
    small = {"page_size": 4, "num_blocks": 64, "max_batch_tokens": 12, "return_logprobs": True}
    config = transformers.ContinuousBatchingConfig(auto_switch_to_flash=False, **small | settings)
    greedy = transformers.GenerationConfig(
        max_new_tokens=new_tokens, do_sample=False, eos_token_id=-1
    )
    return list(model.generate_batch(prompts, greedy, config).values())


def assert_same(found, expected, prompts):
    assert [x.error for x in found + expected] == [None] * 2 * len(prompts)
    assert [x.generated_tokens for x in found] == [x.generated_tokens for x in expected]
    logprobs = ([x.logprobs for x in results] for results in (found, expected))
    torch.testing.assert_close(*logprobs, atol=2e-4, rtol=1e-3)


@torch.no_grad()
def assert_greedy(model, results):
    """Each token is the one that eager attention predicts, with no cache and no other request."""
    model.set_attn_implementation("eager")
    assert [x.error for x in results] == [None] * len(PROMPTS)
    for prompt, result in zip(PROMPTS, results, strict=True):
        tokens = torch.tensor([prompt + result.generated_tokens[:-1]], device=model.device)
        best = model(tokens).logits[0, len(prompt) - 1 :].log_softmax(-1).max(-1)
        assert result.generated_tokens == best.indices.tolist()
        torch.testing.assert_close(result.logprobs, best.values.tolist(), atol=2e-4, rtol=1e-3)


@pytest.fixture
def steps(monkeypatch):
    """Of each call with offsets: whether it read pages, and its sequences' query counts."""
    found, attend = [], adapter.attend

    def recording(q, k, v, options, *more):
        is_captured = q.is_cuda and torch.cuda.is_current_stream_capturing()
        if "q_starts" in options and not is_captured:
            found.append(("page_table" in options, options["q_starts"].diff().tolist()))
        return attend(q, k, v, options, *more)

    monkeypatch.setattr(adapter, "attend", recording)
    return found


@pytest.mark.parametrize("name", ["llama", "mistral", "gemma2"])
def test_every_step_reads_the_cache_in_place(name, device, steps):
    model = model_of(name, device)
    found = generated(model, "attnjit")
    assert_greedy(model, found)
    if name == "llama":
        assert_same(found, generated(model, "sdpa"), PROMPTS)
    assert steps
    assert all(is_paged for is_paged, _ in steps)
    if device == "cpu":  # On a GPU, most steps replay a graph.
        assert any(1 in counts and max(counts) > 1 for _, counts in steps)


def test_the_layers_of_a_step_share_one_plan(device, monkeypatch):
    """In bf16, which has kernels that plan."""
    model, plans, attend = model_of("llama", device).bfloat16(), [], adapter.attend

    def recording(q, k, v, options, wants_lse, plan=None):
        out, lse = attend(q, k, v, options, wants_lse, plan)
        if plan is not None:
            plans.append(plan)
            assert torch.equal(out, attend(q, k, v, options)[0])
        return out, lse

    monkeypatch.setattr(adapter, "attend", recording)
    with torch.inference_mode():  # in which no write to the lengths is counted
        results = generated(model, "attnjit", PROMPTS[2:], 3, use_cuda_graph=False)
    assert [x.error for x in results] == [None] * 3
    assert plans[::2] == plans[1::2]
    assert len(set(plans)) == len(plans) // 2 > 2


@pytest.mark.gpu
def test_replayed_graphs_plan_afresh(device):
    """In bf16 a near tie may go either way, so this holds the chosen tokens' probabilities."""
    model = model_of("llama", device).bfloat16()
    results = generated(model, "attnjit", new_tokens=40, use_cuda_graph=True)
    model.float().set_attn_implementation("eager")
    assert [len(x.generated_tokens) for x in results] == [40] * len(PROMPTS)
    for prompt, result in zip(PROMPTS, results, strict=True):
        tokens = torch.tensor(prompt + result.generated_tokens, device=device)
        logprobs = model(tokens[None, :-1]).logits[0].log_softmax(-1).gather(1, tokens[1:, None])
        expected = logprobs[len(prompt) - 1 :, 0].tolist()
        torch.testing.assert_close(result.logprobs, expected, atol=0.15, rtol=0)


def test_padded_steps(device, monkeypatch):
    """Transformers pads steps for CUDA graphs, with spare tokens and empty sequences."""
    runner = transformers.generation.continuous_batching.model_runner.ModelRunner
    monkeypatch.setattr(runner, "pad_inputs", property(lambda _: True, lambda *_: None), False)
    model = model_of("mistral", device)
    assert_greedy(model, generated(model, "attnjit", q_padding_interval_size=8))


@pytest.mark.parametrize(
    ("name", "pages"), [("mistral", 4), ("diffllama", 0), ("deepseek_v3", None)]
)
def test_what_no_page_table_can_hold_is_gathered(name, pages, device, steps):
    model = model_of(name, device)
    assert_greedy(model, generated(model, "attnjit", max_blocks_per_request=pages))
    assert not all(is_paged for is_paged, _ in steps)


def test_a_model_that_changes_cached_values_is_refused(device):
    (result,) = generated(model_of("diffllama", device), "attnjit", [[3, 4]])
    assert "max_blocks_per_request=0" in result.error


def test_a_pretrained_model_generates_the_same_tokens(device):
    name = "distilbert/distilgpt2"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name).to(device)
    except OSError:
        pytest.skip(f"{name} could not be downloaded")
    texts = ["The capital of France is", "One, two, three, four, five, six,", "Dear"]
    prompts = tokenizer(texts).input_ids
    found, expected = (generated(model, x, prompts, 4, page_size=16) for x in ("attnjit", "sdpa"))
    assert_same(found, expected, prompts)


def test_the_timed_generation_runs(device, steps):
    assert timed.rate(model_of("llama", device), "attnjit", PROMPTS[:1], 2) > 0
    assert steps
