"""Starts the attnjit command, a native program that is installed inside this package."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("attnjit"), ["attnjit", *sys.argv[1:]])


if __name__ == "__main__":
    main()
