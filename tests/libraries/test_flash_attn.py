"""FlashAttention's calls, in the forms of versions 2 and 4."""

import sys
from functools import partial

import numpy as np
import pytest
import torch

from attnjit import flash_attn
from attnjit.flash_attn import cute, flash_attn_func, flash_attn_varlen_func
from tests.support.checks import assert_right, assert_stands_in, inputs, noise
from tests.support.reference import reference


@pytest.fixture
def ints(device):
    return lambda *numbers: torch.tensor(numbers, dtype=torch.int32, device=device)


def test_version_2_by_position(device):
    slopes = torch.tensor([0.1, 0.02], device=device)
    arguments = 0.0, 0.2, True, (40, -1), 5.0, slopes, True
    options = {"scale": 0.2, "causal": "bottom-right", "window": (40, -1), "softcap": 5.0}
    options["alibi_slopes"] = slopes
    q, k, v = inputs(key_heads=1, device=device)
    attend = torch.compile(flash_attn_func, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_stands_in(
        lambda *x: attend(*x, *arguments), lambda *x: reference(*x, **options)[0], q, k, v
    )
    out, lse, probabilities = flash_attn_func(q, k, v, *arguments, True)
    assert_right(out, lse, q, k, v, **options)
    assert probabilities is None


@pytest.mark.parametrize(
    ("window", "causal", "in_version_2", "in_version_4"),
    [
        ((-1, -1), False, (-999, 999), (-999, 999)),
        ((-1, -1), True, (-999, 0), (-999, 0)),
        ((-1, 0), False, (-999, 0), (-999, 0)),
        ((None, -1), False, (-999, 999), (-999, -1)),
        ((-3, None), False, (-999, 999), (3, 999)),
        ((25, -2), False, (-25, 999), (-25, -2)),
        ((25, -2), True, (-25, 0), (-25, 0)),
        ((-2, 9), False, (-999, 9), (2, 9)),
        ((2**40, -(2**39)), False, (-999, 999), (-999, -999)),
    ],
)
def test_negative_bounds_in_each_version(device, window, causal, in_version_2, in_version_4):
    q, k, v = inputs(device=device)
    ahead = torch.arange(150, device=device) - torch.arange(80, 150, device=device)[:, None]
    keywords = {"window_size": window, "causal": causal}
    outs = flash_attn_func(q, k, v, **keywords), cute.flash_attn_func(q, k, v, **keywords)[0]
    for out, (first, last) in zip(outs, (in_version_2, in_version_4), strict=True):
        assert_right(out, None, q, k, v, mask=(first <= ahead) & (ahead <= last))


def test_numbers_may_be_tensors_or_numpy_values(device):
    q, k, v = inputs(device=device)
    for convert in partial(torch.tensor, device=device), np.array, lambda x: np.array(x)[()]:
        given = {"softmax_scale": 0.25, "window_size": (40, 3), "softcap": 0.0, "num_splits": 1}
        given = {name: convert(x) for name, x in given.items()}
        for out in (
            flash_attn_func(q, k, v, convert(0.0), **given),
            cute.flash_attn_func(q, k, v, causal=convert(False), **given)[0],
        ):
            assert_right(out, None, q, k, v, scale=0.25, window=(40, 3))
    learned = torch.tensor(0.25, requires_grad=True)
    for name in "softmax_scale", "softcap", "dropout_p":
        with pytest.raises(TypeError, match=f"{name}: .*requires grad"):
            flash_attn_func(q, k, v, **{name: learned})
    with pytest.raises(TypeError, match=r"softcap: expected one number, found the shape \[2\]"):
        flash_attn_func(q, k, v, softcap=torch.ones(2))
    with pytest.raises(ValueError, match="window_size: expected a pair"):
        flash_attn_func(q, k, v, window_size=torch.tensor(5))


def test_packed_sequences_in_both_versions(device, ints):
    starts = ints(0, 30, 30, 70), ints(0, 50, 60, 150)
    options = {"q_starts": starts[0], "kv_starts": starts[1], "causal": "bottom-right"}
    q, k, v = inputs(device=device)
    attend = torch.compile(flash_attn_varlen_func, fullgraph=True, backend="aot_eager")
    assert_stands_in(
        lambda q, k, v: attend(q[0], k[0], v[0], *starts, 40, 90, causal=True)[None],
        lambda *x: reference(*x, **options)[0],
        q,
        k,
        v,
    )
    keywords = {"cu_seqlens_q": starts[0], "cu_seqlens_k": starts[1], "causal": True}
    out, lse = cute.flash_attn_varlen_func(q[0], k[0], v[0], return_lse=True, **keywords)
    assert_right(out[None], lse[None], q, k, v, **options)


@pytest.mark.parametrize("varlen", [False, True])
@pytest.mark.parametrize("stacked", ["qkv", "kv"])
def test_tensors_stacked_in_one(device, ints, varlen, stacked):
    name = f"flash_attn_{'varlen_' * varlen}{stacked}packed_func"
    function = torch.compile(getattr(flash_attn, name), fullgraph=True, backend="aot_eager")
    starts = ints(0, 30, 30, 70)
    options = {"scale": 0.2, "causal": "bottom-right"}
    lengths = ()
    if varlen:
        options |= {"q_starts": starts, "kv_starts": starts}
        lengths = (starts, 40) if stacked == "qkv" else (starts, starts, 40, 40)

    def attend(*qkv):
        q, k, v = (x[0] for x in qkv) if varlen else qkv
        given = [torch.stack([q, k, v], -3)] if stacked == "qkv" else [q, torch.stack([k, v], -3)]
        out = function(*given, *lengths, 0.0, 0.2, causal=True)
        return out[None] if varlen else out

    q, k, v = inputs(1, 70, 70, key_heads=2 if stacked == "qkv" else 1, device=device)
    assert_stands_in(attend, lambda *x: reference(*x, **options)[0], q, k, v)


def test_a_stacked_tensor_of_another_shape_is_refused(device, ints):
    q, k, v = inputs(1, 70, 70, device=device)
    kv = torch.stack([k, v], 2)
    with pytest.raises(RuntimeError, match=r"qkv: .*\[batch, length, 3, heads, size\].*\[1, 70, 2"):
        flash_attn.flash_attn_qkvpacked_func(kv)
    with pytest.raises(RuntimeError, match=r"kv: expected the shape \[total, 2, heads, size\]"):
        flash_attn.flash_attn_varlen_kvpacked_func(q[0], kv, ints(0, 70), ints(0, 70))
    with pytest.raises(TypeError, match="kv: expected a PyTorch tensor, found tuple"):
        flash_attn.flash_attn_kvpacked_func(q, (k, v))


@pytest.mark.parametrize("packs_queries", [False, True])
@pytest.mark.parametrize("keys", ["batched", "packed", "paged"])
def test_every_mixture_of_layouts(device, ints, packs_queries, keys):
    q, k, v = inputs(2, 35, 64, device=device)
    keywords = {"seqused_k": ints(64, 41), "window_size": (20, None), "return_lse": True}
    if packs_queries:
        keywords["cu_seqlens_q"] = ints(0, 35, 70)
    given = k, v
    if keys == "packed":
        given, keywords["cu_seqlens_k"] = (x.flatten(0, 1) for x in given), ints(0, 64, 128)
    elif keys == "paged":
        given = (x.view(4, 32, 2, 64).flip(0) for x in given)
        keywords["page_table"] = ints((3, 2), (1, 0))
    out, lse = cute.flash_attn_varlen_func(q.flatten(0, int(packs_queries)), *given, **keywords)
    if packs_queries:
        out, lse = out.unflatten(0, (2, 35)), lse.unflatten(1, (2, 35)).transpose(0, 1)
    assert_right(out, lse, q, k, v, kv_lengths=[64, 41], window=(20, -1))


def test_version_2_takes_pages(device, ints):
    q, k, v = inputs(2, 35, 64, device=device)
    pools = (x.view(4, 32, 2, 64).flip(0) for x in (k, v))
    starts, table = (ints(0, 35, 70), ints(0, 64, 105)), ints((3, 2), (1, 0))
    out = flash_attn_varlen_func(q.flatten(0, 1), *pools, *starts, 35, 64, block_table=table)
    assert_right(out.view_as(q), None, q, k, v, kv_lengths=[64, 41])


def test_a_longest_length_in_a_tensor_compiles_nothing(execute, device):
    script = f"""
import torch, attnjit
from attnjit.flash_attn import flash_attn_varlen_func
x = torch.randn(70, 1, 64, dtype=torch.bfloat16, device="{device}", requires_grad=True)
for step in range(20):
    starts = torch.tensor([0, 35 + step, 70], dtype=torch.int32, device=x.device)
    longest = starts.diff().max()
    flash_attn_varlen_func(x, x, x, starts, starts, longest, longest).sum().backward()
    if step == 0:
        first = attnjit.list_cache()
        attnjit.configure_cache(compile=False)
print(len(first) > 1, len(attnjit.list_cache()) == len(first))
"""
    run = execute(sys.executable, "-c", script, ATTNJIT_CACHE_DIR="own")
    assert run.stdout == "True True\n", run.stderr


def prefix_mask(b, h, q_idx, kv_idx, seqlen_info, aux_tensors):
    own_key = q_idx + seqlen_info.seqlen_k - seqlen_info.seqlen_q
    return (kv_idx <= own_key) | (kv_idx < aux_tensors[0][b])


def test_functions_lists_and_sinks_train(device, ints):
    def tilt(score, b, h, q_idx, kv_idx, seqlen_info, aux_tensors):
        return score + kv_idx / seqlen_info.seqlen_k

    prefixes = [ints(140)]
    lists = flash_attn.compute_block_sparsity(64, 32, 1, 2, 70, 150, prefix_mask, prefixes, device)
    assert lists.full_block_cnt.tolist() == [[[4, 4]] * 2]
    assert lists.mask_block_idx[..., 0].tolist() == [[[4, 4]] * 2]
    keywords = {"mask_mod": prefix_mask, "score_mod": tilt, "aux_tensors": prefixes}
    exact = {
        "mask_mod": lambda b, h, i, j: (j <= i + 80) | (j < 140),
        "score_mod": lambda score, b, h, i, j: score + j / 150,
    }
    attend = partial(cute.flash_attn_func, block_sparse_tensors=lists, **keywords)
    assert_stands_in(
        lambda q, k, v, sinks: attend(q, k, v, learnable_sink=sinks)[0],
        lambda q, k, v, sinks: reference(q, k, v, sinks=sinks, **exact)[0],
        *inputs(device=device),
        noise(2, device=device),
    )


def test_a_function_reads_packed_lengths_and_replaces_the_band(device, ints):
    def shifted(b, h, q_idx, kv_idx, seqlen_info, aux_tensors, aux_scalars):
        return kv_idx <= q_idx + seqlen_info.seqlen_k - seqlen_info.seqlen_q + aux_scalars[0]

    starts = ints(0, 30, 70), ints(0, 50, 150)
    q, k, v = inputs(device=device)
    with pytest.warns(UserWarning, match="replaces causal"):
        out = flash_attn_varlen_func(
            q[0], k[0], v[0], *starts, causal=True, mask_mod=shifted, aux_scalars=(3,)
        )
    assert_right(out[None], None, q, k, v, q_starts=starts[0], kv_starts=starts[1], window=(-1, 3))


def test_fast_sampling_is_opt_in_and_misses_a_thin_column(device):
    def second_key(b, h, q_idx, kv_idx, seqlen_info, aux_tensors):
        return kv_idx == 1

    def partial_blocks():
        lists = flash_attn.compute_block_sparsity(16, 16, 1, 1, 16, 16, second_key, None, device)
        return lists.mask_block_cnt.item()

    assert partial_blocks() == 1
    assert flash_attn.fast_sampling(second_key) is second_key
    assert partial_blocks() == 0


@pytest.mark.parametrize("rows", [[1, 0, 1], [1, 0]])
def test_lists_without_a_block_size(device, ints, rows):
    q, k, v = inputs(queries=300, device=device)
    blocks = ints(*rows).view(1, 1, -1, 1)
    lists = flash_attn.BlockSparseTensorsTorch(torch.ones_like(blocks[..., 0]), blocks)
    wanted = ints(*rows).repeat_interleave(128 if len(rows) == 3 else 256)[:300, None]
    out = flash_attn_func(q, k, v, block_sparse_tensors=lists)
    assert_right(out, None, q, k, v, mask=torch.arange(150, device=device) // 128 == wanted)


def test_no_argument_is_ignored(device, ints):
    q, k, v = inputs(device=device)
    counts = ints(1).view(1, 1, 1)
    lists = flash_attn.BlockSparseTensorsTorch(counts, counts[None].long())
    for keywords, error, message in [
        ({"qv": q}, NotImplementedError, "qv is not supported"),
        ({"score_mod_bwd": print}, NotImplementedError, "differentiates score_mod itself"),
        ({"dropout_p": 0.1}, TypeError, "unexpected keyword argument 'dropout_p'"),
        ({"seqused_k": counts}, TypeError, "unexpected keyword argument 'seqused_k'"),
        ({"block_sparse_tensors": lists}, ValueError, "mask_block_idx: expected the type i32"),
        ({"block_sparse_tensors_bwd": lists}, ValueError, "expected block_sparse_tensors"),
        ({"num_splits": 999}, AssertionError, "splits: expected a count from 1 to 256"),
    ]:
        with pytest.raises(error, match=message):
            cute.flash_attn_func(q, k, v, **keywords)
    with pytest.raises(NotImplementedError, match="return_attn_probs"):
        flash_attn_func(q, k, v, 0.1, return_attn_probs=True)
    with pytest.raises(RuntimeError, match=r"q: expected the axes \[total, heads, size\]"):
        flash_attn_varlen_func(q, k, v, counts, counts)
    assert cute.flash_attn_func(q, k, v, qv=None)[1] is None
