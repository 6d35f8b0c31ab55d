"""`BatchMeta.samples`: the same metadata, read one row at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from ._schema import ROW_SHAPES, Field

if TYPE_CHECKING:
    from ._batch import BatchMeta


@dataclass(frozen=True, repr=False)
class Sample:
    _meta: BatchMeta
    _row: int

    @property
    def global_index(self) -> int:
        return self._meta.global_indexes[self._row]

    @property
    def partition_id(self) -> str:
        return self._meta.partition_ids[self._row]

    @property
    def production_status(self) -> int:
        return int(self._meta.production_status[self._row])

    @property
    def custom_meta(self) -> Mapping[str, Any]:
        return MappingProxyType(self._meta.custom_meta[self._row])

    @property
    def fields(self) -> Mapping[str, Mapping[str, Any]]:
        schema = self._meta.field_schema
        return MappingProxyType({name: self._narrow(entry) for name, entry in schema.items()})

    def _narrow(self, entry: Field) -> Mapping[str, Any]:
        own = dict(entry)
        if own.get(ROW_SHAPES) is not None:
            own["shape"] = own.pop(ROW_SHAPES)[self._row]
        return MappingProxyType(own)

    def __repr__(self) -> str:
        return f"Sample({self.global_index} of {self.partition_id!r}, fields={list(self.fields)})"


@dataclass(frozen=True)
class Samples:
    _meta: BatchMeta

    def __len__(self) -> int:
        return len(self._meta)

    def __getitem__(self, row: int) -> Sample:
        return Sample(self._meta, row)

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(len(self)))
