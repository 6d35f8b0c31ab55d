"""Operations on the cluster as a whole."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

from . import _native
from ._calls import Connection, Pending, unchanged


def flush(self: Connection) -> Pending[None]:
    """Waits until all that was acknowledged before the call, to any client, is on disk.

    It raises `ConflictError` if no unit has a disk or rows are on one that has none, and
    `LostError` while rows outside caches are lost.
    """
    return self.native.flush(), unchanged


def save_checkpoint(
    self: Connection, path: str | os.PathLike[str], metadata: Mapping[str, Any] | None = None
) -> Pending[None]:
    """Saves rows, tags and tasks to a folder that every node can reach, with JSON `metadata`."""
    text = json.dumps(dict(metadata or {}))
    return self.native.save_checkpoint(os.path.abspath(path), text), unchanged


def load_checkpoint(self: Connection, path: str | os.PathLike[str]) -> Pending[Any]:
    """Replaces the cluster's contents with a checkpoint, and returns its metadata.

    That is `{}` if it has none. The command and Rust can save any text, which is returned as a
    `str` unless it is JSON.
    """
    self.unreadable.clear()
    return self.native.load_checkpoint(os.path.abspath(path)), _metadata


def _metadata(text: str) -> Any:
    """The rows have been replaced by now, so this must not fail."""
    try:
        return json.loads(text or "{}")
    except (ValueError, RecursionError):
        return text


def status(self: Connection) -> Pending[dict[str, Any]]:
    """The actors, their links and their counters, as `tensorferry status --json` gives them."""
    return _native.status(self.settings.address, self.settings.token), json.loads
