"""Addresses on a GPU, with a stand-in for its driver. Each program has a process of its own, since
a driver cannot be unloaded."""

import importlib.util
import subprocess
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import asyncio, ctypes, sys
import numpy as np, pytest, tensorferry
from tensorferry import compat

MIB = 1 << 20
driver = ctypes.CDLL(sys.argv[1])
driver.stand_in_addresses.restype = driver.stand_in_contents.restype = ctypes.c_void_p
gpu = driver.stand_in_addresses()
second_gpu = gpu + 8 * MIB
contents = np.ctypeslib.as_array((ctypes.c_uint8 * 2**24).from_address(driver.stand_in_contents()))
contents[:] = before = np.random.default_rng(0).integers(1, 256, 16 * MIB, np.uint8)
variable = lambda name: ctypes.c_int.in_dll(driver, name)
"""
CHECK_RELEASED = 'assert (variable("pushed").value, variable("retained").value) == (0, 0)'


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    # torch brings NVIDIA's headers along.
    nvidia = importlib.util.find_spec("nvidia")
    folders = nvidia.submodule_search_locations if nvidia else []
    headers = [found for folder in folders for found in Path(folder).glob("*/include/cuda.h")]
    if not headers:
        pytest.skip("needs cuda.h, from a CUDA build of torch")
    library = tmp_path_factory.mktemp("cuda") / "libcuda.so.1"
    source = Path(__file__).with_name("cuda_stand_in.c")
    options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{headers[0].parent}"]
    subprocess.run(["cc", *options, source, "-o", library], check=True, timeout=60)
    return library


@pytest.fixture
def run(run_python, driver, client):
    def run(program, transport="zmq"):
        connect = f"client = tensorferry.connect({client.address!r}, transport={transport!r})"
        run_python("\n".join([PRELUDE, connect, textwrap.dedent(program), CHECK_RELEASED]), driver)

    return run


@pytest.mark.parametrize("transport", ["zmq", "shm"])
def test_buffers_on_the_host_and_on_two_gpus_make_one_cell_and_are_filled_from_it(run, transport):
    program = """
        host = np.arange(100, dtype=np.uint8)
        at = host.ctypes.data
        sizes = [[MIB, 100, 2 * MIB], 7]
        client.put_from(["mixed", "plain"], [[gpu + 1, at, second_gpu], gpu], sizes)
        whole = np.concatenate([before[1 : MIB + 1], host, before[8 * MIB : 10 * MIB]])
        stored = client.get(["mixed", "plain"], layout="list", arrays="numpy")["value"]
        assert np.array_equal(stored[0], whole) and np.array_equal(stored[1], before[:7])

        contents[:] = 0
        keys = ["mixed", "gone", "mixed"]
        addresses = [[at, second_gpu, gpu], gpu + 5 * MIB, gpu + 6 * MIB]
        sizes = client.get_into(keys, addresses, [[100, MIB, 4 * MIB], 9, MIB])
        assert sizes == [len(whole), None, len(whole)]
        filled = [host, contents[8 * MIB : 9 * MIB], contents[: 2 * MIB]]
        assert np.array_equal(np.concatenate(filled), whole)
        assert not contents[2 * MIB : 8 * MIB].any() and not contents[9 * MIB :].any()

        contents[:] = 0
        client.get_into(["plain", "plain"], [[gpu], [gpu + 9]], [[3], [3]], offsets=[[4], [5]])
        assert np.array_equal(contents[:3], before[4:7]) and not contents[3:].any()
    """
    run(program, transport)


def test_the_driver_is_asked_once_about_a_registered_buffer_and_never_about_the_hosts(run):
    run("""
        host = np.zeros(10, np.uint8)
        client.register_buffer(gpu, 8 * MIB)
        client.put_from(["a"], [[gpu, gpu + MIB, host.ctypes.data]], [[5, 5, 5]])
        client.get_into(["a"], [[gpu + 2 * MIB, host.ctypes.data]], [[5, 10]])
        assert variable("queries").value == 1
        assert np.array_equal(contents[2 * MIB :][:5], before[:5])
        client.unregister_buffer(gpu)
        client.put_from(["b"], [gpu], [5])
        assert variable("queries").value == 2
    """)


def test_a_copy_that_fails_is_an_error_and_stores_nothing(run):
    run("""
        with pytest.raises(tensorferry.InvalidInputError, match="cuMemcpyDtoHAsync.* GPU 1"):
            client.put_from(["a"], [second_gpu + 7 * MIB], [2 * MIB])
        with pytest.raises(tensorferry.InvalidInputError, match="cannot read the 5 bytes at 0x40"):
            client.put_from(["a"], [64], [5])
        client.put_from(["b"], [gpu], [5])
        variable("failure").value = 700
        with pytest.raises(tensorferry.TensorferryError, match="CUDA error 700"):
            client.put_from(["a"], [gpu], [5])
        with pytest.raises(tensorferry.TensorferryError, match="CUDA error 700"):
            client.get_into(["b"], [gpu], [5])
        assert client.list().keys == ["b"]
    """)


def test_a_get_that_is_cancelled_ends_only_after_its_copy_to_the_gpu(run):
    run("""
        async def cancel_during_the_copy():
            get = asyncio.create_task(client.aio.get_into(["a"], [gpu + MIB], [5]))
            while not variable("pushed").value:
                await asyncio.sleep(0.001)
            get.cancel()
            await asyncio.wait([get])
            assert get.cancelled()

        client.put_from(["a"], [gpu], [5])
        variable("delay_microseconds").value = 900_000
        asyncio.run(cancel_during_the_copy())
        assert np.array_equal(contents[MIB:][:5], before[:5])
    """)


def test_the_mooncake_drop_in_moves_a_paged_cache_as_vllm_does(run):
    run("""
        sys.path.insert(0, str(compat.path()))
        from mooncake.store import MooncakeDistributedStore, ReplicateConfig

        store = MooncakeDistributedStore()
        assert store.setup("localhost", "P2PHANDSHAKE", 0, 0, "tcp", "", client.address) == 0
        layers, page = [gpu + layer * MIB for layer in range(8)], 32 << 10
        assert [store.register_buffer(layer, MIB) for layer in layers] == [0] * 8
        pages = lambda numbers: [[layer + n * page for layer in layers] for n in numbers]
        keys, sizes = ["a", "b", "c"], [[page] * 8] * 3
        codes = store.batch_put_from_multi_buffers(keys, pages([3, 9, 4]), sizes, ReplicateConfig())
        assert codes == [0] * 3
        assert store.batch_get_into_multi_buffers(keys, pages([0, 1, 2]), sizes) == [8 * page] * 3
        now, then = (memory[: 8 * MIB].reshape(8, -1, page) for memory in (contents, before))
        assert np.array_equal(now[:, :3], then[:, [3, 9, 4]])
        assert store.get_tensor_into("a", gpu, MIB) is None
        assert store.put_tensor_from("d", gpu, MIB) == -600
    """)
