"""Tells which of a callable's Python numbers keep changing.

A constant in the text makes the quickest kernel, but each new value compiles another. So every
place in the caller's code that brings a number to a trace has a history of its values.
"""

import sys
from collections import Counter
from dataclasses import dataclass, field
from types import CodeType
from weakref import WeakKeyDictionary

from attnjit._expressions import INT32, INT64, Bounds, fits

_CONSTANTS = 2  # for each place; models often alternate between two kinds of layer
_RANGES = (0, 2**30), INT32, INT64  # The first, plus a position, is still an int.
_LIBRARIES = ("attnjit.", "torch.")


@dataclass(eq=False)
class History:
    constants: list[float] = field(default_factory=list)
    bounds: Bounds = _RANGES[0]  # of all its integers


_histories: WeakKeyDictionary[CodeType, dict[tuple[int, int, type], History]] = WeakKeyDictionary()


class Numbers:
    """Those of one trace."""

    def __init__(self) -> None:
        self._visits: Counter[tuple[int, int]] = Counter()
        self._is_new = False

    def _history(self, kind: type) -> History:
        """Each turn of a loop, and each call of a helper, has its own."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
            frame = frame.f_back
        place = id(frame.f_code), frame.f_lasti
        self._visits[place] += 1
        histories = _histories.setdefault(frame.f_code, {})
        return histories.setdefault((frame.f_lasti, self._visits[place], kind), History())

    def changing(self, number: float) -> History | None:
        """Notes a number. Gives its history if it should be an argument of the kernel."""
        history = self._history(type(number))
        if isinstance(number, int):
            ends = min(history.bounds[0], number), max(history.bounds[1], number)
            history.bounds = next((x for x in _RANGES if fits(ends, x)), INT64)
        if number not in history.constants:
            if len(history.constants) < _CONSTANTS:
                history.constants.append(number)
            else:
                self._is_new = True
        # Otherwise each mix of old and new values would have a kernel.
        return history if self._is_new and len(history.constants) > 1 else None
