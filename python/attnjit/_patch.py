"""Puts attnjit under PyTorch's own attention operators, and counts where their calls go.

The kernels are replaced in PyTorch's dispatcher, so it does not matter how a caller reaches them.
"""

import os
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _get_dispatch_mode, _len_torch_dispatch_stack, _TorchDispatchModeKey
from torch._C._functorch import TransformType, get_interpreter_stack
from torch.autograd import forward_ad
from torch.backends.cuda import flash_sdp_enabled, mem_efficient_sdp_enabled
from torch.compiler import config as compiler_config

from attnjit import _core
from attnjit._checkpoints import mark_checkpoints, require_marked_checkpoint
from attnjit._derivatives import NO_THIRD
from attnjit._fast_path import native_multi_head_attention
from attnjit._sdpa import scaled_dot_product_attention
from attnjit._stand_in import InputError
from attnjit._tensors import DIFFERENTIATING, FLOATS, is_transformed

_CACHE_TAG = "+attnjit"
_DROPOUT = 4  # its place among the arguments
_FAKE = _TorchDispatchModeKey.FAKE
_COMPOSITE = "CompositeImplicitAutograd"  # Its kernel serves every device, and the compiler.


def _require_derivatives(query: Tensor, value: Tensor) -> None:
    """Declines a call that would otherwise raise in a backward, when it is too late for that.

    PyTorch's fused backends have no second derivative, so programs that take one switch them off.
    Whether this call trains must not count: a checkpoint repeats it, and needs the same dropout.
    """
    order = 0
    if is_transformed():
        order = sum(x.key() in DIFFERENTIATING for x in get_interpreter_stack())
    if order > 2:
        raise NotImplementedError(NO_THIRD)
    if order < 2 and (flash_sdp_enabled() or mem_efficient_sdp_enabled()):  # type: ignore[no-untyped-call]
        return
    sizes = (int(x.shape[-1]) if x.dim() and not x.is_nested else 0 for x in (query, value))
    if _core.is_wide(query.dtype is torch.float32, *sizes):
        raise NotImplementedError("attnjit has no second derivative for heads this wide")


def _repeatable_attention(*arguments: Any, **keywords: Any) -> Tensor:
    """The dispatcher passes dropout_p by position, and leaves out defaults at the end."""
    _require_derivatives(arguments[0], arguments[2])
    if len(arguments) <= _DROPOUT or arguments[_DROPOUT] == 0:
        return scaled_dot_product_attention(*arguments, **keywords)
    require_marked_checkpoint()
    out = scaled_dot_product_attention(*arguments, **keywords)
    mark_checkpoints(lambda: _library is not None)
    return out


_STAND_INS: dict[str, Callable[..., Any]] = {
    "scaled_dot_product_attention": _repeatable_attention,
    "_native_multi_head_attention": native_multi_head_attention,
}
_DISPATCH_KEYS = {
    # An autograd.Function must be called from above torch.func's transforms, not within one.
    "scaled_dot_product_attention": (_COMPOSITE, "FuncTorchDynamicLayerFrontMode"),
    "_native_multi_head_attention": ("CPU", "CUDA", "NestedTensorCPU", "NestedTensorCUDA"),
}


class Route(NamedTuple):
    """Calls that went the same way."""

    operator: str
    dtype: torch.dtype
    traced: bool
    backend: str
    reason: str
    calls: int


_calls: Counter[tuple[str, torch.dtype, bool, str]] = Counter()
_library: torch.library.Library | None = None


def _is_functionalized() -> bool:
    """That transform takes no autograd.Function, but passes the call on with plain tensors."""
    return any(x.key() == TransformType.Functionalize for x in get_interpreter_stack())


# Each step enters a dual level and leaves it. No Python runs in between, and so no other thread.
_dual_levels = map(torch._C._exit_dual_level, iter(torch._C._enter_dual_level, None))


