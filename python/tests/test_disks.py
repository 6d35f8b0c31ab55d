"""Nodes with a disk, from Python: what outlives them, and what they leave behind."""

import asyncio
import os
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import tensorferry
from tensorferry import Node

KEYS = [str(row) for row in range(64)]
WRITER = """
    import os, sys, numpy as np, tensorferry
    ending = sys.argv[1]
    client = tensorferry.start(
        memory="4MiB", disk="64MiB", units=2, disk_dir="rows", state_dir="state",
        sync=ending == "sync",
    )
    for row in range(64):
        client.put_row(str(row), {"x": np.full(1 << 15, row)}, tags={"step": row})
    client.take("train", ["x"], 10)
    if ending == "flush":
        client.flush()
    if ending == "close":
        client.close()
    print("written", flush=True)
    if ending != "exit":
        os.kill(os.getpid(), 9)
"""


def put_rows(client):
    """16 MiB in all."""
    for key in KEYS:
        client.put_row(key, {"x": np.full(1 << 15, int(key))})


def assert_has_rows(client):
    for key in KEYS:
        assert np.array_equal(client.get_row(key)["x"], np.full(1 << 15, int(key)))


def run(program, folder, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(program), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder, timeout=100)
    assert done.stdout == "written\n", done.stderr


@pytest.mark.parametrize("ending", ["flush", "sync", "close", "exit"])
def test_rows_tags_and_consumption_outlive_the_process(tmp_path, ending):
    run(WRITER, tmp_path, ending)
    folders = {"disk_dir": tmp_path / "rows", "state_dir": tmp_path / "state"}
    with tensorferry.start(memory="4MiB", disk="64MiB", units=2, **folders) as client:
        assert_has_rows(client)
        assert [tags["step"] for tags in client.list().tags] == list(range(64))
        assert list(client.take("train", ["x"], 54).rows.keys) == KEYS[10:]


def test_with_no_state_dir_the_folder_goes_with_the_node(tmp_path):
    with tensorferry.start(memory="4MiB", disk="auto", disk_dir=tmp_path) as client:
        put_rows(client)
        asyncio.run(client.aio.flush())
        disk = client.status()["disk"]
        assert disk["unwritten_bytes"] == 0
        assert 16 << 20 <= disk["used_bytes"] < disk["capacity_bytes"]
        assert disk["capacity_bytes"] < shutil.disk_usage(tmp_path).total
        assert_has_rows(client)
    assert os.listdir(tmp_path) == []


def test_a_folder_that_is_in_use_or_of_another_journal_is_refused_and_left_alone(tmp_path):
    disk = {"disk": "32MiB", "disk_dir": tmp_path / "rows"}
    with tensorferry.start(**disk, state_dir=tmp_path / "state") as client:
        put_rows(client)
        with pytest.raises(tensorferry.ConflictError, match="another unit is using it"):
            Node.serve(**disk)
    for state_dir in (tmp_path / "other", None):
        with pytest.raises(tensorferry.ConflictError, match="rows of another cluster"):
            tensorferry.start(**disk, state_dir=state_dir)
    with tensorferry.start(**disk, state_dir=tmp_path / "state") as client:
        assert_has_rows(client)


def test_settings_that_cannot_work_are_refused(tmp_path):
    for settings, problem in [
        ({"disk": "1GiB"}, "disk needs a folder"),
        ({"disk_dir": tmp_path}, "disk_dir needs a size"),
        ({"disk": "lots", "disk_dir": tmp_path}, 'disk: "lots" is not a size'),
        ({"disk": "1MiB", "disk_dir": tmp_path, "memory": "2MiB"}, "smaller than its memory"),
        ({"sync": True}, "sync needs a state_dir"),
    ]:
        with pytest.raises(tensorferry.InvalidInputError, match=problem):
            tensorferry.start(**settings)
    with tensorferry.start(memory="1MiB") as client, pytest.raises(tensorferry.ConflictError):
        client.flush()


def test_a_node_that_joins_by_name_keeps_its_rows_for_that_cluster_alone(tmp_path):
    lent = {"memory": "4MiB", "disk": "64MiB", "disk_dir": tmp_path / "rows", "name": "b"}
    with tensorferry.start(memory="4KiB", state_dir=tmp_path / "state") as client:
        with Node.join(client.address, **lent):
            put_rows(client)
        with (
            Node.serve(memory="4KiB") as other,
            pytest.raises(tensorferry.ConflictError, match="rows of another cluster"),
        ):
            Node.join(other.address, **lent)
        with Node.join(client.address, **lent):
            assert_has_rows(client)


def test_a_node_that_joins_with_no_name_hands_its_rows_over_and_is_not_waited_for(tmp_path):
    with tensorferry.start(memory="32MiB") as client:
        with (
            Node.join(client.address, memory="4MiB", disk="64MiB", disk_dir=tmp_path),
            tensorferry.connect(client.address) as writer,
        ):
            put_rows(writer)
            disk = client.status()["disk"]
            assert disk["used_bytes"] + disk["unwritten_bytes"] > 4 << 20
        assert os.listdir(tmp_path) == []
        assert client.status()["healthy"]
        assert_has_rows(client)


def test_the_folder_of_a_killed_node_goes_when_another_starts_and_a_live_ones_stays(tmp_path):
    joiner = """
        import os, sys, tensorferry
        node = tensorferry.Node.join(sys.argv[1], disk="1MiB", disk_dir=".")
        if os.fork() == 0:
            sys.exit()
        os.wait()
        assert os.listdir(".")
        print("written", flush=True)
        if sys.argv[2] == "kill":
            os.kill(os.getpid(), 9)
    """
    with tensorferry.start(memory="1MiB") as client:
        run(joiner, tmp_path, client.address, "exit")
        assert os.listdir(tmp_path) == []
        assert client.status()["healthy"]
        run(joiner, tmp_path, client.address, "kill")
        (left,) = os.listdir(tmp_path)
        with pytest.raises(tensorferry.TensorferryError, match="no storage unit has a disk"):
            client.flush()
        lent = {"disk": "1MiB", "disk_dir": tmp_path}
        with Node.join(client.address, **lent), Node.join(client.address, **lent):
            assert len(os.listdir(tmp_path)) == 2
            assert left not in os.listdir(tmp_path)
