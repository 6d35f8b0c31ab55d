"""The calls that store bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorferry.integrations._cache import Spans

from ._calls import Calls, Config, Lists, one_each, several_each
from ._codes import INVALID_PARAMS, OK


class Writes(Calls):
    def put(self, key: str, value: Any, config: Config = None) -> int:
        """Stores a bytes-like value. If the key exists, this succeeds and the old value stays."""
        return self._write_values([key], [[value]], config, replace=False)

    def upsert(self, key: str, value: Any, config: Config = None) -> int:
        """Like `put`, but replaces a value that exists."""
        return self._write_values([key], [[value]], config, replace=True)

    def put_batch(self, keys: list[str], values: list[Any], config: Config = None) -> int:
        """`put` for each key, with one code for them all."""
        return self._write_values(keys, [[value] for value in values], config, replace=False)

    def upsert_batch(self, keys: list[str], values: list[Any], config: Config = None) -> int:
        """`upsert` for each key, with one code for them all."""
        return self._write_values(keys, [[value] for value in values], config, replace=True)

    def put_parts(self, key: str, *args: Any, config: Config = None) -> int:
        """`put` of one value that is the parts, one after another."""
        return self._write_values([key], [args], config, replace=False)

    def upsert_parts(self, key: str, *args: Any, config: Config = None) -> int:
        """Like `put_parts`, but replaces a value that exists."""
        return self._write_values([key], [args], config, replace=True)

    def put_from(self, key: str, buffer_ptr: int, size: int, config: Config = None) -> int:
        """`put` of the memory at an address. Zero bytes succeed and store nothing."""
        return self.batch_put_from([key], [buffer_ptr], [size], config)[0] if size else OK

    def upsert_from(self, key: str, buffer_ptr: int, size: int, config: Config = None) -> int:
        """`upsert` of the memory at an address. Zero bytes succeed and change nothing."""
        return self.batch_upsert_from([key], [buffer_ptr], [size], config)[0] if size else OK

    def batch_put_from(
        self, keys: list[str], buffer_ptrs: list[int], sizes: list[int], config: Config = None
    ) -> list[int]:
        """`put_from` for each key, with a code for each."""
        return self._write(keys, one_each(buffer_ptrs, sizes), config, replace=False)

    def batch_upsert_from(
        self, keys: list[str], buffer_ptrs: list[int], sizes: list[int], config: Config = None
    ) -> list[int]:
        """`upsert_from` for each key, with a code for each."""
        return self._write(keys, one_each(buffer_ptrs, sizes), config, replace=True)

    def batch_put_from_multi_buffers(
        self, keys: list[str], all_buffer_ptrs: Lists, all_sizes: Lists, config: Config = None
    ) -> list[int]:
        """`batch_put_from`, where each value is several buffers, one after another."""
        return self._write(keys, several_each(all_buffer_ptrs, all_sizes), config, replace=False)

    def put_from_with_metadata(
        self,
        key: str,
        buffer_ptr: int,
        metadata_buffer_ptr: int,
        size: int,
        metadata_size: int,
        config: Config = None,
    ) -> int:
        """`put_from` of the metadata, followed by the data."""
        value = Spans([metadata_buffer_ptr, buffer_ptr], [metadata_size, size])
        return self._write([key], [value], config, replace=False)[0] if size else OK

    def _write_values(
        self, keys: list[str], values: Sequence[Sequence[Any]], config: Config, *, replace: bool
    ) -> int:
        """Each value is a list of bytes-like parts."""
        arrays = [list(map(_as_array, parts)) for parts in values]
        spans = [Spans.of(*parts) for parts in arrays]
        if len(keys) != len(spans) or not all(any(value.sizes) for value in spans):
            return INVALID_PARAMS
        return min(self._write(keys, spans, config, replace=replace), default=OK)


def _as_array(value: Any) -> np.ndarray:
    view = memoryview(value)
    return np.frombuffer(view if view.c_contiguous else view.tobytes(), np.uint8)
