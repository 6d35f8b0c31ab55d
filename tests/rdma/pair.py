"""Finds the two hosts to test between."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import guests
from hosts import Pair, RealHost


@contextmanager
def two_hosts() -> Iterator[Pair]:
    """This machine and $RDMA_PEER, or this machine twice, or without a device two guests."""
    with tempfile.TemporaryDirectory(prefix="tensorferry-rdma-") as name:
        folder = Path(name)
        here = RealHost("127.0.0.1", folder / "a")
        peer = os.environ.get("RDMA_PEER")
        if peer:
            there = RealHost(peer, folder / "b", ["ssh", "-o", "BatchMode=yes", "--", peer])
            here.address, _, there.address, _ = there.run('echo "$SSH_CONNECTION"').split()
            print(f"Between this machine and {peer}", file=sys.stderr)
            yield Pair(here, there, emulated=False)
        elif devices := here.devices():
            print(f"On {', '.join(devices)}; set RDMA_PEER to use a second host", file=sys.stderr)
            yield Pair(here, RealHost("127.0.0.1", folder / "b"), emulated=False)
        else:
            print("No active RDMA device here; booting two guests with Soft-RoCE", file=sys.stderr)
            try:
                with guests.boot(folder) as pair:
                    yield pair
            except guests.CannotBoot as error:
                print(f"error: {error}", file=sys.stderr)
                sys.exit(2)
