"""Recognises Transformers' own mask functions, by calling them on symbols.

They are closures, into which PyTorch's compiler cannot look. It can follow such a call.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from attnjit._stand_in import number_of


class _Formula:
    """As text, with # for each of its numbers and `table` for each tensor that it reads."""

    device = None

    def __init__(self, text: str, numbers: tuple[Any, ...] = (), table: Any = None) -> None:
        self.text, self.numbers, self.table = text, numbers, table  # the last table

    def _join(self, form: str, other: Any) -> "_Formula":
        if not isinstance(other, _Formula):
            other = _Formula("#", (other,))
        table = self.table if other.table is None else other.table
        return _Formula(form.format(self.text, other.text), self.numbers + other.numbers, table)

    def __le__(self, other: Any) -> "_Formula":
        return self._join("({} <= {})", other)

    def __ge__(self, other: Any) -> "_Formula":
        return self._join("({} >= {})", other)

    def __gt__(self, other: Any) -> "_Formula":
        return self._join("({} > {})", other)

    def __eq__(self, other: object) -> Any:
        return self._join("({} == {})", other)

    def __sub__(self, other: Any) -> "_Formula":
        return self._join("({} - {})", other)

    def __floordiv__(self, other: Any) -> "_Formula":
        return self._join("({} // {})", other)

    def __or__(self, other: Any) -> "_Formula":
        return self._join("({} | {})", other)

    def __and__(self, other: Any) -> "_Formula":
        return self._join("{1}" if self.text == "true" else "{} & {}", other)

    def __abs__(self) -> "_Formula":
        return _Formula(f"abs({self.text})", self.numbers, self.table)

    def __bool__(self) -> bool:
        raise TypeError("a formula has no value")

    def new_ones(self, *_: Any, **__: Any) -> "_Formula":
        return _Formula("true")

    def new_zeros(self, *_: Any, **__: Any) -> "_Formula":
        return _Formula("false")

    def to(self, _: None) -> "_Formula":
        return self


class _Tables(TorchFunctionMode):
    """Lets formulas index tensors. The compiler would not ask a formula that is in a tuple."""

    def __torch_function__(self, function: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        if function not in (Tensor.__getitem__, operator.getitem):
            return function(*given, **(named or {}))
        table, index = given
        indices = index if isinstance(index, tuple) else (index,)
        return _Formula(f"table[{', '.join([x.text for x in indices])}]", (), table)


@dataclass
class Pattern:
    is_causal: bool
    window: tuple[int, int] | None
    sequence_ids: Tensor | None  # [batch, tokens], which count up from 0 in each packed row


_SAME_SEQUENCE = " & (table[b, q] == table[b, k])"


def pattern_of(mask_function: Callable[..., Any]) -> Pattern | None:
    try:
        with _Tables():
            formula = mask_function(_Formula("b"), _Formula("h"), _Formula("q"), _Formula("k"))
        text: str = formula.text
    except (TypeError, AttributeError):  # It does more than Transformers' own.
        return None

    sequence_ids = None
    if text.endswith(_SAME_SEQUENCE):
        text, sequence_ids = text.removesuffix(_SAME_SEQUENCE), formula.table
        # The other tables are the positions, which in one sequence are as far apart as the indices.
        text = text.replace("table[b, q]", "q").replace("table[b, k]", "k")

    numbers = [number_of("sliding_window", x) for x in formula.numbers]
    if text == "(k <= q)":
        return Pattern(True, None, sequence_ids)
    if text == "(k > (q - #)) & (k <= q)" and numbers[0] > 0:
        return Pattern(True, (numbers[0] - 1, 0), sequence_ids)
    if text == "(q >= #)" and numbers[0] == 0:
        return Pattern(False, None, sequence_ids)
    if text == "(abs((q - k)) <= #) & (q >= #)" and numbers[0] >= 0 and numbers[1] == 0:
        return Pattern(False, (numbers[0], numbers[0]), sequence_ids)
    return None
