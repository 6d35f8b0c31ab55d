"""Runs a Python sampler in the caller's process.

Its state lies at the controller, one copy for each partition and task. A choice and the state after
it are stored together, and only if nobody else chose meanwhile, so all callers see one sampler.
"""

from __future__ import annotations

import pickle
import time
import zlib
from dataclasses import dataclass
from typing import Any

import cloudpickle

import tensorferry

from ..sampler.base import BaseSampler, Choice
from .link import Face

# A sampler may be waiting for a tag or for the clock, which wake nobody.
_LONGEST_WAIT_SECONDS = 0.25


@dataclass
class Partition:
    """What a sampler gets as `partition`."""

    partition_id: str
    _client: tensorferry.Client

    def get_custom_meta(self, global_indices: list[int]) -> dict[int, dict[str, Any]]:
        """The tags of these rows, by id."""
        found = self._client.describe(
            ids=global_indices, fields=[], partition=self.partition_id, skip_missing=True
        )
        return dict(zip(found.ids, found.tags, strict=True))


@dataclass
class Question:
    sampler: bytes
    partition: str
    task: str
    fields: list[str]
    count: int
    config: dict[str, Any]


async def choose(face: Face, asked: Question, patience_seconds: float) -> list[int]:
    """The ids that the sampler hands out, or none if it has chosen nothing in time."""
    deadline, origin = time.monotonic() + patience_seconds, zlib.crc32(asked.sampler)
    enough, wait = 0, 0.0
    while True:
        ready = await face.store.ready(
            asked.task, asked.fields, partition=asked.partition, at_least=enough, timeout=wait
        )
        sampler, offered = _restored(ready.state, asked.sampler, origin), len(ready.rows)
        if offered >= asked.count or sampler.has_cached_result(
            asked.partition, asked.task, asked.config
        ):
            chosen, consumed = _sample(face, sampler, ready.rows.ids, asked)
            state = cloudpickle.dumps((origin, sampler))
            if (consumed or state != ready.state) and not await face.store.claim(
                asked.task, consumed, ready.version, state=state, partition=asked.partition
            ):
                enough = 0
                continue
            if chosen:
                return chosen
        enough = max(asked.count, offered + 1)
        wait = min(deadline - time.monotonic(), _LONGEST_WAIT_SECONDS)
        if wait <= 0:
            return []


def _sample(face: Face, sampler: BaseSampler, ready: list[int], asked: Question) -> Choice:
    partition = Partition(asked.partition, face.link.client)
    try:
        choice = sampler(ready, asked.count, partition=partition, **asked.config)
        chosen, consumed = (list(map(int, ids)) for ids in choice)
    except Exception as error:
        name = type(sampler).__name__
        raise RuntimeError(f"{name} failed: {type(error).__name__}: {error}") from error
    return chosen, list(set(consumed)) if chosen else []


def _restored(state: bytes, configured: bytes, origin: int) -> BaseSampler:
    saved: tuple[int, BaseSampler]
    saved = pickle.loads(state) if state else (origin, pickle.loads(configured))
    stored_origin, stored = saved
    if stored_origin == origin:
        return stored
    # The state is from an earlier run's checkpoint, and this run's parameters must hold.
    sampler: BaseSampler = pickle.loads(configured)
    if type(stored).__name__ == type(sampler).__name__:
        sampler.load_checkpoint(stored.save_checkpoint())
    return sampler
