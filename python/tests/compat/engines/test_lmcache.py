"""LMCache's own classes: its Mooncake connector on the drop-in, and its adapter on the plug-in."""

import asyncio
import json

import pytest
import torch
from lmcache.cli.main import main as lmcache_command
from lmcache.inprocess.v1.config import LMCacheEngineConfig
from lmcache.inprocess.v1.lookup_client.mooncake_lookup_client import MooncakeLookupClient
from lmcache.inprocess.v1.metadata import LMCacheMetadata
from lmcache.inprocess.v1.storage_backend.connector.mooncakestore_connector import (
    MooncakestoreConnector,
)
from lmcache.inprocess.v1.storage_backend.local_cpu_backend import LocalCPUBackend
from lmcache.inprocess.v1.token_database import ChunkedTokenDatabase
from lmcache.v1.memory_management import MemoryFormat

CHUNK_TOKENS = 256
METADATA = LMCacheMetadata(
    model_name="model",
    world_size=1,
    local_world_size=1,
    worker_id=0,
    local_worker_id=0,
    kv_dtype=torch.bfloat16,
    kv_shape=(4, 2, CHUNK_TOKENS, 2, 64),
)


@pytest.mark.parametrize("transport", ["zmq", "shm"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"save_chunk_meta": False},
        {"save_chunk_meta": False, "mooncake_prefer_local_alloc": True},
    ],
    ids=["default", "in place", "local"],
)
def test_one_connector_hits_what_another_stored(client, options, transport, monkeypatch):
    monkeypatch.setenv("TENSORFERRY_TRANSPORT", transport)
    settings = {
        "local_hostname": "localhost",
        "metadata_server": "P2PHANDSHAKE",
        "master_server_address": client.address,
        "global_segment_size": 32 << 20,
        "transfer_timeout": 60,
    }
    config = LMCacheEngineConfig.from_defaults(
        max_local_cpu_size=0.03, save_unfull_chunk=True, extra_config={**settings, **options}
    )
    # The last chunk that is stored is short, and the one after it is never stored.
    tokens = list(range(2 * CHUNK_TOKENS + 100))
    database = ChunkedTokenDatabase(config, METADATA)
    chunks = list(database.process_tokens(tokens))
    keys = [key for _, _, key in [*chunks, *database.process_tokens([7] * CHUNK_TOKENS)]]

    async def store_and_load():
        backends = [LocalCPUBackend(config, METADATA) for _ in range(2)]
        loop = asyncio.get_running_loop()
        writer, reader = (MooncakestoreConnector(loop, backend, config) for backend in backends)
        assert reader.registered_buffer_ptr is not None
        stored = [
            backends[0].allocate(
                METADATA.get_shapes(end - start), METADATA.get_dtypes(), MemoryFormat.KV_2LTD
            )
            for start, end, _ in chunks
        ]
        for chunk in stored:
            chunk.tensor.normal_()
        await writer.put(keys[0], stored[0])
        await writer.batched_put(keys[1:3], stored[1:])

        assert await reader.batched_async_contains("request", keys) == 3
        *loaded, missed = await reader.batched_get(keys)
        assert missed is None
        for chunk, found in zip(stored, loaded, strict=True):
            assert torch.equal(found.tensor, chunk.tensor)
            found.ref_count_down()
            chunk.ref_count_down()
        lookups = MooncakeLookupClient(config, METADATA, client.address)
        assert lookups.lookup(tokens) == len(tokens)
        assert lookups.lookup([*tokens[:300], *[7] * 300]) == CHUNK_TOKENS
        lookups.store.close()
        for connector, backend in zip((writer, reader), backends, strict=True):
            await connector.close()
            backend.close()

    asyncio.run(store_and_load())


@pytest.mark.parametrize("transport", ["zmq", "shm"])
def test_its_benchmark_stores_finds_and_verifies_through_the_plug_in(client, transport, capsys):
    adapter = {
        "type": "native_plugin",
        "module_path": "tensorferry.integrations.lmcache",
        "class_name": "Connector",
        "adapter_params": {"address": client.address, "transport": transport},
    }
    options = "--num-keys 4 --in-flight 3 --rounds 2 --lookup-max-hit-rate 0.5 --no-skip-verify"
    lmcache_command(["bench", "l2", "--l2-adapter", json.dumps(adapter), *options.split()])
    printed = capsys.readouterr().out
    assert "All 12 keys data verified OK" in printed
    assert [printed.count(f"{what}/12") for what in ("keys=12", "found=6", "loaded=12")] == [3] * 3
    assert len(client.list(partition="lmcache")) == 36
