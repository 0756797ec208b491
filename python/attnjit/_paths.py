"""Where the package keeps the C interface, for programs that compile against it."""

from pathlib import Path


def get_include() -> str:
    """The folder that holds attnjit/attnjit.h."""
    return str(Path(__file__).with_name("include"))


def get_library_dir() -> str:
    """The folder that holds libattnjit_c.so.1."""
    return str(Path(__file__).parent)
