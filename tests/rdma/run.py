"""Runs the cases in this folder between two hosts: run.py [-k PATTERN]...

A case is a subclass of `case.Case` in a file named case_*.py.
"""

from __future__ import annotations

import sys
import unittest
from pathlib import Path

from case import Case, programs
from pair import two_hosts


def main() -> int:
    programs()
    with two_hosts() as pair:
        Case.pair = pair
        discover = ["discover", "-v", "-s", str(Path(__file__).parent), "-p", "case_*.py"]
        result = unittest.main(None, argv=["run.py", *discover, *sys.argv[1:]], exit=False).result
    return 0 if result.wasSuccessful() and result.testsRun > 0 else 1


if __name__ == "__main__":
    sys.exit(main())
