"""`KVBatchMeta`: rows named by key."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from ._common import even_parts, merge_extra_info, pick


@dataclass
class KVBatchMeta:
    """Some keys of one partition, their tags, and the fields that all of them have."""

    keys: list[str] = field(default_factory=list)
    tags: list[dict[str, Any]] = field(default_factory=list)
    partition_id: str | None = None
    fields: list[str] | None = None
    extra_info: dict[str, Any] | None = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.keys) != len(self.tags):
            counts = f"{len(self.keys)} keys and {len(self.tags)} tags"
            raise ValueError(f"keys and tags need the same length, but there are {counts}")
        _refuse_repeats("keys", self.keys)
        _refuse_repeats("fields", self.fields or ())
        self.tags, self.extra_info = deepcopy((self.tags, self.extra_info))

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.keys)

    def select_keys(self, keys_to_select: list[str]) -> KVBatchMeta:
        """The rows with these keys, in this order."""
        _refuse_repeats("keys", keys_to_select)
        tags = dict(zip(self.keys, self.tags, strict=True))
        if absent := [key for key in keys_to_select if key not in tags]:
            raise RuntimeError(f"keys {absent} were not found in this batch")
        return replace(self, keys=keys_to_select, tags=[tags[key] for key in keys_to_select])

    def reorder(self, indexes: list[int]) -> None:
        """Puts the rows in this order, in place."""
        if len(indexes) != self.size:
            raise ValueError(f"an order of {len(indexes)} rows does not match {self.size} keys")
        _refuse_repeats("indexes", indexes)
        self.keys, self.tags = pick(self.keys, indexes), pick(self.tags, indexes)

    def chunk(self, chunks: int) -> list[KVBatchMeta]:
        """Exactly `chunks` parts of near-equal size, some empty if the rows run out."""
        return [
            replace(self, keys=pick(self.keys, part), tags=pick(self.tags, part))
            for part in even_parts(self.size, chunks)
        ]

    @classmethod
    def concat(cls, data: list[KVBatchMeta]) -> KVBatchMeta:
        """The rows of all the parts, which must share their partition and fields."""
        parts = [part for part in data or () if part]
        if not parts:
            return KVBatchMeta()
        first = parts[0]
        for part in parts:
            if part.fields is not None and set(part.fields) != set(first.fields or ()):
                raise ValueError(f"fields {part.fields} do not match {first.fields}")
            if part.partition_id != first.partition_id:
                raise ValueError(f"partition {part.partition_id!r} is not {first.partition_id!r}")
        return replace(
            first,
            keys=[key for part in parts for key in part.keys],
            tags=[tags for part in parts for tags in part.tags],
            extra_info=merge_extra_info(part.extra_info for part in parts) or None,
        )

    def __len__(self) -> int:
        return self.size

    def __str__(self) -> str:
        details = f"size={self.size}, field_names={self.fields}, extra_info={self.extra_info}"
        return f"KVBatchMeta({details})"


def _refuse_repeats(what: str, items: Sequence[object]) -> None:
    if len(set(items)) < len(items):
        raise ValueError(f"there are duplicate {what}")
