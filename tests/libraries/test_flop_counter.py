"""FlopCounterMode counts attnjit's calls as it does PyTorch's own."""

import sys

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

import attnjit
from tests.support.checks import inputs, noise


def counted(run):
    with FlopCounterMode(display=False) as counter:
        run()
    return counter.get_total_flops()


def test_each_pass_counts_as_pytorchs_does(device):
    q, k, v = inputs(2, heads=4, key_heads=2, value_size=32, device=device)
    shapes = (2, 4, 70, 64), (2, 4, 150, 64), (2, 4, 150, 32)
    out = attnjit.attention(q.requires_grad_(), k, v, causal="top-left")
    assert counted(lambda: out.backward(out)) == sdpa_backward_flop_count((2, 4, 70, 32), *shapes)
    with torch.no_grad():
        for options in {}, {"out": out.detach()}:
            found = counted(lambda x=options: attnjit.attention(q, k, v, causal="top-left", **x))
            assert found == sdpa_flop_count(*shapes)


def test_the_stand_in_counts_with_its_own_order_of_axes(device):
    q, k, v = (x.transpose(1, 2) for x in inputs(2, device=device))
    attend, shapes = attnjit.scaled_dot_product_attention, (q.shape, k.shape, v.shape)
    out = attend(q.requires_grad_(), k, v)
    assert counted(lambda: out.backward(out)) == sdpa_backward_flop_count(q.shape, *shapes)
    assert counted(lambda: attend(q, k, v)) == sdpa_flop_count(*shapes)


def test_sequences_count_by_their_own_lengths(device):
    each_score = 2 * 2 * (64 + 64)
    starts = {"q_starts": [0, 30, 70], "kv_starts": [0, 99, 150]}
    for where, scores in (device, 30 * 99 + 40 * 51), ("meta", 2 * 35 * 75):
        tensors = [x.to(where) for x in inputs(device=device)]
        assert counted(lambda x=tensors: attnjit.attention(*x, **starts)) == scores * each_score

    q, pool = noise(2, 1, 2, 64, device=device), noise(4, 16, 2, 64, device=device)
    listed = torch.arange(10, device=device).int().view(2, 1, 5)
    for options, scores in [
        ({"page_table": [[0, 1], [2, 3]], "kv_lengths": [20, 3]}, 23),
        ({"key_indices": listed}, 10),
    ]:
        assert (
            counted(lambda x=options: attnjit.attention(q, pool, pool, **x)) == scores * each_score
        )


def test_the_counter_may_be_imported_after_attnjit(execute, build):
    program = """
import torch
from attnjit import attention
from torch.utils.flop_counter import FlopCounterMode
with FlopCounterMode(display=False) as counter:
    attention(*torch.empty(3, 1, 8, 1, 16, device="meta"))
print(counter.get_total_flops())
"""
    run = execute(sys.executable, "-c", program, PYTHONPATH=f"{build}/python")
    assert run.stdout == f"{4 * 8 * 8 * 16}\n", run.stderr
