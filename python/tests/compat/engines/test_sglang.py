"""SGLang's own Mooncake backend and host pools, on the drop-in."""

import sys
import types

import pytest
import torch

# This module imports every model that the server knows. Only an annotation needs it here.
server_args = sys.modules["sglang.srt.server_args"] = types.ModuleType("sglang.srt.server_args")
server_args.ServerArgs = object

from sglang.srt.mem_cache import device_pool_info as info  # noqa: E402
from sglang.srt.mem_cache.hicache_storage import HiCacheStorageConfig  # noqa: E402
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost  # noqa: E402
from sglang.srt.mem_cache.pool_host.mla import MLATokenToKVPoolHost  # noqa: E402
from sglang.srt.mem_cache.storage.mooncake_store import mooncake_store  # noqa: E402

LAYERS, PAGE, TOKENS = 4, 64, 512
CPU = torch.device("cpu")


def host_pool(is_mla, layout):
    def layers(*shape):
        return tuple(torch.zeros(TOKENS, *shape, dtype=torch.bfloat16) for _ in range(LAYERS))

    pointers = torch.zeros(LAYERS, dtype=torch.uint64)
    common = {"page_size": PAGE, "dtype": torch.bfloat16, "device": CPU}
    options = {
        "pin_memory": False,
        "allocator_type": "mooncake",
        "device_capacity_tokens": TOKENS,
        "start_layer": 0,
        "end_layer": LAYERS,
    }
    if is_mla:
        buffers = info.MLABufferInfo(
            buffers=layers(1, 576),
            data_ptrs=pointers,
            layer_indices=tuple(range(LAYERS)),
            device_layer_num=LAYERS,
            kv_lora_rank=512,
            qk_rope_head_dim=64,
            kv_cache_dim=576,
            **common,
        )
        return MLATokenToKVPoolHost(buffers, 2, 0, PAGE, layout, target_layer_num=LAYERS, **options)
    k_and_v = info.KVBuffers(
        k=layers(2, 64),
        v=layers(2, 64),
        k_data_ptrs=pointers,
        v_data_ptrs=pointers,
        layout=info.KVBufferLayout.NHD,
    )
    buffers = info.MHABufferInfo(buffers=k_and_v, head_num=2, head_dim=64, v_head_dim=64, **common)
    return MHATokenToKVPoolHost(buffers, 2, 0, PAGE, layout, **options)


@pytest.fixture
def open_backend(client):
    backends = []

    def open_backend(is_mla=False, layout="page_first", **settings):
        extra = {"master_server_address": client.address, "global_segment_size": 32 << 20}
        config = HiCacheStorageConfig(
            tp_rank=0,
            tp_size=1,
            pp_rank=0,
            pp_size=1,
            attn_cp_rank=0,
            attn_cp_size=1,
            is_mla_model=is_mla,
            enable_storage_metrics=True,
            is_page_first_layout=layout == "page_first",
            model_name="org/model",
            extra_config={**extra, "protocol": "tcp", **settings},
        )
        pool = host_pool(is_mla, layout)
        assert isinstance(pool.allocator, mooncake_store.MooncakeHostTensorAllocator)
        backends.append(backend := mooncake_store.MooncakeStore(config, pool))
        backend.register_mem_pool_host(pool)
        return backend, pool

    yield open_backend
    for backend in backends:
        backend.store.close()


def tokens_of(*pages):
    return torch.cat([torch.arange(page * PAGE, (page + 1) * PAGE) for page in pages])


@pytest.mark.parametrize(
    ("is_mla", "layout"), [(False, "page_first"), (True, "page_first"), (True, "layer_first")]
)
def test_one_backend_loads_the_pages_that_another_stored(open_backend, is_mla, layout):
    (writer, source), (reader, target) = (open_backend(is_mla, layout) for _ in range(2))
    source.kv_buffer.normal_()
    assert writer.batch_set_v1(["a", "b", "c"], tokens_of(5, 1, 2)) == [True] * 3
    assert reader.batch_exists(["a", "b", "gone", "c"]) == 2
    assert reader.batch_get_v1(["c", "gone", "a"], tokens_of(0, 3, 7)) == [True, False, True]
    assert torch.equal(target.get_data_page(0), source.get_data_page(2 * PAGE))
    assert torch.equal(target.get_data_page(7 * PAGE), source.get_data_page(5 * PAGE))
    assert not target.get_data_page(3 * PAGE).any()
    reader.clear()
    assert writer.batch_exists(["a"]) == 0


def test_tenants_groups_and_standalone_storage(open_backend, client):
    writer, _ = open_backend(enable_group_semantics=True)
    assert writer.batch_set_v1(["a"], tokens_of(0)) == [True]
    other, _ = open_backend(tenant_id="other")
    standalone, _ = open_backend(standalone_storage=True, client_server_address=client.address)
    assert (other.batch_exists(["a"]), standalone.batch_exists(["a"])) == (0, 1)


def test_a_setting_that_is_refused_stops_the_backend(open_backend, caplog):
    with pytest.raises(RuntimeError, match="Failed to setup"):
        open_backend(protocol="cxl")
    assert "'cxl' is not a protocol" in caplog.text


def test_ssd_offload_gives_the_segment_a_disk(open_backend, client, tmp_path):
    settings = {"enable_ssd_offload": True, "ssd_offload_path": str(tmp_path)}
    writer, _ = open_backend(global_segment_size=8 << 20, **settings)
    assert writer.batch_set_v1(["a"], tokens_of(0)) == [True]
    assert client.status()["disk"]
