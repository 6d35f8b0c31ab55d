"""Byte objects as rows with one field.

Mooncake is a cache except for what is pinned, so objects lie in two partitions, of which only one
evicts. Every call takes a batch and gives a result for each key.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple, TypeVar

import tensorferry

T = TypeVar("T")

CACHED, PINNED = "mooncake", "mooncake.pinned"
# A key only ever moves from the first to the second, so a look in this order cannot miss it.
_PARTITIONS = (CACHED, PINNED)
_FIELD = "value"

KEY_BYTES = 4096


class Span(NamedTuple):
    address: int
    size: int


class Objects:
    def __init__(self, client: tensorferry.Client) -> None:
        self.client = client
        client.make_cache(CACHED)

    def insert(self, values: dict[str, Span], *, pin: bool) -> None:
        """An object that exists stays as it is."""
        home, other = (PINNED, CACHED) if pin else (CACHED, PINNED)
        absent = _without(values, self._present(list(values), other))
        if skipped := self._put(absent, home, if_absent=True):
            # A key whose bytes left with their storage unit is absent to readers.
            lost = _without({key: values[key] for key in skipped}, self._present(skipped, home))
            self._put(lost, home, if_absent=False)

    def replace(self, values: dict[str, Span], *, pin: bool) -> None:
        """An object never loses its pin."""
        cached = {} if pin else _without(values, self._present(list(values), PINNED))
        self._put(cached, CACHED, if_absent=False)
        if pinned := _without(values, cached):
            self._put(pinned, PINNED, if_absent=False)
            self.client.clear(list(pinned), partition=CACHED)

    def sizes(self, keys: list[str]) -> list[int | None]:
        def look(positions: list[int], partition: str) -> list[int | None]:
            asked = [keys[position] for position in positions]
            return list(map(self._present(asked, partition).get, asked))

        return _from_either(len(keys), look)

    def read(self, keys: list[str]) -> list[bytes | None]:
        def look(positions: list[int], partition: str) -> list[bytes | None]:
            batch = self.client.get(
                [keys[position] for position in positions],
                [_FIELD],
                partition=partition,
                skip_missing=True,
                layout="list",
                arrays="numpy",
            )
            cells, skipped = iter(batch.get(_FIELD, ())), set(batch.rows.skipped)
            return [
                None if at in skipped else next(cells).tobytes() for at in range(len(positions))
            ]

        return _from_either(len(keys), look)

    def read_into(self, keys: list[str], rooms: list[Span]) -> list[int | None]:
        """The size of each object. One that is larger than its room is not read."""

        def look(positions: list[int], partition: str) -> list[int | None]:
            asked = [keys[position] for position in positions]
            addresses, sizes = zip(*(rooms[position] for position in positions), strict=True)
            return self.client.get_into(asked, addresses, sizes, field=_FIELD, partition=partition)

        return _from_either(len(keys), look)

    def remove(self, keys: list[str]) -> list[bool]:
        """Whether each key was there."""
        absent = [self.client.clear(keys, partition=partition) for partition in _PARTITIONS]
        in_neither = set(absent[0]).intersection(absent[1])
        return [position not in in_neither for position in range(len(keys))]

    def keys(self) -> list[str]:
        listings = (self.client.list(partition=partition) for partition in _PARTITIONS)
        return list({key: None for listing in listings for key in listing.keys if key})

    def _present(self, keys: list[str], partition: str) -> dict[str, int]:
        found = self.client.describe(keys, [_FIELD], partition=partition, skip_missing=True)
        sizes = (run.cell_bytes for run in found.fields.get(_FIELD, ()) for _ in range(run.rows))
        return {str(key): size for key, size in zip(found.keys, sizes, strict=True)}

    def _put(self, values: dict[str, Span], partition: str, *, if_absent: bool) -> list[str]:
        if not values:
            return []
        keys, (addresses, sizes) = list(values), zip(*values.values(), strict=True)
        written = self.client.put_from(
            keys, addresses, sizes, field=_FIELD, partition=partition, if_absent=if_absent
        )
        return [keys[position] for position in written.skipped]


def _without(values: dict[str, Span], keys: Container[str]) -> dict[str, Span]:
    return {key: span for key, span in values.items() if key not in keys}


def _from_either(
    count: int, look: Callable[[list[int], str], Sequence[T | None]]
) -> list[T | None]:
    results: list[T | None] = [None] * count
    for partition in _PARTITIONS:
        if wanted := [position for position, result in enumerate(results) if result is None]:
            for position, result in zip(wanted, look(wanted, partition), strict=True):
                results[position] = result
    return results
