from functools import partial

import pytest

from attnjit import _core


@pytest.fixture
def launches(monkeypatch):
    """The passes that reach C++."""
    found = []

    def record(name, run, *arguments):
        found.append(name)
        return run(*arguments)

    for name in "forward", "backward", "jvp", "double_backward":
        monkeypatch.setattr(_core, name, partial(record, name, getattr(_core, name)))
    return found
