"""Runs a cluster on the nodes of a Ray cluster. Ray places the nodes and carries no payload."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import RayActorError

from ._ray_actors import Cluster, Head, placed
from ._ray_plan import by_default, from_file
from .errors import InvalidInputError, TensorferryError, UnavailableError

__all__ = ["Cluster", "find", "start", "stop"]

_ACTOR_NAME = "tensorferry"
# Ray ends an actor that is not detached, named or not, once its last handle is gone.
_started: Any = None


def start(
    deployment: str | os.PathLike[str] | None = None,
    *,
    nodes: Sequence[str] | None = None,
    memory: int | str | None = None,
    units: int = 1,
    http_port: int | None = None,
    detached: bool = False,
) -> Cluster:
    """Starts a cluster for this Ray namespace, or returns the one that it has as it is.

    Each of `nodes` (Ray node ids, addresses or host names; by default all) gets `units` storage
    units that share `memory`. The controller runs on Ray's head node if that is among them, and
    serves metrics on `http_port`. Or give a `deployment` file: each of its nodes runs on the Ray
    node that has its address.

    The cluster reserves no CPUs, and ends with the job unless it is `detached`.
    """
    global _started
    if deployment is not None and (nodes, memory, units, http_port) != (None, None, 1, None):
        raise InvalidInputError("a deployment file sets nodes, memory, units and http itself")
    if (cluster := find()) is not None:
        return cluster
    if deployment is None:
        plan = by_default(nodes, memory, units, http_port)
    else:
        plan = from_file(deployment)

    # An actor dies with the worker that made it, so a worker's is detached and watches the job.
    in_worker = getattr(ray.get_runtime_context().worker, "mode", None) == ray.WORKER_MODE
    options = {"lifetime": "detached"} if detached or in_worker else {}
    head = placed(Head, plan.nodes[0], name=_ACTOR_NAME, get_if_exists=True, **options)
    try:
        _started = head.remote(plan, in_worker and not detached)
        return _ask(_started)
    except RayActorError as error:
        raise UnavailableError(f"Ray could not run the controller's node: {error}") from error


def find() -> Cluster | None:
    """The cluster of this Ray namespace, if it has one."""
    head = _head()
    if head is not None:
        with contextlib.suppress(RayActorError):
            return _ask(head)
    return None


def stop() -> None:
    """Stops the cluster of this Ray namespace, if it has one. Its rows are gone."""
    if (head := _head()) is not None:
        _end(head)


def _head() -> Any:
    if not ray.is_initialized():
        raise InvalidInputError("this process is not connected to Ray; call ray.init() first")
    try:
        return ray.get_actor(_ACTOR_NAME)
    except ValueError:
        return None


def _ask(head: Any) -> Cluster:
    outcome: Cluster | TensorferryError = ray.get(head.outcome.remote())
    if isinstance(outcome, TensorferryError):
        _end(head)
        raise outcome
    return outcome


def _end(head: Any) -> None:
    # Ports are free once the nodes have closed, and the name once Ray has seen the actor die.
    with contextlib.suppress(RayActorError):
        ray.get(head.close.remote())
        ray.kill(head)
        while True:
            ray.get(head.close.remote())
