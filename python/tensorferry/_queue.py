"""Operations that treat a partition as a queue: listing, taking and their bookkeeping."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import _arrays, _columns
from ._calls import DEFAULT_PARTITION, Connection, Pending, unchanged
from ._results import Batch, Rows
from ._store import batch_maker


@dataclass(slots=True)
class Ready:
    """The rows that a task could take, in id order, and the state that its sampler last stored."""

    rows: Rows
    state: bytes
    version: int
    """Pass it to `claim`, which fails if another claim came between."""


@dataclass(slots=True)
class Progress:
    """Every row of a partition, reserved ones too, in id order."""

    ids: list[int]
    produced: list[bool]
    """Whether each row has all the fields asked about."""
    consumed: list[bool]
    """Whether the task has had each row."""
    rows_ever: int
    """How many rows were ever made in the partition."""


def list_rows(self: Connection, *, partition: str = DEFAULT_PARTITION) -> Pending[Rows]:
    """The ids, keys and tags of a partition's rows, as one consistent view."""
    return self.native.list(partition), unchanged


def partitions(self: Connection) -> Pending[list[str]]:
    """The names of the partitions."""
    return self.native.partitions(), unchanged


def take(
    self: Connection,
    task: str,
    fields: Sequence[str],
    count: int,
    *,
    partition: str = DEFAULT_PARTITION,
    timeout: float | None = None,
    lease: bool = False,
    layout: _columns.Layout = "stacked",
    ragged_axes: Mapping[str, int] | None = None,
    arrays: _arrays.Library | None = None,
) -> Pending[Batch]:
    """Waits for `count` rows that have all `fields` and that `task` has not had, and reads them."""
    finish = batch_maker(self, layout, ragged_axes, arrays)
    return self.native.take(partition, task, fields, count, timeout, lease, True), finish


def take_rows(
    self: Connection,
    task: str,
    fields: Sequence[str],
    count: int,
    *,
    partition: str = DEFAULT_PARTITION,
    timeout: float | None = None,
    lease: bool = False,
) -> Pending[Rows]:
    """Like `take`, but only describes the rows."""
    call = self.native.take(partition, task, fields, count, timeout, lease, False)
    return call, lambda reply: reply[0]


def ready(
    self: Connection,
    task: str,
    fields: Sequence[str],
    *,
    partition: str = DEFAULT_PARTITION,
    with_tags: bool = False,
) -> Pending[Ready]:
    """What a sampler of your own chooses from. `claim` then takes its choice."""
    return self.native.ready(partition, task, fields, with_tags), lambda reply: Ready(*reply)


def claim(
    self: Connection,
    task: str,
    ids: Sequence[int],
    version: int,
    *,
    state: bytes = b"",
    partition: str = DEFAULT_PARTITION,
) -> Pending[bool]:
    """Marks rows as consumed and stores `state`, or returns False and does neither."""
    return self.native.claim(partition, task, ids, version, state), unchanged


def progress(
    self: Connection,
    task: str | None = None,
    fields: Sequence[str] = (),
    *,
    partition: str = DEFAULT_PARTITION,
) -> Pending[Progress]:
    """Which rows have `fields`, and which of them `task` has consumed."""
    return self.native.progress(partition, task, fields), lambda reply: Progress(*reply)


def reset(
    self: Connection, task: str | None = None, *, partition: str = DEFAULT_PARTITION
) -> Pending[Any]:
    """Offers every row again to `task`, or to all tasks."""
    return self.native.reset(partition, task), unchanged
