"""The memory of all processes of this PID namespace. As a program, its peak until input ends."""

import os
import re
import select
import sys
from contextlib import suppress
from pathlib import Path

_SAMPLE_SECONDS = 0.004
_BLOCK_BYTES = 512


class Gauge:
    """Counts private memory, and each shared memory file once however many processes map it."""

    def __init__(self) -> None:
        self._processes = list(Path("/proc").glob("[0-9]*"))
        self._shared: dict[tuple[int, int], Path] = {}
        for process in self._processes:
            with suppress(OSError):
                for descriptor in (process / "fd").iterdir():
                    self._note(descriptor)

    def _note(self, descriptor: Path) -> None:
        with suppress(OSError):
            if os.readlink(descriptor).startswith(("/memfd:", "/dev/shm/")):
                file = descriptor.stat()
                self._shared[file.st_dev, file.st_ino] = descriptor

    def used_bytes(self) -> int:
        total = 0
        for process in self._processes:
            with suppress(OSError):
                if private := re.search(rb"RssAnon:\s*(\d+)", (process / "status").read_bytes()):
                    total += int(private[1]) << 10
        for descriptor in self._shared.values():
            with suppress(OSError):
                total += descriptor.stat().st_blocks * _BLOCK_BYTES
        return total


if __name__ == "__main__":
    gauge, peak = Gauge(), 0
    print("watching", flush=True)
    while not select.select([sys.stdin], [], [], _SAMPLE_SECONDS)[0]:
        peak = max(peak, gauge.used_bytes())
    print(max(peak, gauge.used_bytes()))
