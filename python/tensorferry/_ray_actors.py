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

    def __init__(self, plan: Plan, planned: PlannedNode, controller: str | None) -> None:
        self.started: tuple[str, str | None] | TensorferryError
        # A node that Ray has started again must keep trying while its controller is away.
        waits = not (plan.restarts and ray.get_runtime_context().was_current_actor_reconstructed)
        try:
            self.node = plan.start(planned, controller, waits)
            self.started = self.node.address, self.node.http_address
        except TensorferryError as error:
            self.started = type(error)(f"on the Ray node at {planned.ip}: {error}", error.subjects)

    def outcome(self) -> tuple[str, str | None] | TensorferryError:
        return self.started

    def close(self) -> None:
        if self.node is not None:
            self.node.close(drain=False)


class Head:
    """The named actor, which owns the actors that host nodes.

    It hosts the controller's node itself, unless that is to be restarted: its actors die with it.
    """

    def __init__(self, plan: Plan, ends_with_job: bool) -> None:
        self.own: Host | None = None
        self.hosts: list[Any] = []
        self.started: Cluster | TensorferryError
        try:
            self.started = self._start(plan)
        except RayError as error:
            self.started = UnavailableError(f"Ray could not run a node: {error}")
        if ends_with_job:
            context = ray.get_runtime_context()
            watched = (context.get_job_id(), context.current_actor)
            threading.Thread(target=_kill_after_job, args=watched, daemon=True).start()

    def _start(self, plan: Plan) -> Cluster | TensorferryError:
        def host(node: PlannedNode, controller: str | None) -> Any:
            actor = placed(Host, node, max_restarts=-1 if plan.restarts else 0)
            self.hosts.append(actor.remote(plan, node, controller))
            return self.hosts[-1].outcome.remote()

        home: tuple[str, str | None] | TensorferryError
        if plan.restarts:
            home = ray.get(host(plan.nodes[0], None))
        else:
            self.own = Host(plan, plan.nodes[0], None)
            home = self.own.outcome()
        if isinstance(home, TensorferryError):
            return home
        address, http_address = home
        others = ray.get([host(node, address) for node in plan.nodes[1:]])
        storage = dict.fromkeys(planned.ray_node for planned in plan.nodes if planned.stores)
        errors = (other for other in others if isinstance(other, TensorferryError))
        return next(errors, Cluster(address, plan.token, tuple(storage), http_address))

    def outcome(self) -> Cluster | TensorferryError:
        return self.started

    def close(self) -> None:
        for closed in [host.close.remote() for host in self.hosts]:
            with contextlib.suppress(RayActorError):
                ray.get(closed)
        self.hosts = []
        if self.own is not None:
            self.own.close()


def _kill_after_job(job: str, actor: Any) -> None:
    # The public state API needs Ray's dashboard, which many jobs leave off.
    from ray._private.state import jobs

    while not any(entry["JobID"] == job and entry["IsDead"] for entry in jobs()):
        time.sleep(_JOB_CHECK_SECONDS)
    ray.kill(actor)
