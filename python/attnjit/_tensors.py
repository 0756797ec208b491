"""Hands PyTorch's tensors and streams to C++, and allocates what it writes."""

import ctypes
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _is_tracing, _len_torch_dispatch_stack, _len_torch_function_stack
from torch._C._functorch import (
    TransformType,
    get_unwrapped,
    is_functorch_wrapped_tensor,
    is_legacy_batchedtensor,
    maybe_get_level,
    unwrap_if_dead,
)
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

FLOATS = (torch.float16, torch.bfloat16, torch.float32)
DIFFERENTIATING = (TransformType.Grad, TransformType.Jvp)
_PLAIN = frozenset((Tensor, torch.nn.Parameter))
_CONSTANTS = frozenset((type(None), bool, int, float, str, tuple))
_PYTHON_ONLY = frozenset(("check", "mirrors", "backward_family", "sharded"))

_Function = TypeVar("_Function", bound=Callable[..., Any])

_FLOAT_CODE = 2  # DLPack's
_FLOAT8_CODES = {torch.float8_e4m3fn: 10, torch.float8_e5m2: 12}
_TYPE_CODE_OFFSET = 20  # after a DLTensor's data, device and rank
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _scan_for_gradients(*values: Any) -> bool:
    for x in values:  # noqa: SIM110, since a generator takes twice as long
        if type(x) not in _CONSTANTS and getattr(x, "requires_grad", False):
            return True
    return False


any_requires_grad = getattr(torch._C, "_any_requires_grad", _scan_for_gradients)  # since 2.8
is_transformed = torch._C._are_functorch_transforms_active


def _public_stream(device: int) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


# The public call builds a Stream object, which takes as long as the launch itself.
_stream_of_device = getattr(torch._C, "_cuda_getCurrentRawStream", _public_stream)


def stream_of(tensor: Tensor) -> int:
    return _stream_of_device(tensor.get_device()) if tensor.is_cuda else 0


def uploaded(tensor: Tensor, device: torch.device) -> Tensor:
    """Copies from the host on the current stream, without waiting for it."""
    if device.type != "cuda":
        return tensor.to(device)
    with torch.cuda.device(device.index):
        # A graph would read the host's memory in each replay. PyTorch refuses a blocking copy.
        if torch.cuda.is_current_stream_capturing():
            return tensor.to(device)
        # The caller may write to its tensor at once. PyTorch holds this one until it has been read.
        staged = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
        return staged.to(device, non_blocking=True)


def _export_with_float8(tensor: Tensor) -> object:
    """Exports a float of 8 bits as a byte, and then writes its type into the DLTensor."""
    if tensor.itemsize != 1 or not tensor.is_floating_point():
        return to_dlpack(tensor)
    exported = to_dlpack(tensor.view(torch.uint8))
    code = ctypes.c_uint8.from_address(_address_in(exported, b"dltensor") + _TYPE_CODE_OFFSET)
    code.value = _FLOAT8_CODES.get(tensor.dtype, _FLOAT_CODE)
    return exported


_export = to_dlpack if torch.__version__ >= "2.10" else _export_with_float8


def capsule(name: str, tensor: Tensor) -> object:
    try:
        # DLPack would drop the sign of a lazily negated view.
        return _export(tensor.resolve_neg() if tensor.is_neg() else tensor)
    except (RuntimeError, BufferError) as error:
        if (inner := unwrap_if_dead(tensor)) is not tensor:  # It has outlived its transform.
            return capsule(name, inner)
        if is_legacy_batchedtensor(tensor):
            raise NotImplementedError(
                "attnjit does not support autograd's vectorize or is_grads_batched; use torch.func"
            ) from None
        raise ValueError(f"{name}: expected a dense tensor with memory of its own") from error


def capsules(arguments: dict[str, Any]) -> dict[str, Any]:
    """The dict that C++ reads."""
    given = arguments.copy()
    for name, x in arguments.items():
        kind = type(x)
        if kind in _PLAIN:
            given[name] = capsule(name, x)
        elif name in _PYTHON_ONLY:
            del given[name]
        # Of a number or text, isinstance would take the slow way through Tensor's metaclass.
        elif kind not in _CONSTANTS and isinstance(x, Tensor):
            given[name] = capsule(name, x)
    return given


