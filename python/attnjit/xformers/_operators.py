"""The classes that `op=` takes, and the errors of a call that they cannot serve."""

from dataclasses import replace
from typing import Any, ClassVar, NoReturn

import torch

from attnjit import _core
from attnjit._arguments import arguments_of
from attnjit._tensors import FLOATS, capsules, stream_of
from attnjit.xformers._inputs import Inputs


class AttentionOpBase:
    NAME: ClassVar[str]
    FAMILY: ClassVar[str] = ""  # of kernels; none leaves the choice to attnjit's dispatch
    VARLEN_LSE_PACKED: ClassVar[bool] = True
    SUPPORTED_DTYPES: ClassVar[frozenset[torch.dtype]] = frozenset(FLOATS)
    SUPPORTED_MAX_K: ClassVar[int] = _core.largest_size

    @classmethod
    def is_available(cls) -> bool:
        return True

    @classmethod
    def supports(cls, d: Inputs) -> bool:
        return not cls.not_supported_reasons(d)

    @classmethod
    def not_supported_reasons(cls, d: Inputs) -> list[str]:
        """It compiles and launches nothing."""
        reasons = []
        if d.query.dtype not in FLOATS:
            reasons.append(f"dtype={d.query.dtype} (supported: {', '.join(map(str, FLOATS))})")
        if not d.has_known_bias():
            reasons.append(f"attn_bias type is {type(d.attn_bias)}")
        if reasons:
            return reasons
        try:
            d.validate_inputs()
            is_backward = issubclass(cls, AttentionBwOpBase)
            q, k, v, options = replace(d, is_backward=is_backward).translate()
            arguments = capsules(arguments_of(q, k, v, options | {"family": cls.FAMILY}))
            return _core.reasons(arguments, is_backward, stream_of(q))
        except (ValueError, NotImplementedError) as error:
            return [str(error)]


class AttentionFwOpBase(AttentionOpBase):
    NAME = "attnjitF"


class AttentionBwOpBase(AttentionOpBase):
    NAME = "attnjitB"


Forward = type[AttentionFwOpBase]
Backward = type[AttentionBwOpBase]
AttentionOp = tuple[Forward | None, Backward | None]


class Operators:
    """Stands for a module of xFormers that holds a forward and a backward operator."""

    def __init__(self, name: str, **attributes: Any) -> None:
        self.FwOp: Forward = type("FwOp", (AttentionFwOpBase,), attributes | {"NAME": f"{name}F"})
        self.BwOp: Backward = type("BwOp", (AttentionBwOpBase,), attributes | {"NAME": f"{name}B"})


# attnjit's families, in its order of priority.
pair = Operators("pair", FAMILY="pair")
decode = Operators("decode", FAMILY="decode")
hopper = Operators("hopper", FAMILY="hopper")
portable = Operators("portable", FAMILY="portable")

# xFormers' names stand for whichever family is best.
cutlass = Operators("cutlass", VARLEN_LSE_PACKED=False)
flash = Operators("flash")
flash3 = Operators("flash3")
triton_splitk = Operators("triton_splitK")
decoder = Operators("decoder")
small_k = Operators("smallk", VARLEN_LSE_PACKED=False)

ALL_FW_OPS = [pair.FwOp, decode.FwOp, hopper.FwOp, portable.FwOp]
ALL_BW_OPS = [pair.BwOp, hopper.BwOp, portable.BwOp]


def require_operator(op: Any, base: type[AttentionOpBase]) -> None:
    if op is not None and not (isinstance(op, type) and issubclass(op, base)):
        raise TypeError(
            f"op: expected a class from attnjit.xformers that derives from {base.__name__}, "
            f"found {op!r}"
        )


def _paragraph(op: type[AttentionOpBase], reasons: list[str]) -> str:
    return f"\n`{op.NAME}` is not supported because:" + "".join(f"\n    {x}" for x in reasons)


def refuse(
    inputs: Inputs, op: type[AttentionOpBase] | None, is_backward: bool, cause: str = ""
) -> NoReturn:
    """`cause` serves where an operator has no reason of its own."""
    if op is not None:
        reasons = op.not_supported_reasons(inputs) or [cause]
        raise ValueError(
            f"Operator `{op.NAME}` does not support inputs:{inputs.describe()}"
            + _paragraph(op, reasons)
        ) from None
    name = "backward" if is_backward else "forward"
    ops = ALL_BW_OPS if is_backward else ALL_FW_OPS
    raise NotImplementedError(
        f"No operator found for `memory_efficient_attention_{name}` with inputs:{inputs.describe()}"
        + "".join(_paragraph(x, x.not_supported_reasons(inputs) or [cause]) for x in ops)
    ) from None
