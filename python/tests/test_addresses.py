"""`put_from` and `get_into` with several buffers for a key, and with addresses that are no good."""

import ctypes
import mmap

import numpy as np
import pytest

from tensorferry import InvalidInputError

PAGE = mmap.PAGESIZE


def addresses(*arrays):
    return [array.ctypes.data for array in arrays]


@pytest.mark.parametrize("size", [10, 700_000])
def test_a_cell_is_gathered_from_some_buffers_and_scattered_over_others(each_transport, size):
    client = each_transport
    parts = np.random.default_rng(0).integers(1, 256, (3, size), np.uint8)
    sources = [[*addresses(parts[2], parts[0]), 0], parts[1].ctypes.data, []]
    client.put_from(["two", "one", "none"], sources, [[size, size, 0], np.int64(size), []])
    whole = np.concatenate([parts[2], parts[0]])
    assert np.array_equal(client.get_row("two", arrays="numpy")["value"], whole)

    out = np.zeros((6, 2 * size), np.uint8)
    keys = ["two", "gone", "two", "none"]
    targets = [addresses(out[1], out[0]), addresses(out[2]), np.array(addresses(*out[3:5])), []]
    room = [[3, 2 * size], [size], [size, size - 1], []]
    assert client.get_into(keys, targets, room) == [2 * size, None, 2 * size, 0]
    assert np.array_equal(np.concatenate([out[1, :3], out[0, :-3]]), whole)
    assert np.count_nonzero(out) == 2 * size


def test_with_offsets_only_parts_are_read_and_a_part_past_the_end_reads_nothing(each_transport):
    client, value = each_transport, np.random.default_rng(0).integers(1, 256, 3 << 20, np.uint8)
    client.put_from(["k"], addresses(value), [value.size])
    out = np.zeros((4, 1 << 20), np.uint8)
    targets, sizes = [addresses(*out[:2]), addresses(*out[2:])], [[1 << 20, 5], [5, 5]]
    offsets = [[2 << 20, 7], [0, value.size - 4]]
    assert client.get_into(["k", "k"], targets, sizes, offsets=offsets) == [value.size] * 2
    assert np.array_equal(out[0], value[2 << 20 :]) and np.array_equal(out[1, :5], value[7:12])
    assert np.count_nonzero(out) == (1 << 20) + 5


@pytest.mark.parametrize(
    ("targets", "sizes", "offsets", "cause"),
    [
        ([8, 8], [1], None, "1 keys have 2 addresses"),
        ([[8, 8]], [1], None, 'key "k" has 2 addresses and 1 sizes'),
        ([8], [1], [[0, 1]], "1 addresses and 2 offsets"),
        ([8], [-1], None, "sizes must have a whole number"),
        ([["8"]], [[1]], None, "addresses must have a whole number"),
    ],
)
def test_lists_that_do_not_match_are_refused_by_name(client, targets, sizes, offsets, cause):
    with pytest.raises(InvalidInputError, match=cause):
        client.get_into(["k"], targets, sizes, offsets=offsets)


def test_memory_that_the_cpu_cannot_touch_is_refused(each_transport):
    client, pages = each_transport, np.frombuffer(mmap.mmap(-1, 3 * PAGE), np.uint8)
    start = pages.ctypes.data
    read_only, closed = start + PAGE, start + 2 * PAGE
    for page, access in ((read_only, mmap.PROT_READ), (closed, 0)):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), PAGE, access) == 0
    for address, size in ((closed, 1), (start, 2 * PAGE + 1), (64, 8)):
        with pytest.raises(
            InvalidInputError, match=f"cannot read the {size} bytes at {address:#x}"
        ):
            client.put_from(["bad"], [[start, address]], [[1, size]])
        with pytest.raises(InvalidInputError, match="cannot read"):
            client.register_buffer(address, size)

    client.register_buffer(start, 2 * PAGE)
    client.put_from(["good"], [read_only], [PAGE])
    with pytest.raises(InvalidInputError, match="cannot write"):
        client.get_into(["good"], [read_only], [PAGE])
    with pytest.raises(InvalidInputError, match="cannot read"):
        client.put_from(["bad"], [read_only], [PAGE + 1])
    assert client.get_into(["good"], [start], [PAGE]) == [PAGE]
    assert client.list().keys == ["good"]
