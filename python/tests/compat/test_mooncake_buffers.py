"""The Mooncake drop-in's calls on buffers, ranges and tensors."""

import ctypes
import gc
import tracemalloc

import numpy as np
import pytest
import torch
from mooncake.store import MooncakeHostMemAllocator

import tensorferry

MIB = 1 << 20


@pytest.fixture(params=["zmq", "shm"])
def store(request, open_store, monkeypatch):
    monkeypatch.setenv("TENSORFERRY_TRANSPORT", request.param)
    return open_store()


def test_a_buffer_has_the_values_bytes_for_as_long_as_it_lives(store):
    value = np.random.default_rng(0).bytes(MIB)
    assert store.put_batch(["big", "small"], [value, b"\0"]) == 0
    big, gone, small = found = store.batch_get_buffer(["big", "gone", "small"])
    assert (gone, found.index(None), bool(small), big.size(), len(big)) == (None, 1, True, MIB, MIB)
    assert store.upsert("big", bytes(MIB)) == store.remove("small") == store.close() == 0
    assert bytes(big) == ctypes.string_at(big.ptr(), MIB) == value
    assert (bytes(memoryview(small)), repr(small)) == (b"\0", "<BufferHandle of 1 bytes>")


def test_over_shm_a_buffer_is_a_view_until_the_client_holds_its_share(open_store, monkeypatch):
    monkeypatch.setenv("TENSORFERRY_TRANSPORT", "shm")
    store, value = open_store(), b"x" * (3 * MIB)
    assert store.put("k", value) == 0
    first, second, third = (store.get_buffer("k") for _ in range(3))
    assert first.ptr() == second.ptr() != third.ptr()
    assert memoryview(first).readonly and bytes(third) == value


def test_parts_and_multi_buffers_make_no_copy_in_python(store):
    parts = np.random.default_rng(0).integers(0, 256, (2, 2 * MIB), np.uint8)
    out = np.zeros_like(parts)
    at, into = ([row.ctypes.data for row in array] for array in (parts, out))
    tracemalloc.start()
    try:
        assert store.put_parts("parts", parts[1], b"", memoryview(parts[0])) == 0
        assert store.batch_put_from_multi_buffers(["multi"], [at], [[2 * MIB] * 2]) == [0]
        sizes = store.batch_get_into_multi_buffers(["parts"], [into[::-1]], [[2 * MIB] * 2])
        _, most = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sizes == [4 * MIB] and most < MIB
    assert store.get("multi") == out.tobytes() == parts.tobytes()


def test_a_batch_is_one_call_with_its_keys_in_the_callers_order(open_store, monkeypatch):
    store, calls, memory = open_store(), [], np.zeros(3, np.uint8)

    def spy_on(call):
        def spy(client, keys, *arguments, **options):
            calls.append("".join(keys))
            return call(client, keys, *arguments, **options)

        return spy

    for name in ("put_from", "describe", "get_into", "get"):
        monkeypatch.setattr(tensorferry.Client, name, spy_on(getattr(tensorferry.Client, name)))
    keys, at = ["c", "a", "b"], [memory.ctypes.data + offset for offset in range(3)]
    store.batch_put_from(keys, at, [1] * 3)
    store.batch_is_exist(keys)
    store.batch_get_into(keys, at, [1] * 3)
    store.batch_get_buffer(keys)
    assert calls == ["cab"] * 4


def test_an_address_that_cannot_be_touched_gives_a_code(store, caplog):
    assert store.put("k", b"value") == 0
    assert store.register_buffer(4096, 8) == store.put_from("bad", 4096, 8) == -600
    assert store.batch_get_into_multi_buffers(["k"], [[4096]], [[8]]) == [-600]
    assert store.get_tensor_into("k", 4096, 8) is None
    assert store.put_tensor_from("bad", 4096, 400) == -600
    assert "cannot write the 8 bytes at 0x1000" in caplog.text


def test_ranges_are_read_while_a_session_is_open(store):
    out = np.zeros(8, np.uint8)
    read = (["k"], [[out.ctypes.data, out.ctypes.data + 4]], [[2, 3]], [[50, 7]])
    assert store.put("k", bytes(range(100))) == 0
    assert store.batch_get_into_multi_buffer_ranges(*read) == [-600]
    assert store.batch_get_session_start(["k", "gone"]) == [0, -704]
    assert store.batch_get_into_multi_buffer_ranges(*read) == [5]
    assert out.tolist() == [50, 51, 0, 0, 7, 8, 9, 0]
    assert (store.remove("k"), store.batch_get_into_multi_buffer_ranges(*read)) == (0, [-704])
    assert store.batch_get_session_end(["k"]) == 0
    assert store.batch_get_into_multi_buffer_ranges(*read) == [-600]


def test_tensors_come_back_equal_aligned_and_writable(store):
    tensors = [
        torch.ones(3, dtype=torch.bool),
        torch.arange(24.0, dtype=torch.float64).reshape(2, 3, 4).transpose(0, 2),
        torch.tensor(1.5, dtype=torch.bfloat16),
        torch.zeros(0, 3),
        torch.randn(MIB, requires_grad=True),
    ]
    keys = [str(number) for number in range(len(tensors))]
    assert store.batch_put_tensor(keys, tensors) == [0] * len(tensors)
    for tensor, found in zip(tensors, store.batch_get_tensor(keys), strict=True):
        torch.testing.assert_close(found, tensor.detach(), rtol=0, atol=0)
        assert found.data_ptr() % found.itemsize == 0
        found.zero_()
    assert store.get_tensor("2") == 1.5


def test_a_tensor_is_filled_only_from_one_of_its_dtype_and_shape(store):
    tensor = torch.arange(6.0).reshape(2, 3)
    assert store.put_tensor("k", tensor) == 0
    targets = [torch.zeros(2, 3), torch.zeros(3, 2), torch.zeros(2, 3).int(), torch.zeros(5)]
    assert store.batch_get_tensor_into_cuda(["k"] * 4, targets) == [0, -600, -600, -600]
    assert torch.equal(targets[0], tensor)
    assert store.get_tensor_into_cuda("gone", targets[0]) == -704
    assert store.get_tensor_into_cuda("k", torch.zeros(3, 2).T) == -600


def test_allocated_memory_outlives_its_allocator(open_store):
    store, address = open_store(), MooncakeHostMemAllocator().alloc(MIB)
    gc.collect()
    assert (store.put("k", b"value"), store.get_into("k", address, MIB)) == (0, 5)
    assert ctypes.string_at(address, 6) == b"value\0"
    assert [MooncakeHostMemAllocator().free(address) for _ in range(2)] == [0, -1]
