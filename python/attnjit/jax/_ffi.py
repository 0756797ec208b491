"""Runs one pass as a custom call of XLA. python/xla.cpp has the handlers."""

import ctypes
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from attnjit import _core

_TARGET = "attnjit"
_MATRICES = frozenset(("q", "k", "v", "out", "grad_q", "grad_k", "grad_v", "grad_out"))
_DTYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "bool": "bool", "int32": "i32"}

_library = ctypes.CDLL(_core.__file__)
if not hasattr(_library, "attnjit_xla_cuda"):
    raise ImportError("attnjit was built without jaxlib's headers, which attnjit.jax needs")
_library.attnjit_xla_workspace_bytes.restype = ctypes.c_char_p
jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(_library.attnjit_xla_cuda), "CUDA")
jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(_library.attnjit_xla_cpu), "cpu")


class Call(NamedTuple):
    """All but the arrays, as a static argument."""

    length_axis: int  # of q, k and v, which C++ wants second
    options: tuple[tuple[str, Any], ...]  # named as in a manifest


def _described(call: Call, name: str, x: Array | ShapeDtypeStruct) -> list[Any]:
    """XLA's buffers are contiguous. Strides let kernels read other orders of axes in place."""
    if x.dtype.name not in _DTYPES:
        raise ValueError(f"{name}: expected float16, bfloat16 or float32, found {x.dtype.name}")
    axes = list(range(x.ndim))
    if name in _MATRICES:
        axes.insert(1, axes.pop(call.length_axis))
    sizes = [x.shape[axis] for axis in axes]
    return [name, _DTYPES[x.dtype.name], sizes, [math.prod(x.shape[axis + 1 :]) for axis in axes]]


def _workspace_bytes(description: str) -> int:
    size = ctypes.c_size_t()
    if refusal := _library.attnjit_xla_workspace_bytes(description.encode(), ctypes.byref(size)):
        raise ValueError(refusal.decode())
    return size.value


def custom_call(
    call: Call, inputs: Mapping[str, Array], outputs: Mapping[str, ShapeDtypeStruct]
) -> dict[str, Array]:
    """Arrays go by their names in C++. This raises for bad input, while JAX is tracing."""
    named: dict[str, Array | ShapeDtypeStruct] = {**inputs, **outputs}
    tensors = [_described(call, name, x) for name, x in named.items()]
    description = json.dumps({"options": dict(call.options), "tensors": tensors})
    workspace = ShapeDtypeStruct((_workspace_bytes(description),), jnp.uint8)
    run = jax.ffi.ffi_call(_TARGET, [*outputs.values(), workspace])
    return dict(zip(outputs, run(*inputs.values(), call=description)[:-1], strict=True))
