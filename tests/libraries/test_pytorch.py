"""The operators of torch.library, and PyTorch's machinery around a call."""

import io
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import attnjit
from attnjit._library import attention_operator, backward_operator
from attnjit._merge import merge_operator
from attnjit._packing import pack
from tests.support.checks import assert_right, assert_stands_in, inputs, noise
from tests.support.reference import reference


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def trained(attend, *tensors):
    leaves = [x.detach().requires_grad_() for x in tensors]
    out = attend(*leaves)
    return [out, *torch.autograd.grad(out, leaves, out.detach())]


def assert_same(found, expected):
    assert all(torch.equal(x, y) for x, y in zip(found, expected, strict=True))


def assert_both_passes_drop_alike(results, v):
    """The output is linear in v, and was its own gradient."""
    out, *_, grad_v = (x.double() for x in results)
    assert (grad_v * v).sum().item() == pytest.approx(out.square().sum().item(), rel=5e-3)


def causal(q, k, v):
    return attnjit.attention(q, k, v, causal="top-left")


def test_the_operators_pass_opcheck(device):
    q, k, v = (x.requires_grad_() for x in inputs(device=device))
    bias = noise(70, 150, device=device).requires_grad_()
    plain = {"q": q, "k": k, "v": v}
    mirrored = {name: x.transpose(1, 2).contiguous().transpose(1, 2) for name, x in plain.items()}
    mirrored = {name: x.detach().requires_grad_() for name, x in mirrored.items()}
    for entries in (
        plain | {"bias": bias, "window": (9, 0), "scale": 0.1},
        mirrored | {"mirrors": True},
    ):
        torch.library.opcheck(attention_operator, (*pack(entries), True))
        entries = {name: x.detach() if torch.is_tensor(x) else x for name, x in entries.items()}
        out, lse, statistics = attention_operator(*pack(entries), True)
        entries |= {"out": out, "statistics": statistics, "grad_out": out, "grad_lse": lse}
        torch.library.opcheck(backward_operator, (*pack(entries), "q v"))

    parts = [[x.requires_grad_(), x.detach().clone().requires_grad_()] for x in (out, lse)]
    torch.library.opcheck(merge_operator, (*parts, torch.float32))


def test_one_graph_serves_every_size(device):
    def attend(q, k, v, bias):
        out, lse = attnjit.attention(
            q, k, v, bias=bias, window=(k.shape[1] // 2, 0), return_lse=True
        )
        return attnjit.merge([out, out], [lse, lse])[0]

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(attend, fullgraph=True, dynamic=True, backend=counter)
    for batch, queries, keys in (3, 70, 150), (4, 75, 141), (5, 90, 133):
        tensors = *inputs(batch, queries, keys, device=device), noise(queries, keys, device=device)
        assert_same(trained(compiled, *tensors), trained(attend, *tensors))
    assert counter.frame_count == 1


def test_inductor_trains_with_dropout_that_follows_the_seed(device):
    @torch.compile(fullgraph=True, dynamic=True)
    def attend(q, k, v):
        return attnjit.attention(q, k, v, causal="top-left", dropout=0.5)

    q, k, v = inputs(device=device)
    torch.manual_seed(1)
    first, second = trained(attend, q, k, v), trained(attend, q, k, v)
    torch.manual_seed(1)
    assert_same(trained(attend, q, k, v), first)
    assert not torch.equal(first[0], second[0])
    assert_both_passes_drop_alike(first, v)


def test_lists_text_and_named_tensors_compile(device):
    blocks = attnjit.build_blocks("q_idx + 9 >= kv_idx", 70, 150, device=device)

    def attend(q, k, v, table):
        return attnjit.attention(
            q,
            k,
            v,
            kv_lengths=[140],
            block_mask=blocks,
            score_mod="score * table[h] + shift",
            tensors={"table": table},
            scalars={"shift": 0.5},
            dropout=0.1,
            dropout_state=(2**63 + 5, 1),
        )

    tensors = *inputs(device=device), torch.tensor([0.5, 1], device=device)
    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    assert_same(trained(compiled, *tensors), trained(attend, *tensors))


def test_callables_break_the_graph_unless_they_were_traced(device):
    prefix = torch.tensor([5], device=device)
    table = torch.nn.Parameter(noise(2, 10, dtype=torch.float32, device=device))
    functions = {
        "block_mask": attnjit.build_blocks(
            lambda b, h, i, j: j < i + prefix[0], 70, 150, device=device
        ),
        "score_mod": lambda score, b, h, i, j: score + table[h, (i - j).abs().clamp(max=9)] ** 2,
    }
    traced = attnjit.trace(**functions, device=device)
    tensors = inputs(device=device)

    def results(options, **compiling):
        def attend():
            return attnjit.attention(*tensors, **options)

        out = (torch.compile(attend, backend="aot_eager", **compiling) if compiling else attend)()
        return out, *torch.autograd.grad(out, table, out.detach())

    for _ in range(2):
        assert_same(results(functions, fullgraph=False), results(functions))
        assert_same(results(traced, fullgraph=True), results(functions))
        prefix -= 1
        table.data *= 0.5
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match=r"attnjit\.trace"):
        results(functions, fullgraph=True)
    with pytest.raises(ValueError, match="a copy would miss later changes"):
        attnjit.trace(mask_mod=lambda b, h, i, j: j < prefix.short()[0], device=device)


