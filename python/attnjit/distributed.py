"""Context-parallel attention on torch.distributed, for sequences that one GPU cannot hold.

Each rank keeps its queries, while keys and values go round a ring. A sequence is cut into twice as
many chunks as there are ranks, and rank r holds chunk r and the r-th from the end. Under a causal
mask, every rank then has the same work in every step.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

# If the first call imported this, its default arguments would hold the world's group. Gloo's
# threads would then outlive destroy_process_group, and can abort the process at its exit.
import torch.distributed.nn
from torch import Tensor

from attnjit import _core
from attnjit._arguments import arguments_of
from attnjit._attention import attend, backward_from_lse
from attnjit._merge import merge
from attnjit._stand_in import number_of, require_tensors
from attnjit._tensors import (
    autocast,
    capsules,
    refuse_double_backward,
    refuse_transforms,
    savable,
    stream_of,
    uncompiled,
)

__all__ = ["gather", "ring_attention", "shard"]

Group = dist.ProcessGroup | None

_ALL = slice(None)
_KEYS_TAG, _GRADIENTS_TAG = 0, 2  # each is for a pair of tensors


def _rank_and_size(group: Group) -> tuple[int, int]:
    if not dist.is_initialized():
        raise RuntimeError(
            "expected a process group: start with torchrun, and call "
            "torch.distributed.init_process_group"
        )
    if dist.get_rank(group) < 0:
        raise ValueError(f"group: expected one that holds this process, rank {dist.get_rank()}")
    return dist.get_rank(group), dist.get_world_size(group)


def _for_transport(x: Tensor, group: Group) -> Tensor:
    """Gloo sends only from the host."""
    by_device = dict(pair.split(":") for pair in dist.get_backend_config(group).split(","))
    return (x.cpu() if by_device.get(x.device.type) == "gloo" else x).contiguous()


class _Transfer:
    """Sends tensors to the next rank, and receives their like from the one before."""

    def __init__(self, tensors: Sequence[Tensor], group: Group, tag: int) -> None:
        rank, size = _rank_and_size(group)
        self._device = tensors[0].device
        self._sent = [_for_transport(x, group) for x in tensors]  # which must outlive the transfer
        self._received = [torch.empty_like(x) for x in self._sent]
        ranks = dist.get_process_group_ranks(group or dist.group.WORLD)
        sides = (
            (dist.isend, self._sent, ranks[(rank + 1) % size]),
            (dist.irecv, self._received, ranks[rank - 1]),
        )
        self._requests = dist.batch_isend_irecv(
            [
                dist.P2POp(operation, x, peer, group, tag + index)
                for operation, own, peer in sides
                for index, x in enumerate(own)
            ]
        )

    def wait(self) -> list[Tensor]:
        for request in self._requests:
            request.wait()
        return [x.to(self._device) for x in self._received]


def _round_the_ring(
    k: Tensor, v: Tensor, group: Group, causal: bool, options: dict[str, Any]
) -> Iterator[tuple[slice, slice, Tensor, Tensor, dict[str, Any]]]:
    """Yields each rank's keys, its own first, while the next ones travel.

    With them come the rows of the queries and of the keys that meet, and the call's options.
    """
    rank, size = _rank_and_size(group)
    early, late = slice(k.shape[1] // 2), slice(k.shape[1] // 2, None)
    for step in range(size):
        following = _Transfer((k, v), group, _KEYS_TAG) if step < size - 1 else None
        if not causal:
            yield _ALL, _ALL, k, v, options
        elif step == 0:
            yield _ALL, _ALL, k, v, options | {"causal": "top-left"}
        elif step <= rank:
            # A lower rank's early chunk precedes both of ours, and its late follows.
            yield _ALL, early, k, v, options
        else:
            # A higher rank's chunks lie between ours.
            yield late, _ALL, k, v, options
        if following:
            k, v = following.wait()


class _RingAttention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, q: Tensor, k: Tensor, v: Tensor, *ring: Any) -> Tensor:
        steps = (
            (rows, *attend(q[:, rows], keys[:, seen], values[:, seen], options, True))
            for rows, seen, keys, values, options in _round_the_ring(k, v, *ring)
        )
        _, out, lse = next(steps)
        for rows, part, part_lse in steps:
            out[:, rows], lse[..., rows] = merge([out[:, rows], part], [lse[..., rows], part_lse])
        context.save_for_backward(*map(savable, (q, k, v)), out, lse)
        context.ring = ring
        return out.to(q.dtype)

    @staticmethod
    def backward(context: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        """The sums of dK and dV follow their keys one step behind, and end where those began."""
        refuse_double_backward("ring_attention")
        q, k, v, out, lse = context.saved_tensors
        group = context.ring[0]
        grad_q, *sums = (x.new_zeros(x.shape, dtype=torch.float32) for x in (q, k, v))
        arriving = None
        for rows, seen, keys, values, options in _round_the_ring(k, v, *context.ring):
            # No statistics: they would tell the backward that these keys are all of a row's.
            results = out[:, rows], lse[..., rows], grad_out[:, rows]
            own_q, *own = backward_from_lse(
                q[:, rows], keys[:, seen], values[:, seen], options, *results
            )
            grad_q[:, rows] += own_q
            sums = arriving.wait() if arriving else sums
            for total, share in zip(sums, own, strict=True):
                total[:, seen] += share
            if dist.get_world_size(group) > 1:
                arriving = _Transfer(sums, group, _GRADIENTS_TAG)
        sums = arriving.wait() if arriving else sums
        return *(x.to(q.dtype) for x in (grad_q, *sums)), None, None, None


def _require_agreement(own: dict[str, object], group: Group) -> None:
    """Ranks that differ would wait for ever, or receive the wrong bytes."""
    calls: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(calls, own, group)
    for rank, call in enumerate(calls):
        for name, first in calls[0].items():
            if call[name] != first:
                raise ValueError(
                    f"{name}: expected the same on every rank, found {first} on rank 0 and "
                    f"{call[name]} on rank {rank}"
                )


# Traced on one rank, it would lose its gradients.
@uncompiled
def ring_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    softcap: float | None = None,
    group: Group = None,
    check: bool = True,
) -> Tensor:
    """This rank's rows of attention over the whole sequence. All ranks must run both passes.

    Args:
        q: This rank's `shard` of [batch, length, heads, head size]. Without `causal`, any split
            into equal parts will do.
        k: Likewise, with key heads.
        v: Likewise.
        scale: As in `attnjit.attention`, and so is `softcap`.
        group: The ranks that share the sequence; by default, all.
        check: First compare the ranks' shapes and options, which waits for all of them.
    """
    require_tensors(q=q, k=k, v=v)
    refuse_transforms("ring_attention", (q, k, v))
    _rank_and_size(group)
    q, k, v = autocast(q), autocast(k), autocast(v)
    scale, softcap = number_of("scale", scale), number_of("softcap", softcap)
    options = {"scale": scale, "softcap": softcap, "out_dtype": torch.float32, "eight_bit": False}
    if check:
        tensors = {"q": q, "k": k, "v": v}
        trains = torch.is_grad_enabled() and any(x.requires_grad for x in tensors.values())
        forms = {name: f"{x.dtype} {list(x.shape)}" for name, x in tensors.items()}
        _require_agreement(forms | options | {"causal": causal, "requires_grad": trains}, group)
    # This raises for a bad call, before a transfer starts that would be left waiting.
    _core.reasons(capsules(arguments_of(q, k, v, options)), False, stream_of(q))
    if causal and (q.shape[1] != k.shape[1] or q.shape[1] % 2):
        raise ValueError(
            "causal: expected shards of one even length, as `shard` makes them, found "
            f"{q.shape[1]} queries and {k.shape[1]} keys"
        )
    return _RingAttention.apply(q, k, v, group, bool(causal), options)  # type: ignore[no-any-return,no-untyped-call]


def shard(x: Tensor, dim: int = 1, group: Group = None) -> Tensor:
    """This rank's two chunks of a whole sequence: of tokens, positions, labels or activations."""
    rank, size = _rank_and_size(group)
    if x.shape[dim] % (2 * size):
        raise ValueError(
            f"expected a length that is a multiple of {2 * size}, twice the number of ranks, "
            f"found {x.shape[dim]}"
        )
    chunks = x.tensor_split(2 * size, dim)
    return torch.cat([chunks[rank], chunks[-1 - rank]], dim)


def gather(x: Tensor, dim: int = 1, group: Group = None) -> Tensor:
    """The whole sequence on every rank, from each one's `shard`. It has no gradient."""
    _, size = _rank_and_size(group)
    _require_agreement({"x": f"{x.dtype} {list(x.shape)}"}, group)
    own = _for_transport(x.detach(), group)
    shards = [torch.empty_like(own) for _ in range(size)]
    dist.all_gather(shards, own, group)
    early, late = zip(*(y.tensor_split(2, dim) for y in shards), strict=True)
    return torch.cat([*early, *reversed(late)], dim).to(x.device)
