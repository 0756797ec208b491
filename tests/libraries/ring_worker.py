"""One of four ranks. It runs alone, in a pair and with all, and raises at a wrong result."""

import gc
import sys
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from attnjit.distributed import gather, ring_attention, shard
from tests.support.checks import assert_gradients_close, gradients_of, inputs, noise, with_lse
from tests.support.reference import reference


def check(group, device, length, causal, **options):
    whole = dict(zip("qkv", inputs(1, length, length, 2, 1, device=device), strict=True))
    grad_out = noise(1, length, 2, 64, device=device, seed=7)
    own = {name: shard(x, group=group) for name, x in whole.items()}
    out, _, found = gradients_of(
        lambda **x: (ring_attention(**x, causal=causal, group=group, **options), None),
        own,
        shard(grad_out, group=group),
    )
    found = {name: gather(x, group=group) for name, x in (found | {"out": out}).items()}

    options["causal"] = "top-left" if causal else None
    for attend, dtype in (reference, torch.double), (with_lse, out.dtype):
        tensors = {name: x.to(dtype) for name, x in whole.items()}
        expected_out, _, expected = gradients_of(attend, tensors | options, grad_out)
        expected = {name: x.double() for name, x in (expected | {"out": expected_out}).items()}
        assert_gradients_close(found, expected, out.dtype)


def check_errors(device):
    x = noise(1, 64, 1, 64, device=device)
    with pytest.raises(ValueError, match=r"q: expected the same on every rank.* on rank 3"):
        ring_attention(x[:, : 62 if dist.get_rank() == 3 else 64], x, x)
    with pytest.raises(ValueError, match="one even length"):
        ring_attention(x[:, 1:], x[:, 1:], x[:, 1:], causal=True)
    with pytest.raises(ValueError, match="k: expected the type bf16"):
        ring_attention(x, x.half(), x)
    with pytest.raises(ValueError, match="multiple of 8"):
        shard(x[:, 4:])


def check_groups(device):
    alone, _ = dist.new_subgroups(1)
    pair, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    check_errors(device)
    for group in alone, pair, None:
        size = dist.get_world_size(group)
        check(group, device, 140 * size, True, scale=0.2)
        check(group, device, 140 * size, False)
    # Longer shards leave the forward for short keys.
    check(pair, device, 1040 if device == "cpu" else 8200, True, softcap=5.0)


def main(device):
    dist.init_process_group("gloo", timeout=timedelta(seconds=300))
    check_groups(device)
    print(f"rank {dist.get_rank()} is right")
    world = weakref.ref(dist.group.WORLD)
    dist.destroy_process_group()
    gc.collect()
    assert world() is None  # Otherwise gloo's threads go on, and can abort the process at its exit.


if __name__ == "__main__":
    main(sys.argv[1])