def test_one_graph_trains_with_any_diagonal_and_results_in_f32(device):
    def attend(q, k, v, diagonal):
        options = {"causal": "top-left", "diagonal": diagonal, "out_dtype": torch.float32}
        return attnjit.attention(q, k, v, **options).square()

    compiled = torch.compile(attend, fullgraph=True, dynamic=True, backend="aot_eager")
    leaves = [x.requires_grad_() for x in inputs(device=device)]
    for diagonal, stance in (-20, "default"), (33, "fail_on_recompile"):
        with torch.compiler.set_stance(stance):
            outs = compiled(*leaves, diagonal), attend(*leaves, diagonal)
        found, expected = ((x, *torch.autograd.grad(x.sum(), leaves)) for x in outs)
        assert found[0].dtype == torch.float32
        assert all(map(torch.equal, found, expected))


def test_what_a_traced_callable_computes_itself_compiles_and_stays_current(device):
    logs = torch.nn.Parameter(torch.zeros(3, 2, device=device))

    def score_mod(score, _b, h, _i, _j):
        return score * (2 - torch.exp(logs).T[:, 1] * logs.detach().cos().mean(dim=0))[h]

    traced = attnjit.trace(score_mod=score_mod, device=device)
    tensors = inputs(device=device)
    compiled = torch.compile(
        lambda: attnjit.attention(*tensors, **traced), fullgraph=True, backend="aot_eager"
    )
    for _ in range(2):
        logs.data -= 0.5
        outs = compiled(), attnjit.attention(*tensors, score_mod=score_mod)
        assert_same(*([out, *torch.autograd.grad(out, logs, out.detach())] for out in outs))


def test_a_numpy_scale_compiles(device):
    def attend(q, k, v):
        return attnjit.attention(q, k, v, scale=1 / np.sqrt(60))

    tensors = inputs(device=device)
    assert torch.equal(torch.compile(attend, backend="aot_eager")(*tensors), attend(*tensors))


def test_bad_offsets_are_reported_from_compiled_code(device):
    compiled = torch.compile(
        lambda *tensors: attnjit.attention(*tensors, kv_lengths=[1 << 32]),
        fullgraph=True,
        backend="aot_eager",
    )
    with pytest.raises(ValueError, match="fit 32 bits"):
        compiled(*inputs(device=device))


class Layer(torch.nn.Module):
    def forward(self, q, k, v):
        return causal(q, k, v)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_programs_that_were_traced_without_gradients_train(device):
    tensors = inputs(device=device)
    others = [x.flip(1) for x in tensors]
    file = io.BytesIO()
    torch.export.save(torch.export.export(Layer(), tuple(tensors)), file)
    for program in (
        torch.export.load(file).module(),
        make_fx(causal)(*tensors),
        make_fx(causal, pre_dispatch=True)(*tensors),
    ):
        assert_same(trained(program, *others), trained(causal, *others))


def test_the_layout_that_exported_programs_store(device):
    q, k, v = inputs(device=device)
    layout = (
        "(1, [('q', 'tensor'), ('k', 'tensor'), ('v', 'tensor'), ('causal', ('top-left',)), "
        "('window', ['integer', 'integer']), ('scale', 'float')])"
    )
    out, lse, _ = torch.ops.attnjit.attention([q, k, v], [9, 0], [0.1], layout, False)
    assert_right(out, lse, q, k, v, causal="top-left", window=(9, 0), scale=0.1)
    with pytest.raises(ValueError, match="format 1, found format 2"):
        torch.ops.attnjit.attention([q, k, v], [], [], "(2, [])", False)


def test_meta_tensors_give_shapes():
    q, k, v = (x.to("meta") for x in inputs(value_size=32))
    out, lse = attnjit.attention(q, k, v, return_lse=True)
    assert (out.shape, lse.shape, out.is_meta) == ((1, 70, 2, 32), (1, 2, 70), True)


@pytest.mark.parametrize("compiles", [False, True])
def test_autocast_casts_and_gradients_return_to_their_types(device, compiles):
    attend = torch.compile(causal, fullgraph=True, backend="aot_eager") if compiles else causal
    tensors = inputs(device=device)
    with torch.autocast(device, torch.bfloat16):
        found = trained(attend, tensors[0].float(), tensors[1].float(), tensors[2])
    assert [x.dtype for x in found] == [
        torch.bfloat16,
        torch.float32,
        torch.float32,
        torch.bfloat16,
    ]
    assert_same([x.bfloat16() for x in found], trained(causal, *tensors))


