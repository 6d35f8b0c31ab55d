"""The original TransferQueue's Mooncake client, on the drop-in."""

import os
from pathlib import Path

PROGRAM = """
import sys, torch
import mooncake.store
assert "dropins" in mooncake.store.__file__
sys.path.insert(0, {oracles!r})
from transfer_queue.storage.clients.mooncake_client import MooncakeStoreClient

config = dict(
    local_hostname="localhost",
    metadata_server="P2PHANDSHAKE",
    master_server_address={address!r},
    global_segment_size=32 << 20,
)
writer, reader = MooncakeStoreClient(config), MooncakeStoreClient(config)
keys, tensor, other = ["tensor", "other"], torch.randn(300, 1000), dict(text="value")
stored = writer.put(keys, [tensor, other])
found = reader.get(keys, [tensor.shape, None], [tensor.dtype, None], stored)
assert torch.equal(found[0], tensor) and found[1] == other
reader.clear(keys, stored)
reader.close()
writer.close()
"""


def test_its_client_puts_gets_and_clears_tensors_and_objects(client, run_program):
    oracles = str(Path(os.environ["ORACLES_FOLDER"]).absolute())
    run_program(PROGRAM.format(oracles=oracles, address=client.address))
    assert client.partitions() == ["mooncake"] and not client.list(partition="mooncake")
