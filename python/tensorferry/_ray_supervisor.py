"""The named Ray actor, which starts a cluster's nodes, starts them again, and tells of them.

It holds nothing that the nodes' actors do not, and they are detached, so its death costs nothing.
Ray's own restarts are not used for them: its memory monitor kills restartable workers first, and it
never restarts an actor whose Ray node has come back under a new id.
"""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ._ray_host import NodeActor
from ._ray_plan import Cluster, Plan
from .errors import TensorferryError, UnavailableError

NAME = "tensorferry"
_CHECK_SECONDS = 1.0
# A node that is frozen, or on a machine that Ray has yet to give up, must not hold up the rest.
_ANSWER_SECONDS = 20.0
# In place of that, for nodes that first write their memory to disks which will be used again.
_FLUSH_SECONDS = 1200.0


def start_supervisor(plan: Plan) -> Any:
    """Of several that race, all get the same actor."""
    # An actor dies with the worker that made it, so a worker's is detached and watches the job.
    in_worker = getattr(ray.get_runtime_context().worker, "mode", None) == ray.WORKER_MODE
    actor = ray.remote(Supervisor).options(
        name=NAME,
        get_if_exists=True,
        lifetime="detached" if plan.job is None or in_worker else None,
        num_cpus=0,
        max_restarts=-1,
        max_task_retries=-1,
        scheduling_strategy=NodeAffinitySchedulingStrategy(plan.nodes[0].ray_node, soft=True),
    )
    return actor.remote(plan)


def surviving_plan() -> Plan | None:
    """The plan of this namespace's nodes, if any run."""
    return next(_answers(host.planned.remote() for host in _hosts().values()), None)


def kill(actor: Any, method: Any) -> None:
    """Returns once Ray has seen the actor die, which frees its name and fails `method`."""
    ray.kill(actor)
    with contextlib.suppress(RayError):
        while True:
            ray.get(method.options(max_task_retries=0).remote(), timeout=_ANSWER_SECONDS)


class Supervisor:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.lock = threading.RLock()
        self.started: Cluster | TensorferryError | None = None
        try:
            self.started = _surviving_cluster() or self._start()
        except (RayError, ValueError) as error:
            self.started = UnavailableError(f"Ray could not run a node: {error}")
        own = ray.get_runtime_context().current_actor
        threading.Thread(target=self._supervise, args=(own,), daemon=True).start()

    def outcome(self) -> Cluster | TensorferryError | None:
        """None once the cluster has ended."""
        if self.plan.has_job_ended():
            self.close()
        return self.started

    def close(self) -> None:
        with self.lock:
            self.started = None
            hosts = _hosts().values()
            closing = [host.close.remote() for host in hosts]
            patience = _FLUSH_SECONDS if self.plan.keeps_rows else _ANSWER_SECONDS
            ray.wait(closing, num_returns=len(closing), timeout=patience)
            for host in hosts:
                kill(host, host.planned)

    def _start(self) -> Cluster | TensorferryError | None:
        if self.plan.has_job_ended():
            return None
        home = self._launch(0, None)
        cluster: Cluster | TensorferryError = ray.get(home.outcome.remote())
        if isinstance(cluster, TensorferryError):
            return cluster
        hosts = [self._launch(index, cluster) for index in range(1, len(self.plan.nodes))]
        outcomes = ray.get([host.outcome.remote() for host in hosts])
        return next((one for one in outcomes if isinstance(one, TensorferryError)), cluster)

    def _launch(self, index: int, cluster: Cluster | None) -> Any:
        node = self.plan.nodes[index]
        ray_node = node.ray_node_now() or node.ray_node
        actor = ray.remote(NodeActor).options(
            name=str(index),
            namespace=_namespace(),
            lifetime="detached",
            num_cpus=0,
            max_restarts=0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(ray_node, soft=False),
        )
        return actor.remote(self.plan, index, cluster)

    def _supervise(self, own: Any) -> None:
        while not self.plan.has_job_ended():
            try:
                self._restart_missing()
            except (RayError, ValueError) as error:
                print(f"tensorferry: cannot start a node again: {error}", file=sys.stderr)
            time.sleep(_CHECK_SECONDS)
        self.close()
        ray.kill(own)

    def _restart_missing(self) -> None:
        with self.lock:
            if not isinstance(self.started, Cluster):
                return
            running = _host_names()
            for index, node in enumerate(self.plan.nodes):
                if str(index) not in running and node.ray_node_now():
                    self._launch(index, self.started)


def _namespace() -> str:
    """The hosts' own. Ray warns of each detached actor in an anonymous one."""
    return f"{NAME}.{ray.get_runtime_context().namespace}"


def _host_names() -> set[str]:
    namespace, named = _namespace(), ray.util.list_named_actors(all_namespaces=True)
    return {actor["name"] for actor in named if actor["namespace"] == namespace}


def _hosts() -> dict[str, Any]:
    hosts = {}
    for name in _host_names():
        with contextlib.suppress(ValueError):
            hosts[name] = ray.get_actor(name, _namespace())
    return hosts


def _surviving_cluster() -> Cluster | None:
    outcomes = _answers(host.outcome.remote() for host in _hosts().values())
    return next((outcome for outcome in outcomes if isinstance(outcome, Cluster)), None)


def _answers(calls: Iterable[Any]) -> Iterator[Any]:
    """As they come, less those of actors that die."""
    waiting = list(calls)
    while waiting:
        (done,), waiting = ray.wait(waiting)
        try:
            answer = ray.get(done)
        except RayError:
            continue
        yield answer
