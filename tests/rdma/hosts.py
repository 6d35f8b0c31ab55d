"""Two hosts with RDMA devices, and commands that run on them."""

from __future__ import annotations

import itertools
import os
import shlex
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
PATIENCE_SECONDS = 240.0


def until(condition: Callable[[], object], what: str, seconds: float = PATIENCE_SECONDS) -> None:
    """Waits for `condition` to hold."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds:.0f} s for {what}")
        time.sleep(0.05)


def text_of(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


@dataclass
class Job:
    """A command that was started on a host. Leaving a `with` block kills it."""

    host: Host
    command: str
    folder: Path

    @property
    def output(self) -> str:
        return text_of(self.folder / "out")

    @property
    def errors(self) -> str:
        return text_of(self.folder / "err").partition("\n")[2]

    @property
    def status(self) -> int | None:
        """The exit status, or None while the command runs."""
        assert not self.host.has_crashed(), "the guest has stopped"
        text = text_of(self.folder / "status")
        return int(text) if text.endswith("\n") else None

    @property
    def pid(self) -> int:
        def has_started() -> bool:
            return self.status is not None or "\n" in text_of(self.folder / "err")

        until(has_started, f"`{self.command}` to start")
        return int(text_of(self.folder / "err").partition("\n")[0])

    def wait(self, seconds: float = PATIENCE_SECONDS) -> Job:
        try:
            until(lambda: self.status is not None, "its end", seconds)
        except TimeoutError:
            self.kill()
            raise TimeoutError(f"no end in {seconds:.0f} s: {self}") from None
        return self

    def succeed(self, seconds: float = PATIENCE_SECONDS) -> str:
        """Waits for exit status 0, and gives the standard output."""
        if self.wait(seconds).status != 0:
            raise AssertionError(f"exit status {self.status}: {self}")
        return self.output

    def wait_to_say(self, words: str) -> None:
        def said() -> bool:
            return words in self.output + self.errors

        until(lambda: said() or self.status is not None, f"`{self.command}` to say {words!r}")
        if not said():
            raise AssertionError(f"ended without saying {words!r}: {self}")

    def kill(self) -> None:
        """Sends SIGKILL to the command and its children."""
        if self.status is None:
            self.host.start(f"kill -9 -{self.pid}")
            until(lambda: self.status is not None, f"`{self.command}` to die", 60)

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def __str__(self) -> str:
        return f"`{self.command}` on {self.host.address}\n{self.output}\n{self.errors}"


class Host:
    """A machine that sees this checkout at the same path."""

    def __init__(self, address: str, folder: Path) -> None:
        self.address = address
        self.folder = folder
        self._numbers = itertools.count()

    def start(self, command: str) -> Job:
        """Starts a shell command in the checkout's root, in a process group of its own."""
        folder = self.folder / str(next(self._numbers))
        folder.mkdir(parents=True)
        script = f"echo $$ >&2; cd {shlex.quote(str(ROOT))} || exit 2\n{command}"
        self._launch(f"exec setsid -w sh -c {shlex.quote(script)}\n", folder)
        return Job(self, command, folder)

    def run(self, command: str, seconds: float = PATIENCE_SECONDS) -> str:
        """Runs a command that must succeed, and gives its standard output."""
        return self.start(command).succeed(seconds)

    def has_crashed(self) -> bool:
        return False

    def devices(self) -> list[str]:
        """The RDMA devices that have an active port."""
        states = self.run("grep -H ': ACTIVE' /sys/class/infiniband/*/ports/*/state || true")
        return sorted({line.split("/")[4] for line in states.splitlines()})

    def _launch(self, script: str, folder: Path) -> None:
        """Runs `script`, and fills the files `out`, `err` and at last `status` in `folder`."""
        raise NotImplementedError


class RealHost(Host):
    """This machine, or the one that the command `through` reaches."""

    def __init__(self, address: str, folder: Path, through: Sequence[str] = ("sh", "-c")) -> None:
        super().__init__(address, folder)
        self._through = through

    def _launch(self, script: str, folder: Path) -> None:
        detached = '("$@" >out 2>err </dev/null; echo $? >status) &'
        subprocess.run(["sh", "-c", detached, "sh", *self._through, script], cwd=folder, check=True)


@dataclass
class Pair:
    a: Host
    b: Host
    emulated: bool
    """Whether these are guests, whose network a test may break."""
