"""The seeds of random tests."""

import os


def seeds(count):
    """So many from zero on, unless ATTNJIT_TEST_SEEDS=FIRST,COUNT picks others."""
    first, count = map(int, os.environ.get("ATTNJIT_TEST_SEEDS", f"0,{count}").split(","))
    return range(first, first + count)
