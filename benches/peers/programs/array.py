"""One large array, in Ray's object store or through tensorferry's own API."""

import functools
import itertools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import ray

from .. import timing
from ..timing import Clock, Rounds, verify


class Store(NamedTuple):
    put: Callable[[np.ndarray], Any]
    view: Callable[[Any], np.ndarray]
    clear: Callable[[Any], object]


def _tensorferry(opened: ExitStack, host: str) -> Store:
    import tensorferry.ray

    tensorferry.ray.start(nodes=[host])
    opened.callback(tensorferry.ray.stop)
    client = opened.enter_context(tensorferry.connect())
    return Store(
        put=lambda array: client.put_row(None, {"x": array}).ids,
        view=lambda ids: client.get(ids=ids, view=True)["x"][0],
        clear=lambda ids: client.clear(ids=ids),
    )


def array(store: Store, clock: Clock, size_bytes: int) -> Rounds:
    source = np.random.default_rng(0).integers(1 << 62, size=size_bytes // 8)

    def read_every_byte(name: Any) -> tuple[np.ndarray, int]:
        view = store.view(name)
        return view, view.max()

    for _ in itertools.count():
        source += 1
        name = clock("put", store.put, source)
        view, largest = clock("view", read_every_byte, name)
        is_shared = not view.flags.writeable
        verify(is_shared and largest == source.max() and np.array_equal(view, source), "the array")
        store.clear(name)
        del view, name
        yield


def main() -> None:
    order = timing.read_order()
    ray.init(**order["setup"]["ray"])
    with ExitStack() as opened:
        if order["ours"]:
            store = _tensorferry(opened, order["setup"]["host"])
        else:
            # Ray frees an object with its last reference.
            store = Store(ray.put, ray.get, clear=lambda _: None)
        timing.answer(order, timing.run(order, {"array": functools.partial(array, store)}))


if __name__ == "__main__":
    main()
