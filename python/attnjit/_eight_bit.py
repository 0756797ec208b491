"""The switch that gives a whole model's calls the option `eight_bit`."""


class _Switch:
    is_on = False


switch = _Switch()


class use_eight_bit:  # noqa: N801, since it is called like torch.set_grad_enabled
    """Sets the default of `eight_bit` for every call in the process, the stand-ins' too.

    It holds until it is called again, or as a context manager until the block ends.
    """

    def __init__(self, enabled: bool = True) -> None:
        if not isinstance(enabled, bool):
            raise TypeError(f"enabled: expected True or False, found {enabled!r}")
        self._before, switch.is_on = switch.is_on, enabled

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        switch.is_on = self._before