def needs_dispatcher(first: Tensor, values: Iterable[Any]) -> bool:
    """Whether a tracer, a mode or a kind of tensor must see the call, and so needs an operator."""
    if is_dynamo_compiling() or _len_torch_dispatch_stack() or _is_tracing():
        return True
    if _len_torch_function_stack() and get_proxy_mode():  # which traces before dispatch
        return True
    for x in values:
        if type(x) not in _PLAIN and type(x) not in _CONSTANTS and isinstance(x, Tensor):
            return True
    return first.is_meta


def uncompiled(function: _Function) -> _Function:
    """The public decorator would import PyTorch's compiler, which takes a second."""
    return torch._disable_dynamo(function)  # type: ignore[attr-defined,return-value]


def in_custom_function() -> bool:
    """PyTorch turns forward-mode differentiation off for an autograd.Function's forward."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def refuse_transforms(what: str, values: Iterable[Any]) -> None:
    if is_transformed():
        raise NotImplementedError(f"{what} does not support torch.func's transforms, such as vmap")
    refuse_tangents(what, values)


def requires_grad(x: Tensor) -> bool:
    """In any layer. A transform's own hides whether an outer one, or autograd, wants a gradient."""
    if x.requires_grad:
        return True
    return is_transformed() and is_functorch_wrapped_tensor(x) and requires_grad(get_unwrapped(x))


def needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(requires_grad(x) for x in tensors)


def _has_tangent(x: Tensor) -> bool:
    """In any of its layers. PyTorch shows a layer's only to the transform that made it."""
    if not is_transformed():
        return forward_ad.unpack_dual(x).tangent is not None  # type: ignore[no-untyped-call]
    transform = retrieve_current_functorch_interpreter()
    if maybe_get_level(x) == transform.level():
        if transform.key() in DIFFERENTIATING and forward_ad.unpack_dual(x).tangent is not None:  # type: ignore[no-untyped-call]
            return True
        x = get_unwrapped(x)
    with transform.lower():
        return _has_tangent(x)


def has_tangents(values: Iterable[Any]) -> bool:
    if forward_ad._current_level < 0:
        return False
    return any(isinstance(x, Tensor) and x.is_floating_point() and _has_tangent(x) for x in values)


def refuse_tangents(what: str, values: Iterable[Any]) -> None:
    """They would be dropped without a word."""
    if has_tangents(values):
        raise NotImplementedError(f"{what} has no forward-mode derivative (jvp)")


def check_written(what: str, arguments: dict[str, Any], names: Iterable[str]) -> None:
    """For a call that writes to the caller's tensors of these names."""
    if torch.is_grad_enabled():
        for name, x in arguments.items():
            if isinstance(x, Tensor) and x.requires_grad:
                raise ValueError(
                    f"{what} has no gradient, but {name} requires one: use torch.no_grad()"
                )
    for name in names:
        # Its capsule would be that of a copy.
        if not is_dynamo_compiling() and arguments[name].is_neg():
            raise ValueError(f"{name}: expected a tensor that is not lazily negated")


def refuse_double_backward(what: str) -> None:
    if torch.is_grad_enabled():
        raise NotImplementedError(f"{what} has no second derivative: use create_graph=False")


def savable(x: Tensor) -> Tensor:
    """Autograd saves no tensor from inference mode, since it could not tell if one had changed."""
    if not x.is_inference():
        return x
    once = tuple(slice(None if stride else 1) for stride in x.stride())
    return x[once].clone().expand(x.shape)


def autocast(x: Any) -> Any:
    """Casts as autocast does for a matrix product. Quantised types stay as they are."""
    if isinstance(x, Tensor) and x.dtype in FLOATS and not x.is_meta:
        kind = x.device.type
        if torch.is_autocast_enabled(kind):
            return x.to(torch.get_autocast_dtype(kind))
    return x


def without_autocast(like: Tensor) -> AbstractContextManager[object]:
    if like.is_meta or not torch._C._is_any_autocast_enabled():
        return nullcontext()
    return torch.autocast(like.device.type, enabled=False)


def empty_like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty_like(tensor, dtype=dtype, memory_format=torch.contiguous_format)


def row_shape(matrices: Tensor) -> tuple[int, ...]:
    """From [batch, queries, heads..., size] to [batch, heads..., queries]."""
    batch, queries, *heads, _ = matrices.shape
    return (batch, *(heads or (1,)), queries)


def key_count(v: Tensor, page_table: object) -> int:
    """With pages, as many as a row of the table has room for."""
    return v.shape[1] * (1 if page_table is None else torch.as_tensor(page_table).shape[-1])
