"""What all of a store's calls share: they check each key, and turn outcomes into codes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

import tensorferry
from tensorferry.integrations._cache import ByteCache, Spans

from . import _codes
from ._codes import INVALID_PARAMS, OBJECT_NOT_FOUND, OK
from ._config import ReplicateConfig, put_options
from ._connection import Connection

T = TypeVar("T")
Config = ReplicateConfig | None
Lists = Sequence[Sequence[int]]

_KEY_BYTES = 4096


class Calls:
    _connection: Connection | None = None
    _why_unusable = "the store is not set up, or was closed"

    def _write(
        self, keys: Sequence[str], values: Sequence[Spans | None], config: Config, *, replace: bool
    ) -> list[int]:
        """None, or a value of no bytes, is refused."""
        if len(keys) != len(values):
            return [INVALID_PARAMS] * len(keys)

        def write(cache: ByteCache, names: list[str], positions: list[int]) -> list[int | None]:
            options, chosen = put_options(config), [_if_filled(values[at]) for at in positions]
            if named := {name: spans for name, spans in zip(names, chosen, strict=True) if spans}:
                cache.write(named, if_absent=not replace, **options)
            return [OK if spans else None for spans in chosen]

        return or_code(self._for_valid_keys(keys, write), INVALID_PARAMS)

    def _read(self, keys: Sequence[str], *, view: bool = False) -> list[np.ndarray | None]:
        values = self._for_valid_keys(keys, lambda cache, names, _: cache.read(names, view=view))
        return [value if isinstance(value, np.ndarray) else None for value in values]

    def _read_into(
        self, keys: Sequence[str], buffers: Sequence[Spans], offsets: Lists | None = None
    ) -> list[int]:
        """For each key, the number of bytes that were read, or a code."""
        if len(keys) != len(buffers):
            return [INVALID_PARAMS] * len(keys)

        def count(size: int | None, position: int) -> int | None:
            sizes = buffers[position].sizes
            if size is None:
                return None
            if offsets is None:
                return size if size <= sum(sizes) else INVALID_PARAMS
            last = max(map(sum, zip(offsets[position], sizes, strict=True)), default=0)
            return sum(sizes) if last <= size else INVALID_PARAMS

        def read(cache: ByteCache, names: list[str], positions: list[int]) -> list[int | None]:
            starts = None if offsets is None else [offsets[at] for at in positions]
            sizes = cache.read_into(names, [buffers[at] for at in positions], starts)
            return list(map(count, sizes, positions))

        return or_code(self._for_valid_keys(keys, read), OBJECT_NOT_FOUND)

    def _sizes(self, keys: Sequence[str]) -> list[int | None]:
        return self._for_valid_keys(keys, lambda cache, names, _: cache.sizes(names))

    def _for_valid_keys(
        self,
        keys: Sequence[str],
        call: Callable[[ByteCache, list[str], list[int]], Sequence[T | None]],
    ) -> list[T | int | None]:
        """Calls with the keys that could name an object, and their positions. The rest get None."""
        names = list(map(text, keys))
        positions = [at for at, name in enumerate(names) if 0 < len(name.encode()) <= _KEY_BYTES]
        results: list[T | int | None] = [None] * len(keys)
        if positions:
            outcome = self._run_or_code(
                lambda cache: call(cache, [names[at] for at in positions], positions)
            )
            outcomes = [outcome] * len(positions) if isinstance(outcome, int) else outcome
            for position, result in zip(positions, outcomes, strict=True):
                results[position] = result
        return results

    def _run_or_code(self, call: Callable[[ByteCache], T]) -> T | int:
        try:
            if (connection := self._connection) is None:
                raise tensorferry.ClosedError(self._why_unusable)
            return call(connection.cache)
        except tensorferry.TensorferryError as error:
            return _codes.of(error)


def or_code(results: Sequence[int | None], code: int) -> list[int]:
    return [code if result is None else result for result in results]


def text(key: str | bytes) -> str:
    if not isinstance(key, (str, bytes)):
        raise TypeError(f"a key is a str, not a {type(key).__name__}")
    return key if isinstance(key, str) else key.decode(errors="backslashreplace")


def one_each(addresses: Sequence[int], sizes: Sequence[int]) -> list[Spans]:
    """One buffer for each key. Lists that do not match give none, which every call refuses."""
    if len(addresses) != len(sizes):
        return []
    return [Spans([address], [size]) for address, size in zip(addresses, sizes, strict=True)]


def several_each(addresses: Lists, sizes: Lists) -> list[Spans]:
    """As `one_each`, with a list of buffers for each key."""
    if list(map(len, addresses)) != list(map(len, sizes)):
        return []
    return list(map(Spans, addresses, sizes))


def _if_filled(spans: Spans | None) -> Spans | None:
    return spans if spans and any(spans.sizes) and any(spans.addresses) else None
