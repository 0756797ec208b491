"""The PyTorch functions. They allocate outputs and find the stream; C++ decides the rest."""

from typing import Any, Literal, NoReturn, overload

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from attnjit import _core

Causal = Literal["top-left", "bottom-right"] | None


def _public_stream(device: int) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


# The public call builds a Stream object, which takes as long as the launch itself.
_stream_of_device = getattr(torch._C, "_cuda_getCurrentRawStream", _public_stream)


def _stream(tensor: Tensor) -> int:
    return _stream_of_device(tensor.get_device()) if tensor.is_cuda else 0


def _capsules(q: Tensor, k: Tensor, v: Tensor) -> tuple[object, object, object]:
    if not (isinstance(q, Tensor) and isinstance(k, Tensor) and isinstance(v, Tensor)):
        found = ", ".join(type(x).__name__ for x in (q, k, v))
        raise TypeError(f"expected q, k and v to be PyTorch tensors, found {found}")
    # DLPack would drop the sign of a lazily negated view.
    return to_dlpack(q.resolve_neg()), to_dlpack(k.resolve_neg()), to_dlpack(v.resolve_neg())


class _NoBackward(torch.autograd.Function):
    """Ties outputs to their inputs, so that a gradient is refused instead of silently lost."""

    @staticmethod
    def forward(_context: Any, outputs: list[Tensor], *_inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(outputs)

    @staticmethod
    def backward(_context: Any, *_gradients: Tensor) -> NoReturn:
        raise NotImplementedError("attnjit.attention has no backward pass")


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: Causal = None,
    scale: float | None = None,
    return_lse: Literal[False] = False,
    schedule: str | None = None,
) -> Tensor: ...


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: Causal = None,
    scale: float | None = None,
    return_lse: Literal[True],
    schedule: str | None = None,
) -> tuple[Tensor, Tensor]: ...


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: Causal = None,
    scale: float | None = None,
    return_lse: bool = False,
    schedule: str | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """Computes softmax(scale * q k^T) v on the current stream.

    Args:
        q: [batch, queries, heads, head size], in float16 or bfloat16.
        k: [batch, keys, key heads, head size]. The key heads divide the heads.
        v: Like k.
        causal: "top-left" lets query i see keys up to i, as PyTorch's is_causal does.
            "bottom-right" lets it see keys up to i + keys - queries, as decoding needs.
        scale: By default 1 / sqrt(head size).
        return_lse: Also return each row's log-sum-exp, [batch, heads, queries] in float32.
        schedule: Changes to the shipped schedule, such as "block_n=64,stages=2".

    Returns:
        The contiguous output, shaped like q. A query that sees no key gives zeros.

    Raises:
        ValueError: No kernel can take these inputs.
        RuntimeError: The driver or the compiler is missing, or failed.
    """
    if torch._C._is_tracing() or (torch._C._len_torch_dispatch_stack() and get_proxy_mode()):
        raise NotImplementedError("attnjit.attention cannot be traced: a trace would omit it")
    inputs = _capsules(q, k, v)
    out = torch.empty_like(q, memory_format=torch.contiguous_format)
    outputs = [out]
    lse = None
    if return_lse and q.dim() == 4:  # C++ refuses any other q
        batch, queries, heads, _ = q.shape
        outputs.append(q.new_empty((batch, heads, queries), dtype=torch.float32))
        lse = to_dlpack(outputs[1])
    _core.forward(*inputs, to_dlpack(out), lse, causal, scale, schedule, _stream(q))
    if q.requires_grad or k.requires_grad or v.requires_grad or forward_ad._current_level >= 0:
        outputs = _NoBackward.apply(outputs, q, k, v)  # type: ignore[no-untyped-call]
    return tuple(outputs) if return_lse else outputs[0]


def prepare(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: Causal = None,
    schedule: str | None = None,
    max_queries: int | None = None,
    max_keys: int | None = None,
) -> None:
    """Loads every kernel that calls like this one need, so that they never compile later.

    That holds for any batch size, head count, strides and scale, and for lengths up to the given
    ones; by default, for all lengths.
    """
    _core.prepare(*_capsules(q, k, v), causal, schedule, max_queries, max_keys, _stream(q))


def explain(
    q: Tensor, k: Tensor, v: Tensor, *, causal: Causal = None, schedule: str | None = None
) -> dict[str, Any]:
    """Describes the kernel that `attention` would launch, compiling it if need be."""
    return _core.explain(*_capsules(q, k, v), causal, schedule, _stream(q))
