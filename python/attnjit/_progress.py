def ignore(_line: str) -> None:
    """The default `progress`. Python code must run now and then, for Ctrl-C to take effect."""
