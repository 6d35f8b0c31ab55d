"""The Ray actor that hosts one node of a cluster."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import threading
import time
from pathlib import Path

import ray

from ._disks import ScratchFolder
from ._node import Node
from ._ray_plan import Cluster, Plan
from .errors import TensorferryError

_CHECK_SECONDS = 2.0
# So that a node which cannot start is not tried in a tight loop.
_FAILED_START_SECONDS = 5.0


class NodeActor:
    """Its process ends when its node fails, and the supervisor then starts another.

    Errors are returned, since Ray would wrap raised ones in its own.
    """

    def __init__(self, plan: Plan, index: int, cluster: Cluster | None) -> None:
        self.plan, self.index = plan, index
        self.node: Node | None = None
        self.started: Cluster | TensorferryError
        # The job's end and the supervisor may both close it, and neither may cut the other short.
        self.closing = threading.Lock()
        self.scratch: list[ScratchFolder] = []
        try:
            disk_dirs = {
                named: self._folder_in(named) for named in set(plan.nodes[index].disk_dirs)
            }
            self.node = plan.start(index, cluster, _own_folder(plan), disk_dirs)
            self.started = cluster or plan.cluster_of(self.node)
        except TensorferryError as error:
            place = f"on the Ray node at {plan.nodes[index].ip}"
            self.started = type(error)(f"{place}: {error}", error.subjects)
        threading.Thread(target=self._end_with_node, daemon=True).start()
        if plan.job is not None:
            threading.Thread(target=self._end_with_job, daemon=True).start()

    def outcome(self) -> Cluster | TensorferryError:
        return self.started

    def planned(self) -> Plan:
        return self.plan

    def close(self) -> None:
        """For good: the journal and the disks go too, unless the user named a `state_dir`."""
        with self.closing:
            if self.node is not None and self.plan.keeps_rows:
                self.node.close(drain=False)
            elif self.node is not None:
                self.node._abandon()
            for folder in self.scratch:
                folder.remove()
            if self.index == 0:
                shutil.rmtree(_own_folder(self.plan), ignore_errors=True)

    def _folder_in(self, disk_dir: str) -> str:
        if self.plan.keeps_rows:
            return disk_dir
        self.scratch.append(ScratchFolder(disk_dir, self.plan.id, self.index))
        return str(self.scratch[-1].path)

    def _end_with_node(self) -> None:
        if self.node is None:
            print(f"tensorferry: a node could not start {self.started}", file=sys.stderr)
            time.sleep(_FAILED_START_SECONDS)
        else:
            # A node that fails says why by itself.
            with contextlib.suppress(TensorferryError):
                self.node.wait()
                return
        print("tensorferry: this node will be started again", file=sys.stderr, flush=True)
        os._exit(1)

    def _end_with_job(self) -> None:
        while not self.plan.has_job_ended():
            time.sleep(_CHECK_SECONDS)
        self.close()
        os._exit(0)


def _own_folder(plan: Plan) -> Path:
    """Beside Ray's logs, where a raylet that comes back finds it, and no later Ray cluster does."""
    session = ray._private.worker.global_worker.node.get_session_dir_path()
    return Path(session, f"tensorferry-{plan.id}")
