"""Writes random q, k and v for `attnjit run`."""

import argparse
from pathlib import Path

from tools.conformance.case import Case, make_inputs
from tools.conformance.tensors import save

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python3 -m tools.conformance.sample", description=__doc__)
    parser.add_argument("file", type=Path)
    save(parser.parse_args().file, make_inputs(Case("sample", (1, 300, 300, 4, 128), kv_heads=2)))
