"""LMCache's second tier on tensorferry, as a `native_plugin` adapter. See docs/kv-cache.md."""

from __future__ import annotations

import itertools
import logging
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np

import tensorferry

from ._cache import ByteCache, Spans

__all__ = ["Connector"]

Completion = tuple[int, bool, str, list[bool] | None]
"""A task's number, whether it succeeded, why not, and the result for each key."""

logger = logging.getLogger(__name__)


class Connector:
    """Keeps LMCache's chunks in a cache partition. LMCache makes it from `adapter_params`.

    `address` and `transport` are those of `tensorferry.connect`, and default to the same variables.
    There is no `token`, since LMCache logs these arguments: set `TENSORFERRY_TOKEN`.

    `capacity_bytes` and `expire_after` are those of `make_cache`. `timeout` is each task's deadline
    in seconds, and `workers` the number of stores, and of loads, that run at once.
    """

    def __init__(
        self,
        address: str | None = None,
        transport: str | None = None,
        *,
        partition: str = "lmcache",
        capacity_bytes: int | None = None,
        expire_after: float | None = None,
        timeout: float = 30.0,
        workers: int = 4,
    ) -> None:
        # `connect` would start a cluster that no other engine can find.
        if not (address or os.environ.get("TENSORFERRY_ADDRESS")):
            raise tensorferry.InvalidInputError(
                'give the cluster\'s "address" in adapter_params, or set TENSORFERRY_ADDRESS'
            )
        if not isinstance(workers, int) or workers < 1:
            raise tensorferry.InvalidInputError(f"workers must be 1 or more, not {workers!r}")
        connect = partial(tensorferry.connect, address, transport=transport, timeout=timeout)
        self._cache = ByteCache(
            connect, partition, logger, capacity_bytes=capacity_bytes, expire_after=expire_after
        )
        # A request waits for its lookup and its load, so neither queues behind other work.
        self._stores, self._loads, self._lookups = (
            ThreadPoolExecutor(workers, f"tensorferry-{kind}")
            for kind in ("store", "load", "lookup")
        )
        self._tasks = itertools.count(1)
        self._lock = threading.Lock()
        self._completed: list[Completion] = []
        self._event = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def event_fd(self) -> int:
        """A descriptor that is readable while `drain_completions` has something to give."""
        return self._event

    def submit_batch_set(self, keys: Sequence[str], buffers: Sequence[memoryview]) -> int:
        """Starts to store each buffer under its key, and returns the task's number."""

        def store() -> list[bool]:
            self._cache.write(dict(zip(keys, _spans(buffers), strict=True)))
            return [True] * len(keys)

        return self._submit(self._stores, store)

    def submit_batch_get(self, keys: Sequence[str], buffers: Sequence[memoryview]) -> int:
        """Starts to fill each buffer. A key is a hit if its value has just the buffer's size."""

        def load() -> list[bool]:
            sizes = self._cache.read_into(keys, _spans(buffers))
            return [size == buffer.nbytes for size, buffer in zip(sizes, buffers, strict=True)]

        return self._submit(self._loads, load)

    def submit_batch_exists(self, keys: Sequence[str]) -> int:
        """Starts to look the keys up, which counts as a use of them."""
        return self._submit(
            self._lookups, lambda: [size is not None for size in self._cache.sizes(keys)]
        )

    def submit_batch_delete(self, keys: Sequence[str]) -> int:
        """Starts to remove the keys. Each result says whether the key was there."""
        return self._submit(self._lookups, lambda: self._cache.remove(keys))

    def drain_completions(self) -> list[Completion]:
        """The tasks that have ended since the last call. Their buffers are no longer in use."""
        with self._lock:
            completed, self._completed = self._completed, []
            if completed:
                with suppress(OSError):
                    os.eventfd_read(self._event)
        return completed

    def close(self) -> None:
        """Disconnects, which fails the tasks that are left. No buffer is touched afterwards."""
        self._cache.close()
        for pool in (self._stores, self._loads, self._lookups):
            pool.shutdown()
        with self._lock:
            event, self._event = self._event, -1
        if event >= 0:
            os.close(event)

    def _submit(self, pool: ThreadPoolExecutor, work: Callable[[], list[bool]]) -> int:
        task = next(self._tasks)
        pool.submit(self._run, task, work)
        return task

    def _run(self, task: int, work: Callable[[], list[bool]]) -> None:
        completion: Completion
        try:
            completion = (task, True, "", work())
        except Exception as error:
            # LMCache waits for every task, and drops the reason for a failure.
            logger.error("tensorferry: a task of LMCache failed: %s", error)
            completion = (task, False, str(error), None)
        with self._lock:
            self._completed.append(completion)
            os.eventfd_write(self._event, 1)


def _spans(buffers: Sequence[memoryview]) -> list[Spans]:
    return [Spans.of(np.frombuffer(buffer, np.uint8)) for buffer in buffers]
