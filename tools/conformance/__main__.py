"""Checks `attnjit run` against float64 attention. Needs only the standard library."""

import argparse
import re
import sys
from collections import deque
from pathlib import Path

from tools.conformance.check import fault
from tools.conformance.groups import GROUPS


def main() -> int:
    parser = argparse.ArgumentParser("python3 -m tools.conformance", description=__doc__)
    parser.add_argument("program", type=Path, help="the attnjit command")
    parser.add_argument("--only", default="", metavar="REGEX", help="matches 'GROUP CASE'")
    parser.add_argument(
        "--emulate",
        nargs="+",
        default=(),
        metavar="ARCHITECTURE",
        help="run each case on the emulator as each of these; its reference is computed once",
    )
    parser.add_argument(
        "--in-turns", type=int, metavar="COUNT", help="run each case as only so many of those"
    )
    options = parser.parse_args()
    cases = {f"{group} {case.name}": case for group in GROUPS for case in GROUPS[group]}
    chosen = [title for title in cases if re.search(options.only, title)]
    if not chosen:
        parser.error(f"no case matches {options.only!r}; the groups are {', '.join(GROUPS)}")
    passed = 0
    for index, title in enumerate(chosen):
        turn = deque(options.emulate)
        turn.rotate(-index)
        problem = fault(options.program.absolute(), cases[title], list(turn)[: options.in_turns])
        passed += not problem
        print(f"{title}: {problem or 'ok'}", flush=True)
    print(f"{passed} of {len(chosen)} cases pass")
    return 0 if passed == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
