"""Folders for disks whose rows no later run could use, and sizes that fit a file system."""

from __future__ import annotations

import contextlib
import fcntl
import os
import secrets
import shutil
import socket
from pathlib import Path

from .errors import InvalidInputError

Folder = str | os.PathLike[str]

_AUTO_SHARE = 0.9


class ScratchFolder:
    """A folder in `parent` that is locked while its process lives.

    A process that is killed leaves it behind, so making one also removes those that nobody has
    locked, except of the same `cluster`: a node may be about to start again with one of them.
    """

    def __init__(self, parent: Folder, cluster: str | None = None, index: int = 0) -> None:
        cluster = cluster or secrets.token_hex(8)
        self.path = Path(os.path.abspath(parent), f"{_prefix()}{cluster}-{index}")
        self._process = os.getpid()
        remove_abandoned(parent, cluster)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._lock: int | None = _make_locked(self.path)
        except OSError as error:
            raise InvalidInputError(f"cannot use the disk folder {parent}: {error}") from error

    def remove(self) -> None:
        """In a forked child it does nothing."""
        if self._process == os.getpid():
            lock, self._lock = self._lock, None
            if lock is not None:
                shutil.rmtree(self.path, ignore_errors=True)
                os.close(lock)


def _prefix() -> str:
    """It names the host, since others that mount a folder do not see its lock."""
    return f"tensorferry-scratch-{socket.gethostname()}@"


def remove_abandoned(parent: Folder, kept_cluster: str | None = None) -> None:
    prefix = _prefix()
    with contextlib.suppress(OSError):
        for name in os.listdir(parent):
            if name.startswith(prefix) and not name.startswith(f"{prefix}{kept_cluster}-"):
                _remove_if_unlocked(Path(parent, name))


def _make_locked(path: Path) -> int:
    # Until it is locked, another process may take it for abandoned.
    while True:
        path.mkdir(mode=0o700, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(lock, fcntl.LOCK_SH)
            if os.fstat(lock).st_nlink > 0 and path.exists():
                return lock
            os.close(lock)


def _remove_if_unlocked(path: Path) -> None:
    with contextlib.suppress(OSError):
        lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(path)
        finally:
            os.close(lock)


def check_disk(disk: int | str | None, disk_dir: Folder | None) -> None:
    if disk is not None and (disk_dir is None or not os.fspath(disk_dir)):
        raise InvalidInputError("disk needs a folder, like disk_dir='/nvme/ferry'")
    if disk is None and disk_dir is not None:
        raise InvalidInputError("disk_dir needs a size, like disk='1TiB' or disk='auto'")


def size_and_folder(disk: int | str | None, disk_dir: Folder | None) -> tuple[str, str] | None:
    """As the extension takes them."""
    check_disk(disk, disk_dir)
    if disk_dir is None:
        return None
    folder = os.path.abspath(disk_dir)
    if disk == "auto":
        # What the units wrote in their last run is still theirs.
        written = sum(file.stat().st_blocks * 512 for file in Path(folder).glob("*store-*/data"))
        disk = room_bytes(folder, written)
    return str(disk), folder


def room_bytes(folder: Folder, written_bytes: int = 0) -> int:
    """What a disk in `folder`, which need not exist yet, can take without filling the device."""
    path = Path(os.path.abspath(folder))
    nearest = next(place for place in (path, *path.parents) if os.path.exists(place))
    return int(_AUTO_SHARE * (shutil.disk_usage(nearest).free + written_bytes))
