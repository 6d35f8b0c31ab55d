"""What every case starts from."""

from __future__ import annotations

import functools
import json
import os
import re
import shlex
import subprocess
import sys
import time
import unittest

from hosts import ROOT, Host, Pair

BUILD = "test --no-run --locked -p tensorferry-verbs -p tensorferry-transport --features rdma"


@functools.cache
def programs() -> dict[str, str]:
    """Builds with the feature `rdma`, and gives each program's path by its cargo target's name."""
    command = [
        os.environ.get("CARGO", "cargo"),
        *BUILD.split(),
        "--message-format=json-render-diagnostics",
    ]
    built = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)
    messages = [json.loads(line) for line in built.stdout.splitlines()]
    return {
        m["target"]["name"]: shlex.quote(m["executable"]) for m in messages if m.get("executable")
    }


class Case(unittest.TestCase):
    pair: Pair

    def setUp(self) -> None:
        self.a, self.b = self.pair.a, self.pair.b
        started = time.monotonic()
        self.addCleanup(
            lambda: print(f"{time.monotonic() - started:.0f} s ", end="", file=sys.stderr)
        )

    def rust_tests(self, host: Host, target: str, pattern: str = "", environment: str = "") -> None:
        """Runs the tests of a cargo target that match `pattern`, those that need a device too."""
        flags = "--include-ignored --test-threads 1"
        output = host.run(f"{environment} {programs()[target]} {flags} {pattern}")
        passed = re.findall(r"test result: ok\. (\d+) passed", output)
        self.assertTrue(passed and int(passed[-1]) > 0, output)
        print(f"{passed[-1]} Rust tests, ", end="", file=sys.stderr)
