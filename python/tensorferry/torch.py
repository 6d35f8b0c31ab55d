"""A task's rows as a torch dataset."""

from __future__ import annotations

import dataclasses
import queue
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from ._client import AsyncClient, Client
from ._connect import connect
from ._results import Batch
from .errors import InvalidInputError

__all__ = ["TaskDataset"]


class TaskDataset(IterableDataset):  # type: ignore[misc]
    """Yields the batches of a task until its partition is sealed and drained.

    A thread keeps up to `prefetch` batches ready. They are leased, so those that were never yielded
    are offered again. Each iterator connects for itself, as `client` did, so the dataset works in
    the workers of a `DataLoader(dataset, batch_size=None)`. `options` are those of `Client.take`.
    The batch index of a `rank` rises with each batch.
    """

    def __init__(
        self,
        client: Client | AsyncClient,
        task: str,
        fields: Sequence[str],
        batch_size: int,
        *,
        prefetch: int = 2,
        **options: Any,
    ) -> None:
        if prefetch < 1:
            raise InvalidInputError(f"prefetch must be 1 or more, not {prefetch}")
        self._settings = client._connection.settings
        self._demand = (task, fields, batch_size)
        self._prefetch = prefetch
        self._options = options

    def __iter__(self) -> Iterator[Batch]:
        fetched: queue.SimpleQueue[Batch | Exception] = queue.SimpleQueue()
        room = threading.Semaphore(self._prefetch)
        client = connect(**self._settings._asdict())
        threading.Thread(target=self._fetch, args=(client, fetched, room), daemon=True).start()
        try:
            while batch := fetched.get():
                if isinstance(batch, Exception):
                    raise batch
                client.acknowledge(batch)
                batch.rows._lease = None
                room.release()
                yield batch
        finally:
            client.close()
            room.release()

    def _fetch(
        self,
        client: Client,
        fetched: queue.SimpleQueue[Batch | Exception],
        room: threading.Semaphore,
    ) -> None:
        options = {**self._options, "lease": True}
        worker = get_worker_info()
        ahead, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        try:
            while room.acquire():
                if first := self._options.get("rank"):
                    options["rank"] = dataclasses.replace(first, batch=first.batch + ahead)
                    ahead += stride
                fetched.put(batch := client.take(*self._demand, **options))
                if not batch:
                    return
        except Exception as error:
            fetched.put(error)
