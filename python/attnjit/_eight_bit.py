"""The switch that gives a whole model's calls the option `eight_bit`."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class _Switch:
    is_on = False


switch = _Switch()


class use_eight_bit:  # noqa: N801, since it is called like torch.set_grad_enabled
    """Sets the default of `eight_bit` for every call in the process, the stand-ins' too.

    It holds until it is called again, or else within the `with` block or the decorated function.
    """

    def __init__(self, enabled: bool = True) -> None:
        if not isinstance(enabled, bool):
            raise TypeError(f"enabled: expected True or False, found {enabled!r}")
        self._before, switch.is_on = switch.is_on, enabled

    def __call__(self, function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        enabled, switch.is_on = switch.is_on, self._before

        @wraps(function)
        def switched(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
            with use_eight_bit(enabled):
                return function(*arguments, **keywords)

        return switched

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        switch.is_on = self._before
