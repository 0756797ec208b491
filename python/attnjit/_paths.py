"""Where the package keeps the C interface, for programs that compile against it."""

from pathlib import Path

from attnjit import _core


def get_library_dir() -> str:
    """The folder that holds libattnjit_c.so.1."""
    return str(Path(_core.__file__).parent)


def get_include() -> str:
    """The folder that holds attnjit/attnjit.h."""
    return str(Path(get_library_dir(), "include"))
