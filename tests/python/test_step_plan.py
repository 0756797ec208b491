"""One plan for the layers of a step."""

import pytest
import torch

import attnjit
from tests.support.checks import inputs, noise


@pytest.fixture
def step(device):
    """A chunk, a long decode and a short one."""
    q, k, v = inputs(1, 52, 96 * 16, 6, 2, device=device)

    def integers(values):
        return torch.tensor(values, dtype=torch.int32, device=device)

    return {
        "q": q,
        "k": k.view(96, 16, 2, 64),
        "v": v.view(96, 16, 2, 64),
        "q_starts": integers([0, 50, 51, 52]),
        "kv_lengths": integers([70, 1200, 9]),
        "page_table": integers([[(7 * i + j) % 96 for j in range(80)] for i in range(3)]),
        "causal": "bottom-right",
    }


def assert_as_without(plan, step):
    assert torch.equal(attnjit.attention(**step, plan=plan), attnjit.attention(**step))


def test_layers_that_share_a_plan_give_the_same_bits(step, device):
    plan = attnjit.StepPlan()
    for layer, changes in enumerate([{}, {"diagonal": -5}, {}, {"diagonal": -5}, {"scale": 0.3}]):
        q = noise(*step["q"].shape, seed=layer, device=device)
        assert_as_without(plan, step | changes | {"q": q})


def test_a_later_layer_does_not_plan(step):
    if attnjit.explain(**step)["architecture"] != "sm_90a":
        pytest.skip("only Hopper's serving family plans")
    plan = attnjit.StepPlan()
    first = attnjit.attention(**step, plan=plan)
    step["kv_lengths"].data[2] = 3  # which PyTorch does not count as a write
    assert torch.equal(attnjit.attention(**step, plan=plan, out=torch.empty_like(first)), first)
    assert not torch.equal(attnjit.attention(**step), first)


def test_a_plan_notices_other_lengths_sizes_and_kernels(step):
    plan = attnjit.StepPlan()
    assert_as_without(plan, step)
    step["kv_lengths"][1] = 300
    assert_as_without(plan, step)
    for changes in [
        {"kv_lengths": [50, 20, 1000]},
        {"kv_lengths": [60, 21, 100]},
        {"q": step["q"][:, :, :2]},
        {"splits": 1},
        {"family": "decode"},
        {},
    ]:
        assert_as_without(plan, step | changes)


def test_compiled_calls_and_those_that_train_pass_over_the_plan(device):
    q, k, v = inputs(device=device)
    plan, expected = attnjit.StepPlan(), attnjit.attention(q, k, v)
    compiled = torch.compile(
        lambda q: attnjit.attention(q, k, v, plan=plan), fullgraph=True, backend="aot_eager"
    )
    assert torch.equal(compiled(q), expected)
    trained = attnjit.attention(q.requires_grad_(), k, v, plan=plan)
    assert torch.equal(trained, expected)
    assert trained.requires_grad
    with pytest.raises(TypeError, match="plan: expected a StepPlan"):
        attnjit.attention(q, k, v, plan=True)


@pytest.mark.gpu
def test_each_graph_plans_for_itself_in_every_replay(step):
    plan, captured = attnjit.StepPlan(), []
    attnjit.attention(**step, plan=plan)
    for _ in range(2):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured.append((graph, [attnjit.attention(**step, plan=plan) for _ in range(3)]))
    for length, (graph, layers) in zip((500, 33, 1280, 7), 2 * captured[::-1], strict=True):
        step["kv_lengths"][1] = length
        graph.replay()
        assert all(torch.equal(out, attnjit.attention(**step)) for out in layers)
