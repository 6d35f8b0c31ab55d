"""The drop-ins' own settings for a disk, with more rows than memory."""

import os

import pytest
import torch
import transfer_queue as tq
from mooncake.store import MooncakeDistributedStore

import tensorferry

LIMIT = "MOONCAKE_OFFLOAD_TOTAL_SIZE_LIMIT_BYTES"


def offload(path):
    return {"SimpleStorage": {"ssd_offload": {"enabled": True, "path": path, "threshold_bytes": 1}}}


def test_transfer_queue_holds_more_than_its_memory_and_cleans_up(start, tmp_path):
    start({"memory": "4MiB"}, backend=offload(str(tmp_path)))
    for row in range(64):
        tq.kv_put(str(row), "train", {"x": torch.full([1 << 16], row)})
    rows = tq.kv_batch_get([str(row) for row in range(64)], "train")["x"]
    assert all(torch.equal(x, torch.full([1 << 16], row)) for row, x in enumerate(rows.unbind()))
    tq.close()
    assert os.listdir(tmp_path) == []


def test_transfer_queue_needs_a_path_as_the_original_does(start):
    with pytest.raises(ValueError, match=r"ssd_offload\.path"):
        start(backend=offload(None))


def value(row):
    return bytes([row]) * (1 << 20)


def disk_of(node):
    with tensorferry.connect(node.address) as client:
        return client.status()["disk"]


def test_a_segment_holds_more_than_its_memory_and_leaves_nothing(open_store, node, tmp_path):
    store = open_store(4 << 20, enable_ssd_offload=True, ssd_offload_path=str(tmp_path / "rank_0"))
    assert [store.put(str(row), value(row)) for row in range(64)] == [0] * 64
    assert all(store.get(str(row)) == value(row) for row in range(64))
    store.close()
    assert os.listdir(tmp_path / "rank_0") == []
    reader = open_store()
    assert {reader.get(str(row)) in (b"", value(row)) for row in range(64)} == {True}
    with tensorferry.connect(node.address) as client:
        assert client.status()["healthy"]


def test_the_variables_set_the_disk_and_a_full_one_evicts(open_store, node, tmp_path, monkeypatch):
    monkeypatch.setenv("MOONCAKE_OFFLOAD_FILE_STORAGE_PATH", str(tmp_path))
    monkeypatch.setenv(LIMIT, str(16 << 20))
    store = open_store(4 << 20, enable_ssd_offload=True)
    assert (disk_of(node)["capacity_bytes"], len(os.listdir(tmp_path))) == (16 << 20, 1)
    assert [store.put(str(row), value(row)) for row in range(64)] == [0] * 64
    assert (store.is_exist("0"), store.get("63")) == (0, value(63))


def test_a_limit_that_is_too_small_or_no_number_is_told(node, tmp_path, monkeypatch, caplog):
    store = MooncakeDistributedStore()
    settings = {"local_hostname": "localhost", "master_server_addr": node.address}
    settings |= {"enable_ssd_offload": "true", "ssd_offload_path": str(tmp_path)}
    monkeypatch.setenv(LIMIT, "1024")
    assert (store.setup(settings), disk_of(node)) == (0, None)
    assert "nothing is offloaded" in caplog.text
    monkeypatch.setenv(LIMIT, "lots")
    assert store.setup(settings) == -1
    assert LIMIT in caplog.text
