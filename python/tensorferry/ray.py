"""Runs a cluster on the nodes of a Ray cluster."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cluster:
    """A cluster that runs on Ray. `tensorferry.connect()` finds it from any worker of the job."""

    address: str
    token: str = field(repr=False)
    storage_nodes: tuple[str, ...]
    """The ids of the Ray nodes that hold storage units."""
    http_address: str | None


def start(
    deployment: str | os.PathLike[str] | None = None,
    *,
    nodes: Sequence[str] | None = None,
    memory: int | str | None = None,
    units: int = 1,
    http_port: int | None = None,
    detached: bool = False,
) -> Cluster:
    """Starts this job's cluster, or returns the one that it has."""
    raise NotImplementedError


def find() -> Cluster | None:
    """This job's cluster, if it has one."""
    raise NotImplementedError


def stop() -> None:
    """Stops this job's cluster, if it has one."""
    raise NotImplementedError
