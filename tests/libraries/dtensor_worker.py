"""One of four ranks, in a mesh of two by two. It raises at a wrong result."""

import os
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode

import attnjit
from tests.support.checks import assert_gradients_close, gradients_of, inputs, noise, with_lse
from tests.support.reference import reference

BATCH, ROWS, HEADS, ALL = Shard(0), Shard(1), Shard(2), Replicate()


def check(mesh, placements, expected_placements, batch=2, key_heads=2):
    """Only q is cut as asked. The bias is shared by the batch, and the masks are plain tensors."""
    device = mesh.device_type
    whole = dict(zip("qkv", inputs(batch, 70, 150, 4, key_heads, device=device), strict=True))
    whole |= {"bias": noise(4, 70, 150, device=device), "sinks": noise(4, device=device)}
    plain = {
        "key_mask": noise(batch, 150, device=device) > -1,
        "kv_lengths": 150 - 30 * torch.arange(batch, device=device).int(),
    }

    def attend(**tensors):
        for name in whole:
            own = DTensor.from_local(tensors[name], mesh, [ALL, ALL])
            tensors[name] = own.redistribute(mesh, placements) if name == "q" else own
        out, lse = with_lse(**tensors)
        assert list(out.placements) == expected_placements
        if expected_placements == [ALL, ALL]:  # On PyTorch 2.7, full_tensor's backward would fail.
            return out.to_local(), lse.to_local()
        return out.full_tensor(), lse.full_tensor()

    def results(function, convert):
        tensors = {name: convert(x) for name, x in whole.items()} | plain
        grads = whole["q"], whole["q"][..., 0].transpose(1, 2)
        out, lse, gradients = gradients_of(function, tensors, *grads)
        return gradients | {"out": out, "lse": lse}

    expected = results(reference, torch.Tensor.double)
    assert_gradients_close(results(attend, torch.clone), expected, torch.bfloat16)


def check_stand_in(mesh):
    whole = noise(2, 2, 70, 64, device=mesh.device_type)
    x = distribute_tensor(whole, mesh, [Shard(0), Shard(1)]).requires_grad_()
    attend = attnjit.scaled_dot_product_attention
    with CommDebugMode() as traffic:
        out = attend(x, x, x)
        out.backward(out.detach())
    assert traffic.get_total_counts() == 0
    assert out.placements == x.grad.placements == x.placements
    own = x.to_local()
    assert torch.equal(out.to_local(), attend(own, own, own))
    if torch.__version__ >= "2.9":
        with attnjit.patch_pytorch():
            patched = torch.nn.functional.scaled_dot_product_attention(x, x, x)
        assert [route.backend for route in attnjit.patch_report()] == ["attnjit"]
        assert torch.equal(patched.to_local(), out.to_local())
    compiled = torch.compile(attend, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(x, x, x).to_local(), out.to_local())

    q = x.detach().transpose(1, 2)
    with pytest.raises(ValueError, match="bias"):  # whose halves would broadcast
        attnjit.attention(
            torch.cat([q, q], 2).redistribute(mesh, q.placements),
            q,
            q,
            bias=whole.new_zeros(2, 70, 70),
        )
    for name, value in ("mask_mod", "b == 0"), ("q_starts", [0, 70]), ("out", q):
        with pytest.raises(NotImplementedError, match=f"{name}.* not supported with DTensors"):
            attnjit.attention(q, q, q, **{name: value})
    for way in attnjit.attention, torch.compile(attnjit.attention, backend="eager"):
        out = way(q.requires_grad_(), q, q)
        with pytest.raises(NotImplementedError, match="DTensors has no second derivative"):
            torch.autograd.grad(out, q, q.detach(), create_graph=True)


def main(device):
    dist.init_process_group("gloo", timeout=timedelta(seconds=300))
    mesh = init_device_mesh(device, (2, 2))
    check(mesh, [BATCH, HEADS], [BATCH, HEADS])
    check(mesh, [HEADS, HEADS], [HEADS, HEADS], key_heads=1)
    check(mesh, [HEADS, HEADS], [HEADS, ALL])  # Two key heads go to no more than two ranks.
    check(mesh, [BATCH, ROWS], [ALL, ALL], batch=3)
    check_stand_in(mesh)
    print(f"rank {dist.get_rank()} is right", flush=True)
    dist.barrier()
    # DTensor's caches keep gloo's threads alive, and those can abort Python while it shuts down.
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
