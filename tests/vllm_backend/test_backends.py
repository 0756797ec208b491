"""The backends inside vLLM's own layers, against float64. tools/test-vllm runs these."""

import pickle
import sys
from importlib import import_module

import pytest
import torch

import attnjit
from tests.support.checks import assert_right, noise
from tests.support.reference import reference

pytest.importorskip("vllm", reason="needs vLLM, which tools/test-vllm installs")
engine = import_module("tests.vllm_backend.engine")
tomllib = import_module("tomllib")  # which is as new as the Python that vLLM needs

# The tokens of three requests in each step: prompts, chunks, drafts, decoding and waiting.
STEPS = [(20, 3, 0), (50, 1, 17), (1, 4, 1), (1, 1, 1)]
LENGTHS = [sum(counts) for counts in zip(*STEPS, strict=True)]
FLOAT8 = {"fp8": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}


@pytest.fixture(autouse=True)
def _plugin(root, tmp_path, monkeypatch):
    """vLLM finds the entry point as it would in an installed package."""
    groups = tomllib.loads((root / "pyproject.toml").read_text())["project"]["entry-points"]
    folder = tmp_path / "attnjit-0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text("Name: attnjit\nVersion: 0\n")
    lines = [f"[{x}]\n{name} = {value}\n" for x in groups for name, value in groups[x].items()]
    (folder / "entry_points.txt").write_text("".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    engine.load_general_plugins()
    with torch.inference_mode():
        yield
    attnjit.configure_cache()


def requests_of(*shapes):
    """For each request, a tensor [length, *shape] of each shape."""
    return [
        [noise(length, *shape, seed=10 * s + index) for index, shape in enumerate(shapes)]
        for s, length in enumerate(LENGTHS)
    ]


def as_stored(x, cache_type, scale):
    """What the cache keeps of it. Scales are powers of two, so bf16 holds that."""
    if cache_type == "auto":
        return x
    return ((x.float() / scale).to(FLOAT8[cache_type]).float() * scale).bfloat16()


ORDINARY = {
    "plain": ({}, {}),
    "window": ({"per_layer_sliding_window": 9}, {"window": (8, 0)}),
    "softcap and sinks": (
        {"logits_soft_cap": 3.0, "sinks": noise(4)},
        {"softcap": 3.0, "sinks": noise(4)},
    ),
    "alibi": (
        {"alibi_slopes": [0.5, 0.25, 0.1, 0.0]},
        {"alibi_slopes": torch.tensor([0.5, 0.25, 0.1, 0.0])},
    ),
    "narrow values": ({"head_size_v": 32}, {}),
}


@pytest.mark.parametrize(
    ("name", "cache_type", "layout"),
    [
        *[(name, "auto", "LBNHC") for name in ORDINARY],
        ("plain", "auto", "LBHNC"),
        ("plain", "auto", "BLHNC"),
        ("plain", "fp8", "LBNHC"),
        ("plain", "fp8_e5m2", "LBHNC"),
    ],
)
def test_mixed_steps(name, cache_type, layout):
    given, options = ORDINARY[name]
    served = engine.ordinary(cache_type, layout, **given)
    k_scale, v_scale = torch.tensor([[0.5], [0.125]]), torch.tensor(0.25)
    served.layer._k_scale, served.layer._v_scale = k_scale.flatten(), v_scale
    requests = requests_of((4, 64), (2, 64), (2, given.get("head_size_v", 64)))
    for out, (q, k, v) in zip(served.run(requests, STEPS), requests, strict=True):
        k, v = as_stored(k, cache_type, k_scale), as_stored(v, cache_type, v_scale)
        found = out.unflatten(1, (4, -1))[None]
        assert_right(found, None, q[None], k[None], v[None], causal="bottom-right", **options)


def test_an_encoder_has_no_cache():
    served = engine.ordinary(attn_type="encoder_only", per_layer_sliding_window=9)
    requests = requests_of((4, 64), (2, 64), (2, 64))
    for out, tensors in zip(served.run(requests, [LENGTHS]), requests, strict=True):
        assert_right(out.view(1, -1, 4, 64), None, *(x[None] for x in tensors), window=(8, 8))


def latent_requests(rotated=64):
    return requests_of((engine.LATENT_HEADS, 32 + rotated), (512,), (1, rotated))


@pytest.mark.parametrize(("cache_type", "rotated"), [("auto", 64), ("fp8", 64), ("auto", 0)])
def test_mixed_steps_of_latent_attention(cache_type, rotated):
    """The reference expands each head's keys and values, as the model's definition does."""
    served, requests = engine.latent(cache_type, rotated), latent_requests(rotated)
    served.layer._k_scale.fill_(0.25)
    weight = served.layer.kv_b_proj.weight.double()
    for out, (q, *rows) in zip(served.run(requests, STEPS), requests, strict=True):
        latent, k_pe = (as_stored(x, cache_type, 0.25).double() for x in rows)
        k, v = (latent @ weight.T).unflatten(1, (engine.LATENT_HEADS, 64)).chunk(2, -1)
        k = torch.cat([k, k_pe.expand(-1, engine.LATENT_HEADS, -1)], -1)
        exact = reference(q[None], k[None], v[None], causal="bottom-right")[0].flatten(2)[0]
        assert ((out - exact).norm(dim=1) <= 2**-7 * exact.norm(dim=1)).all()


@pytest.mark.parametrize("kind", ["ordinary", "latent"])
def test_batch_invariance(kind, monkeypatch):
    """A request's bits depend neither on the others nor on how it is cut into steps."""
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    requests = latent_requests() if kind == "latent" else requests_of((4, 64), (2, 64), (2, 64))
    build = getattr(engine, kind)
    # The latent layer has two products of its own, which weights that only select make exact.
    settings = {"selects": True} if kind == "latent" else {}
    mixed = build(**settings).run(requests, STEPS)[0]
    for steps in [(LENGTHS[0],)], [(1,), (65,), (1,), (5,)]:
        assert torch.equal(build(**settings).run(requests[:1], steps)[0], mixed)


@pytest.mark.parametrize("kind", ["ordinary", "latent"])
def test_one_capture_would_serve_every_mix(kind, monkeypatch):
    """The emulator has no graphs. But a replay is a step with the metadata of the capture."""
    requests = latent_requests() if kind == "latent" else requests_of((4, 64), (2, 64), (2, 64))
    build = getattr(engine, kind)
    expected, served = build().run(requests, STEPS), build()
    support = served.builder.get_cudagraph_support(served.config, served.builder.kv_cache_spec)
    assert support.name == "ALWAYS"
    captured = served.builder.build_for_cudagraph_capture(served.batch((1, 0, 0)))
    monkeypatch.setattr(served.builder, "build", lambda *_: captured)
    assert all(map(torch.equal, served.run(requests, STEPS), expected))


def test_the_layers_of_a_step_share_one_plan(monkeypatch):
    served, requests = engine.ordinary(), requests_of((4, 64), (2, 64), (2, 64))
    expected = torch.cat(served.run(requests, STEPS[:1], False))
    metadata = served.builder.build(0, served.batch(STEPS[0], pads=False))
    q = torch.cat([request[0][:count] for request, count in zip(requests, STEPS[0], strict=True)])
    plans, attention = [], attnjit.attention

    def recording(*tensors, plan, **options):
        plans.append(plan)
        return attention(*tensors, plan=plan, **options)

    monkeypatch.setattr(attnjit, "attention", recording)
    layer = served.layer
    for layer.layer_name in "first", "second", "first":
        out = layer.impl.forward(
            layer, q, None, None, layer.kv_cache, metadata, torch.empty_like(q)
        )
        assert torch.equal(out.flatten(1), expected)
    assert plans[0] is plans[1] is not plans[2]


def test_no_step_compiles_after_the_first_metadata_is_built(execute, root):
    script = f"""
import sys, torch, attnjit, attnjit.vllm
sys.path.insert(0, {str(root)!r})
from tests.vllm_backend import engine
attnjit.vllm.register()
torch.set_grad_enabled(False)
served = engine.ordinary("fp8")
served.builder.build_for_cudagraph_capture(served.batch((1, 0, 0)))
attnjit.configure_cache(compile=False)
request = [torch.ones(80, heads, 64, dtype=torch.bfloat16) for heads in (4, 2, 2)]
for steps, pads in ([(80, 0, 0)], False), ([(1, 1, 1)], False), ([(70, 1, 2)], True):
    print(served.run([request] * 3, steps, pads)[0].mean().item(), end=" ")
"""
    run = execute(sys.executable, "-c", script, ATTNJIT_CACHE_DIR="own")
    assert run.stdout.endswith("1.0 1.0 1.0 "), run.stderr


def test_the_run_that_measures_memory_gives_zeros():
    served = engine.ordinary()
    with engine.set_forward_context(None, served.config, slot_mapping={}):
        assert served.layer(*(noise(5, heads * 64) for heads in (4, 2, 2))).count_nonzero() == 0


def test_what_a_backend_cannot_do_is_refused():
    with pytest.raises(ValueError, match="kv_cache_dtype not supported"):
        engine.ordinary("int4_per_token_head")
    with pytest.raises(ValueError, match="MLA not supported"):
        engine.latent(backend="ATTNJIT")
    served = engine.latent()
    with pytest.raises(NotImplementedError, match="causal mask"):
        served.builder.build(0, served.batch((1, 0, 0)).replace(causal=False))


def test_a_spawned_process_can_unpickle_the_choice(execute, tmp_path):
    (tmp_path / "choice").write_bytes(pickle.dumps(engine.AttentionConfig(backend="attnjit_mla")))
    script = "import pickle; print(pickle.load(open('choice', 'rb')).backend.get_path())"
    run = execute(sys.executable, "-c", script)
    assert run.stdout.endswith("attnjit.vllm._latent.Backend\n"), run.stderr
