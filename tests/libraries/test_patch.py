"""attnjit.patch_pytorch: unedited models and calls, against what they give without it."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as imported_before
from torch.utils.checkpoint import CheckpointError, checkpoint

from attnjit import _core, patch_pytorch, patch_report
from tests.support.checks import assert_stands_in, noise

SDPA, FAST_PATH = "scaled_dot_product_attention", "_native_multi_head_attention"

pytestmark = [
    pytest.mark.skipif(torch.__version__ < "2.9", reason="patch_pytorch needs PyTorch 2.9"),
    pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors"),
]


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """Counts the forwards that reach C++, which the report does not show for compiled code."""
    seen, forward = [], _core.forward
    monkeypatch.setattr(_core, "forward", lambda *x: seen.append(forward(*x)))
    patch_report(clear=True)
    with torch.random.fork_rng(devices=[]), torch.backends.cudnn.flags(allow_tf32=False):
        torch.manual_seed(0)
        yield seen
    patch_pytorch(False)


@pytest.fixture
def qkv(device):
    return [noise(2, 2, 70, 64, device=device, seed=seed) for seed in range(3)]


def routes():
    return [(x.operator, x.backend, x.reason, x.calls) for x in patch_report(clear=True)]


def tokens(*shape, device):
    return noise(*shape, dtype=torch.float32, device=device)


def padding(device):
    return torch.arange(20, device=device) >= torch.tensor([[20], [9]], device=device)


def vit(device):
    timm = pytest.importorskip("timm")
    sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 128, "depth": 1, "num_heads": 2}
    model = timm.create_model("vit_tiny_patch16_224", num_classes=5, **sizes)
    return model, lambda run: run(tokens(2, 3, 32, 32, device=device))


def dit(device):
    diffusers = pytest.importorskip("diffusers")
    model = diffusers.DiTTransformer2DModel(
        num_attention_heads=2, attention_head_dim=64, num_layers=1, sample_size=8
    )
    steps = torch.tensor([3, 7], device=device)
    return model, lambda run: run(tokens(2, 4, 8, 8, device=device), steps, steps).sample


def encoder(device, **masks):
    layer = nn.TransformerEncoderLayer(128, 2, 64, dropout=0, batch_first=True)
    return nn.TransformerEncoder(layer, 1), lambda run: run(
        tokens(2, 20, 128, device=device), **masks
    )


def multihead(device):
    x = tokens(2, 20, 128, device=device)
    model = nn.MultiheadAttention(128, 2, batch_first=True)
    return model, lambda run: run(x, x, x, need_weights=False)[0]


def results(model, call, trains, run):
    """The output, and if it trains all the gradients as one vector."""
    torch.manual_seed(1)  # DiT drops labels
    with torch.inference_mode(not trains):
        out = call(run)
    if not trains:
        return [out]
    weights = tokens(*out.shape, device=out.device)
    gradients = torch.autograd.grad(out, list(model.parameters()), weights)
    return [out, torch.cat([x.flatten() for x in gradients])]


def assert_match(found, expected):
    for x, exact in zip(found, expected, strict=True):
        assert (x - exact).norm() < 2e-5 * exact.norm()


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("trains", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("make", [vit, dit, encoder, multihead])
def test_unedited_models(device, launches, make, trains, compiled):
    model, call = make(device)
    model.to(device).train(trains)
    expected = results(model, call, trains, model)
    assert not launches
    with patch_pytorch():
        torch.compiler.reset()
        run = torch.compile(model, fullgraph=True, backend="aot_eager") if compiled else model
        if compiled:  # Tracing the fast path runs it once, on zeros.
            results(model, call, trains, run)
            launches.clear()
            patch_report(clear=True)
        assert_match(results(model, call, trains, run), expected)
    assert len(launches) == 1
    assert [x.reason for x in patch_report() if x.backend != "attnjit"] == []


@pytest.mark.parametrize("trains", [False, True], ids=["fast path", "training"])
@pytest.mark.parametrize("kind", ["right padding", "left padding", "causal", "both"])
def test_the_encoders_masks(device, kind, trains):
    """With right padding the fast path works on nested tensors, and gives zeros for the padding."""
    hidden = padding(device)
    later = torch.ones(20, 20, dtype=torch.bool, device=device).triu(1)
    masks = {
        "right padding": {"src_key_padding_mask": hidden},
        "left padding": {"src_key_padding_mask": hidden.flip(1)},
        "causal": {"mask": later},
        "both": {"mask": later, "src_key_padding_mask": hidden},
    }[kind]
    model, call = encoder(device, **masks)
    model.to(device).train(trains)
    expected = results(model, call, trains, model)
    with patch_pytorch():
        assert_match(results(model, call, trains, model), expected)
    assert routes() == [(SDPA if trains else FAST_PATH, "attnjit", "", 1)]


@pytest.mark.parametrize(
    "attend", [imported_before, torch.ops.aten.scaled_dot_product_attention], ids=["name", "aten"]
)
def test_it_reaches_the_function_however_it_was_imported(qkv, attend):
    call = partial(attend, is_causal=True, scale=0.2)
    with patch_pytorch():
        assert_stands_in(call, call, *qkv)
    assert routes() == [
        (SDPA, "attnjit", "", 1),
        (SDPA, "pytorch", "the type is torch.float64", 1),
    ]


def test_it_reaches_calls_under_torch_func(qkv, launches):
    def gradients(*tensors):
        return torch.vmap(torch.func.grad(lambda *x: imported_before(*x).square().sum()))(*tensors)

    with patch_pytorch():
        found, exact = gradients(*qkv), gradients(*(x.double() for x in qkv))
    assert (found - exact).norm() < 0.01 * exact.norm()
    assert (len(launches), [x.calls for x in patch_report()]) == (1, [1, 1])
    with patch_pytorch():
        found = torch.func.functionalize(imported_before)(*qkv)
    torch.testing.assert_close(found, imported_before(*qkv), atol=0.01, rtol=0.01)


def test_what_attnjit_cannot_take_goes_to_pytorch(qkv, device, launches):
    rows = [noise(length, 2, 64, device=device) for length in (3, 5)]
    nested = torch.nested.nested_tensor(rows).transpose(1, 2)
    nested = nested if nested.is_cuda else nested.contiguous()
    layer, x = multihead(device)[0].to(device).eval(), tokens(2, 20, 128, device=device)
    calls = {
        "the type is torch.float64": lambda: imported_before(*(x.double() for x in qkv)),
        "layout=torch.jagged": lambda: imported_before(nested, nested, nested).unbind()[1],
        "need_weights": torch.no_grad()(lambda: layer(x, x, x)[1]),
    }
    if device == "cuda":
        calls["the tensors are on cpu"] = lambda: imported_before(*(x.cpu() for x in qkv))
    for reason, call in calls.items():
        with patch_pytorch():
            found = call()
        assert torch.equal(found, call())
        (route,) = patch_report(clear=True)
        assert (route.backend, reason in route.reason) == ("pytorch", True), route
    assert not launches


def test_bad_input_gets_pytorchs_own_error(qkv):
    q, k, v = qkv
    with patch_pytorch(), pytest.raises(RuntimeError, match="to have the same dtype"):
        imported_before(q, k.half(), v)
    with pytest.raises(TypeError, match="enabled: expected True or False"):
        patch_pytorch("off")


def test_it_is_undone_and_nests(qkv, launches):
    def is_patched():
        launches.clear()
        imported_before(*qkv)
        # Or the compiler would load from disk what it compiled in the other state.
        assert ("attnjit" in torch.compiler.config.cache_key_tag) == bool(launches)
        return bool(launches)

    assert not is_patched()
    patch_pytorch()
    patch_pytorch()
    assert is_patched()
    with patch_pytorch(False):
        assert not is_patched()
    assert is_patched()
    patch_pytorch(False)
    with pytest.raises(KeyError), patch_pytorch():
        raise KeyError
    assert not is_patched()


@pytest.mark.parametrize("depth", [1, 2])
def test_a_checkpoint_never_repeats_its_dropout_with_another_mask(qkv, depth):
    def gap(in_forward, in_backward, reentrant=True):
        attend = partial(imported_before, *qkv[:2], dropout_p=0.5)
        for _ in range(depth):
            attend = partial(checkpoint, attend, use_reentrant=reentrant)
        v = qkv[2].detach().requires_grad_()
        with patch_pytorch(in_forward):
            out = attend(v)
        with patch_pytorch(in_backward):
            out.backward(out.detach())
        # The output is linear in v, so these are equal if both passes had one mask.
        return abs((v.grad.double() * v).sum() / out.double().square().sum() - 1)

    assert gap(True, True) < 0.01
    assert {backend for _, backend, *_ in routes()} == {"attnjit"}
    assert gap(False, True) < 0.01
    assert {backend for _, backend, *_ in routes()} == {"pytorch"}
    with pytest.raises(RuntimeError, match="keep patch_pytorch on through the backward"):
        gap(True, False)
    for states in (True, False), (False, True):
        with pytest.raises(CheckpointError):
            gap(*states, reentrant=False)


def test_compiled_calls_count_while_they_are_traced(qkv):
    compiled = torch.compile(lambda *x: imported_before(*x), backend="aot_eager")
    with patch_pytorch():
        compiled(*qkv)
        assert [(x.backend, x.traced) for x in patch_report(clear=True)] == [("attnjit", True)]
        compiled(*qkv)
    assert not patch_report()


@pytest.mark.gpu
def test_inductors_cache_keeps_the_two_states_apart(qkv, launches):
    for enabled in False, True, False:
        launches.clear()
        torch.compiler.reset()
        with patch_pytorch(enabled):
            torch.compile(lambda *x: imported_before(*x))(*qkv)
        assert len(launches) == enabled