def test_checkpointing_repeats_dropout_and_can_keep_the_operator(device):
    def attend(*tensors):
        return attnjit.attention(*tensors, causal="top-left", dropout=0.5)

    def keeping():
        kept = [torch.ops.attnjit.attention.default]
        return checkpoint.create_selective_checkpoint_contexts(kept)

    def results(function):
        torch.manual_seed(3)
        leaves = [x.requires_grad_() for x in inputs(device=device)]
        out = function(*leaves)
        out.backward(out.detach())
        return [out, *(x.grad for x in leaves)]

    def checkpointed(**options):
        return lambda *tensors: checkpoint.checkpoint(attend, *tensors, **options)

    for options in {"use_reentrant": True}, {"use_reentrant": False, "context_fn": keeping}:
        assert_same(results(checkpointed(**options)), results(attend))

    # On a GPU, a compiled checkpoint draws from a generator of its own.
    compiled = torch.compile(checkpointed(use_reentrant=False), fullgraph=True, backend="aot_eager")
    assert_both_passes_drop_alike(results(compiled), inputs(device=device)[2])


@pytest.mark.parametrize(
    ("backend", "budget", "is_of_region"),
    [("aot_eager", 0.5, False), ("inductor", 0.0, False), ("aot_eager", 0.0, True)],
)
def test_a_memory_budget_repeats_dropout(device, backend, budget, is_of_region):
    region = getattr(torch.autograd.graph, "region_activation_memory_budget", None)
    if is_of_region and region is None:
        pytest.skip("this PyTorch has no budgets for regions")

    @torch.compile(fullgraph=True, backend=backend)
    def attend(*tensors):
        with region(budget) if is_of_region else nullcontext():
            return attnjit.attention(*tensors, causal="top-left", dropout=0.5)

    q, k, v = inputs(device=device)
    with torch._functorch.config.patch(activation_memory_budget=1.0 if is_of_region else budget):
        first, second = trained(attend, q, k, v), trained(attend, q, k, v)
    assert not torch.equal(first[0], second[0])
    assert_both_passes_drop_alike(first, v)
    assert_both_passes_drop_alike(second, v)


@pytest.mark.parametrize("mode", [nullcontext, partial(FlopCounterMode, display=False)])
def test_tensors_from_inference_mode_train_as_they_were_in_the_forward(device, mode):
    def made():
        _, k, v = inputs(device=device)
        mask = (noise(70, 150, device=device) > -1).expand(1, 2, -1, -1)
        return {"k": k, "v": v, "mask": mask, "kv_lengths": torch.tensor([99], device=device).int()}

    q = inputs(device=device)[0].requires_grad_()
    expected = trained(lambda q: attnjit.attention(q, **made()), q)
    with torch.inference_mode():
        given = made()
    with mode():
        out = attnjit.attention(q, **given)
    with torch.inference_mode():
        given["k"].zero_()
    assert_same([out, *torch.autograd.grad(out, q, out.detach())], expected)


def test_a_part_from_inference_mode_merges_with_one_that_trains(device):
    q, k, v = inputs(device=device)

    def merged(mode, q):
        with mode():
            fixed = attnjit.attention(q, k[:, :50], v[:, :50], return_lse=True)
        learned = attnjit.attention(q, k[:, 50:], v[:, 50:], return_lse=True)
        return attnjit.merge(*zip(fixed, learned, strict=True))[0]

    assert_same(*(trained(partial(merged, x), q) for x in (torch.inference_mode, torch.no_grad)))


@pytest.mark.parametrize("name", ["scale", "softcap", "dropout", "masked_score", "scalars"])
def test_a_learned_number_is_refused(device, name):
    number = torch.nn.Parameter(torch.tensor(0.5, device=device))
    options = {name: {"gain": number} if name == "scalars" else number}
    with pytest.raises(TypeError, match=f"{name.replace('scalars', 'gain')}: expected a number"):
        attnjit.attention(*inputs(device=device), **options)


def test_deterministic_mode_changes_nothing(device):
    tensors = inputs(device=device)
    expected = trained(causal, *tensors)
    torch.use_deterministic_algorithms(True)  # which also fills fresh memory with NaN
    try:
        assert_same(trained(causal, *tensors), expected)
    finally:
        torch.use_deterministic_algorithms(False)
    assert_stands_in(causal, lambda *x: reference(*x, causal="top-left")[0], *tensors)


@pytest.mark.gpu
def test_the_compilers_cuda_graphs_replay_on_new_data():
    compiled = torch.compile(causal, fullgraph=True, mode="reduce-overhead")
    for shift in range(4):
        tensors = [x.roll(shift, 1) for x in inputs(device="cuda")]
        torch.compiler.cudagraph_mark_step_begin()
        assert_same(trained(compiled, *tensors), trained(causal, *tensors))
