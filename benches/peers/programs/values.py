"""Drives whichever `mooncake.store` is first on the path: the original or the drop-in."""

import functools
import itertools
import signal
import sys

import mooncake.store
import numpy as np

from .. import timing
from ..timing import Clock, Rounds, verify

_FEWEST_VALUES_IN_A_ROUND = 16
_LOCAL_BUFFER_BYTES = 16 << 20


def _store(host: str, master: str, segment_bytes: int) -> mooncake.store.MooncakeDistributedStore:
    store = mooncake.store.MooncakeDistributedStore()
    if code := store.setup(
        host, "P2PHANDSHAKE", segment_bytes, _LOCAL_BUFFER_BYTES, "tcp", "", master
    ):
        raise SystemExit(f"error: setup returned {code}")
    return store


def values(
    store: mooncake.store.MooncakeDistributedStore, clock: Clock, batch: int, value_bytes: int
) -> Rounds:
    """From and into registered memory, which is Mooncake's fastest way."""
    count, sizes = max(batch, _FEWEST_VALUES_IN_A_ROUND), [value_bytes] * batch
    source = np.random.default_rng(0).integers(1 << 62, size=(count, value_bytes // 8))
    target = np.ones_like(source)
    for array in (source, target):
        verify(store.register_buffer(array.ctypes.data, array.nbytes) == 0, "register_buffer")
    sources, targets = ([value.ctypes.data for value in array] for array in (source, target))
    parts = [slice(first, first + batch) for first in range(0, count, batch)]
    try:
        for turn in itertools.count():
            source += 1
            keys = [f"{batch}-{turn}-{value}" for value in range(count)]
            for part in parts:
                codes = clock("put", store.batch_put_from, keys[part], sources[part], sizes)
                verify(not any(codes), f"a put's codes {codes}")
            for part in parts:
                codes = clock("get", store.batch_get_into, keys[part], targets[part], sizes)
                verify(codes == sizes, f"a get's codes {codes}")
            verify(np.array_equal(source, target), "the values")
            verify(not any(store.batch_remove(keys, True)), "a removal's codes")
            yield
    finally:
        for array in (source, target):
            store.unregister_buffer(array.ctypes.data)


def main() -> None:
    order = timing.read_order()
    assert ("dropins" in mooncake.store.__file__) == order["ours"], mooncake.store.__file__
    store = _store(order["setup"]["host"], order["setup"]["master"], 0)
    timing.answer(order, timing.run(order, {"values": functools.partial(values, store)}))
    store.close()


def lend(host: str, master: str, segment_bytes: str) -> None:
    """Holds the values until it is stopped."""
    store = _store(host, master, int(segment_bytes))
    print("lending", flush=True)
    signal.pause()
    store.close()


if __name__ == "__main__":
    lend(*sys.argv[2:]) if sys.argv[1] == "lend" else main()
