"""A put's copies, preferred nodes and soft pin."""

import numpy as np
import pytest

import tensorferry
from tensorferry import Node

BLOCK = np.ones(1 << 20, np.uint8)
CALLS = {
    "put": lambda client, key, **options: client.put({"x": BLOCK[None]}, keys=[key], **options),
    "put_row": lambda client, key, **options: client.put_row(key, {"x": BLOCK}, **options),
    "put_from": lambda client, key, **options: client.put_from(
        [key], [BLOCK.ctypes.data], [BLOCK.nbytes], field="x", **options
    ),
}


@pytest.mark.parametrize("put", CALLS.values(), ids=CALLS)
def test_each_put_takes_the_options(put):
    with tensorferry.start(memory="8MiB") as client, Node.join(client.address, memory=8 << 20) as b:
        client.make_cache(capacity_bytes=3 * BLOCK.nbytes)
        put(client, "twice", replicas=3, min_replicas=1, prefer_nodes=[b.address], soft_pin=60)
        for key in "wxyz":
            put(client, key, prefer_nodes=[b.address])
        assert client.list().keys == ["twice", "y", "z"]
        b.close(drain=False)
        assert client.get(["twice", "y", "z"], skip_missing=True).rows.skipped == [1, 2]


@pytest.mark.parametrize(
    "options",
    [
        {"replicas": 0},
        {"replicas": -1},
        {"min_replicas": 1},
        {"min_replicas": 0, "replicas": 2},
        {"min_replicas": 3, "replicas": 2},
        {"prefer_nodes": "one"},
        {"soft_pin": True},
        {"soft_pin": -1},
        {"soft_pin": float("nan")},
    ],
    ids=str,
)
def test_an_option_that_makes_no_sense_is_refused_by_name(client, options):
    with pytest.raises(tensorferry.InvalidInputError, match=next(iter(options))):
        client.put_row("k", {"x": 1}, **options)


def test_a_second_copy_evicts_nothing_from_the_node_that_has_room():
    with tensorferry.start(memory="2MiB") as client, Node.join(client.address, memory="16MiB") as b:
        client.make_cache()
        for key in "ab":
            CALLS["put"](client, key, prefer_nodes=[b.address])
        for key in "wxyz":
            CALLS["put"](client, key, replicas=2)
        assert client.list().keys == ["a", "b", "y", "z"]
