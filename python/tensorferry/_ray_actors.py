"""The Ray actors that host nodes."""

from __future__ import annotations

import contextlib
import threading
import time
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ._node import Node
from ._ray_plan import Plan, PlannedNode
from .errors import TensorferryError, UnavailableError

_JOB_CHECK_SECONDS = 2.0


@dataclass(frozen=True)
class Cluster:
    """A cluster that runs on Ray. `tensorferry.connect()` finds it from any worker of the job."""

    address: str
    token: str = field(repr=False)
    storage_nodes: tuple[str, ...]
    """The ids of the Ray nodes that hold storage units."""
    http_address: str | None
    """Where the controller's node serves `/metrics`, as `host:port`."""


def placed(actor: type, node: PlannedNode, **options: Any) -> Any:
    strategy = NodeAffinitySchedulingStrategy(node.ray_node, soft=False)
    return ray.remote(actor).options(num_cpus=0, scheduling_strategy=strategy, **options)


class Host:
    """Hosts one node. Errors are returned, since Ray would wrap raised ones in its own."""

    node: Node | None = None

    def start(self, plan: Plan, node: PlannedNode, controller: str) -> TensorferryError | None:
        try:
            self.node = plan.start(node, controller)
        except TensorferryError as error:
            return type(error)(f"on the Ray node at {node.ip}: {error}", error.subjects)
        return None

    def close(self) -> None:
        if self.node is not None:
            self.node.close()


class Head:
    """The named actor. It hosts the controller's node, and owns the actors that host the rest."""

    def __init__(self, plan: Plan, ends_with_job: bool) -> None:
        self.node: Node | None = None
        self.hosts = [placed(Host, node).remote() for node in plan.nodes[1:]]
        self.started: Cluster | TensorferryError
        try:
            self.started = self._start(plan)
        except TensorferryError as error:
            self.started = error
        except RayError as error:
            self.started = UnavailableError(f"Ray could not run a node: {error}")
        if ends_with_job:
            context = ray.get_runtime_context()
            watched = (context.get_job_id(), context.current_actor)
            threading.Thread(target=_kill_after_job, args=watched, daemon=True).start()

    def _start(self, plan: Plan) -> Cluster | TensorferryError:
        self.node = node = plan.start(plan.nodes[0], None)
        others = zip(self.hosts, plan.nodes[1:], strict=True)
        errors = ray.get([host.start.remote(plan, other, node.address) for host, other in others])
        storage = dict.fromkeys(planned.ray_node for planned in plan.nodes if planned.stores)
        cluster = Cluster(node.address, plan.token, tuple(storage), node.http_address)
        return next(filter(None, errors), cluster)

    def outcome(self) -> Cluster | TensorferryError:
        return self.started

    def close(self) -> None:
        for closed in [host.close.remote() for host in self.hosts]:
            with contextlib.suppress(RayActorError):
                ray.get(closed)
        self.hosts = []
        if self.node is not None:
            self.node.close()


def _kill_after_job(job: str, actor: Any) -> None:
    # The public state API needs Ray's dashboard, which many jobs leave off.
    from ray._private.state import jobs

    while not any(entry["JobID"] == job and entry["IsDead"] for entry in jobs()):
        time.sleep(_JOB_CHECK_SECONDS)
    ray.kill(actor)