def _is_in_hidden_dual_level() -> bool:
    """The compiler's graphs enter one without telling forward_ad, which then sees no tangent.

    PyTorch has no call that tells, but it refuses to enter a second.
    """
    if forward_ad._current_level >= 0:
        return False
    try:
        next(_dual_levels)
    except RuntimeError:
        return True
    return False


def _call_in_dual_level(ours: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    forward_ad._current_level = 0
    try:
        return ours(*arguments, **keywords)
    finally:
        forward_ad._current_level = -1


def _kernel(operator: str, key: str) -> Callable[..., Any]:
    ours = _STAND_INS[operator]
    # get_kernel takes only a device's key, and there finds the composite kernel.
    original = torch.library.get_kernel(f"aten::{operator}", "CUDA" if key == _COMPOSITE else key)
    is_emulated = os.environ.get("ATTNJIT_EMULATE", "").lower() not in ("", "off")

    def kernel(keys: torch.DispatchKeySet, query: Tensor, *others: Any, **keywords: Any) -> Any:
        # Within a transform, the composite kernel gets only calls that were declined above it.
        if is_transformed() and (key == _COMPOSITE or _is_functionalized()):
            return original.call_boxed(keys, query, *others, **keywords)
        dtype, reason = query.dtype, ""
        is_traced = _len_torch_dispatch_stack() > 0 and _get_dispatch_mode(_FAKE) is not None
        # A trace would find these two out only when its graph runs.
        if not (query.is_cpu if is_emulated else query.is_cuda):
            reason = f"the tensors are on {query.device.type}"
        elif dtype not in FLOATS:
            reason = f"the type is {dtype}"
        else:
            try:
                if _is_in_hidden_dual_level():
                    result = _call_in_dual_level(ours, query, *others, **keywords)
                else:
                    result = ours(query, *others, **keywords)
            except (InputError, NotImplementedError) as refusal:
                reason = str(refusal)
        _calls[operator, dtype, is_traced, reason] += 1
        return original.call_boxed(keys, query, *others, **keywords) if reason else result

    return kernel


def _replace_kernels() -> torch.library.Library:
    if not hasattr(torch.library, "get_kernel"):
        raise RuntimeError(f"patch_pytorch needs PyTorch 2.9 or later, found {torch.__version__}")
    library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for operator, keys in _DISPATCH_KEYS.items():
            for key in keys:
                library.impl(operator, _kernel(operator, key), key, with_keyset=True)  # type: ignore[no-untyped-call]
    return library


def _set_patched(enabled: bool) -> None:
    global _library
    if enabled == (_library is not None):
        return
    # The compiler's caches on disk go by a graph that names PyTorch's operator either way.
    if _library is None:
        _library = _replace_kernels()
        compiler_config.cache_key_tag += _CACHE_TAG
    else:
        _library._destroy()  # type: ignore[no-untyped-call]
        _library = None
        compiler_config.cache_key_tag = compiler_config.cache_key_tag.removesuffix(_CACHE_TAG)


class patch_pytorch:  # noqa: N801, since it is called like torch.set_grad_enabled
    """Sends PyTorch's own attention to attnjit, in the whole process.

    It holds until `patch_pytorch(False)`, or else within the `with` block. A call that attnjit
    cannot take goes to PyTorch, and `patch_report` says why.
    """

    def __init__(self, enabled: bool = True) -> None:
        if not isinstance(enabled, bool):
            raise TypeError(f"enabled: expected True or False, found {enabled!r}")
        self._before = _library is not None
        _set_patched(enabled)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _set_patched(self._before)


def patch_report(*, clear: bool = False) -> list[Route]:
    """Where calls have gone under `patch_pytorch`, the commonest first.

    `backend` is "attnjit", or "pytorch" with a `reason`. Compiled code counts as `traced`, while it
    compiles and not when it runs. `clear` starts the counts again.
    """
    routes = [
        Route(operator, dtype, traced, "pytorch" if reason else "attnjit", reason, calls)
        for (operator, dtype, traced, reason), calls in _calls.most_common()
    ]
    if clear:
        _calls.clear()
    return routes
