"""Seeded calls on whichever `mooncake.store` is importable: TRACE_FILE."""

import random
import re
import sys
import zlib

import mooncake.store
import numpy as np
import torch
from mooncake.store import MooncakeDistributedStore, ReplicateConfig, SoftPinAction
from tracing import Trace

SLOT_BYTES = 1 << 17
SLOTS = 6
METHODS = """
    setup register_buffer unregister_buffer put upsert put_batch upsert_batch put_parts upsert_parts
    put_from upsert_from batch_put_from batch_upsert_from batch_put_from_multi_buffers get_into
    batch_get_into batch_get_into_multi_buffers batch_is_exist remove batch_remove remove_by_regex
    remove_all close put_from_with_metadata batch_get_session_start batch_get_session_end
    batch_get_into_multi_buffer_ranges get_into_ranges get_replica_desc batch_get_replica_desc
    setup_dummy put_tensor pub_tensor upsert_tensor upsert_pub_tensor batch_put_tensor
    batch_pub_tensor batch_upsert_tensor batch_upsert_pub_tensor put_tensor_from upsert_tensor_from
    batch_put_tensor_from batch_upsert_tensor_from get_tensor batch_get_tensor get_tensor_into
    batch_get_tensor_into get_tensor_into_cuda batch_get_tensor_into_cuda put_tensor_with_tp
    pub_tensor_with_tp batch_put_tensor_with_tp batch_pub_tensor_with_tp put_tensor_with_tp_from
    batch_put_tensor_with_tp_from get_tensor_with_tp batch_get_tensor_with_tp
    get_tensor_with_tp_into batch_get_tensor_with_tp_into
""".split()
DTYPES = """
    float32 float64 int8 uint8 int16 uint16 int32 uint32 int64 uint64 bool float16 bfloat16
    float8_e4m3fn float8_e5m2 complex64
""".split()


def show(result):
    if isinstance(result, list):
        return [show(item) for item in result]
    if isinstance(result, dict):
        return {key: show(item) for key, item in result.items()}
    if isinstance(result, torch.Tensor):
        data = bytes(result.reshape(-1).view(torch.uint8).tolist())
        return f"{result.dtype} {list(result.shape)} {show(data)}"
    if isinstance(result, mooncake.store.BufferHandle):
        return f"buffer of {result.size()} {show(bytes(result))}"
    if isinstance(result, mooncake.store.ReplicaDescriptor):
        return f"{result.status.name} {result.is_memory_replica()} {result.is_disk_replica()}"
    return f"{len(result)}:{zlib.crc32(result)}" if isinstance(result, bytes) else repr(result)


def config(**options):
    made = ReplicateConfig()
    for name, value in options.items():
        setattr(made, name, value)
    return made


def parameter_names(method):
    """Up to the seven of `setup`. An extension's signature is only in its help text."""
    if hasattr(method, "__code__"):
        code = method.__code__
        return list(code.co_varnames[1 : code.co_argcount][:7])
    line = next(line for line in method.__doc__.splitlines() if "(self" in line)
    return re.findall(r", (\w+): ", line.partition("*args")[0])[:7]


def random_call(trace, rng, store, memory):
    def value():
        return rng.randbytes(rng.choice([0, 1, 7, 100, 4096, 70_000, 70_000]))

    names = [f"key-{number}" for number in range(14)]
    keys = rng.sample([*names, ""], rng.randint(1, SLOTS))
    key = keys[0]
    pointers = [memory.ctypes.data + slot * SLOT_BYTES for slot in range(len(keys))]
    sizes = [rng.choice([0, 1, 100, 5000, SLOT_BYTES, SLOT_BYTES]) for _ in keys]
    options = config(with_hard_pin=rng.random() < 0.4)
    verb = rng.choice(["put", "upsert"])
    named = [key for key in keys if key] or ["key-0"]
    # Without `force` the original refuses to remove what was read in the last few seconds.
    name, *arguments = rng.choice(
        [
            (verb, key, value(), options),
            (f"{verb}_batch", named, [value() for _ in named], options),
            (f"{verb}_from", named[0], pointers[0], sizes[0], options),
            (f"batch_{verb}_from", keys, pointers, sizes, options),
            (f"{verb}_parts", key, b"head", value()),
            ("get", key),
            ("get_batch", keys),
            ("get_buffer", key),
            ("batch_get_buffer", keys),
            ("get_into", key, pointers[0], sizes[0]),
            ("batch_get_into", keys, pointers, sizes),
            ("is_exist", key),
            ("batch_is_exist", keys),
            ("get_size", key),
            ("remove", key, True),
            ("batch_remove", keys + keys[:1], True),
            ("remove_by_regex", "y-1[0-3]$", True) if rng.random() < 0.8 else ("remove_all", True),
        ]
    )
    memory[:] = np.frombuffer(rng.randbytes(4096) * (memory.size // 4096), np.uint8)
    trace(f"{name} {keys} {sizes}", getattr(store, name), *arguments)
    if name.endswith("into"):
        trace("memory", memory.tobytes)


def tensors(trace, store, memory):
    start, whole = memory.ctypes.data, torch.arange(72.0).reshape(2, 12, 3)
    size = len(whole.numpy().tobytes()) + 304
    kinds = [torch.arange(6).to(getattr(torch, name)) for name in DTYPES]
    odd = [whole.transpose(0, 2), torch.zeros(0, 3), torch.zeros([1] * 9), np.zeros(3), None]
    keys = [f"tensor-{number}" for number in range(len(kinds + odd))]
    shards = [f"{key}_tp_{rank}" for key in ("split", "rows", "lying") for rank in range(4)]
    calls = [
        ("batch_put_tensor", keys, kinds + odd),
        ("batch_get_tensor", keys),
        ("get_batch", keys),
        ("batch_put_tensor", ["a", "b"], [whole]),
        ("put_tensor", "whole", whole),
        ("put_tensor", "whole", whole + 1),
        ("get_tensor", "whole"),
        ("upsert_pub_tensor", "whole", whole + 2, config(with_hard_pin=True)),
        ("put", "plain", b"abc" * 200),
        ("batch_get_tensor", ["whole", "no", "plain"]),
        ("get_tensor_into", "whole", start, size - 1),
        (
            "batch_get_tensor_into",
            ["whole", "no", "plain"],
            [start, start + 4096, start + 8192],
            [4096] * 3,
        ),
        ("put_tensor_from", "again", start, size),
        ("put_tensor_from", "long", start, size + 4),
        ("batch_upsert_tensor_from", ["fine", "bad"], [start, start + 8192], [size, 600]),
        ("batch_get_tensor", ["again", "long", "fine", "bad"]),
        ("put_tensor_with_tp", "split", whole, 0, 4, 1),
        ("put_tensor_with_tp", "uneven", whole, 0, 5, 1),
        ("put_tensor_with_tp", "no axis", whole, 0, 2, 3),
        ("put_tensor_with_tp", "single", whole),
        ("batch_put_tensor_with_tp", ["rows"], [whole], 1, 2, 0),
        ("put_tensor_with_tp_from", "lying", start, size, 0, 3, 2),
        ("get_batch", [*shards, "single", "split"]),
        ("get_tensor_with_tp", "split", 3, 4, 1),
        ("batch_get_tensor_with_tp", ["rows", "no"], 1, 2),
        ("get_tensor_with_tp_into", "split", start, 4096, 2, 4, 1),
    ]
    make_calls(trace, store, memory, calls)


def edges(trace, store, memory):
    start, ranges = memory.ctypes.data, "batch_get_into_multi_buffer_ranges"
    calls = [
        ("register_buffer", start, 10),
        ("register_buffer", start + 10, 10),
        ("register_buffer", start - 4096, 0),
        ("unregister_buffer", start + 10),
        ("put", "text", "not bytes"),
        ("put", 1, b"1"),
        ("put", b"raw", bytearray(b"abc")),
        ("get", "raw"),
        ("put", "none", b"1", config(replica_num=0)),
        ("put", "two", b"1", config(replica_num=2)),
        ("remove", "two"),
        ("remove", "two"),
        ("put", "elsewhere", b"1", config(preferred_segment="127.0.0.1:1")),
        ("put", "soft", b"1", config(soft_pin_action=SoftPinAction.ENABLE)),
        ("upsert", "soft", b"2", config(soft_pin_action=SoftPinAction.DISABLE)),
        ("upsert", "soft", b"3", config(soft_pin_action=SoftPinAction.ENABLE, soft_pin_ttl_ms=0)),
        ("put", "long", b"1", config(soft_pin_action=SoftPinAction.ENABLE, soft_pin_ttl_ms=10**8)),
        ("put", "timed", b"1", config(soft_pin_ttl_ms=5)),
        ("put", "together", b"1", config(prefer_alloc_in_same_node=True)),
        ("get_batch", ["elsewhere", "soft", "long", "timed", "together"]),
        ("put_batch", ["a", "b"], [b"1"]),
        ("put_batch", [], []),
        ("batch_put_from", ["a", "b"], [start], [1, 2]),
        ("batch_put_from", ["twice", "twice"], [start, start], [3, 3]),
        ("batch_get_into", ["a", "b"], [start], [1, 2]),
        ("batch_get_into", ["twice", "twice"], [start, start + 8], [3, 2]),
        ("batch_get_into", [], [], []),
        ("batch_is_exist", []),
        ("batch_remove", []),
        ("remove_by_regex", "("),
        ("batch_put_from_multi_buffers", ["joined"], [[start + 50, start]], [[5, 7]]),
        ("get", "joined"),
        (
            "batch_get_into_multi_buffers",
            ["joined", "no"],
            [[start, start + 99], [start]],
            [[2, 10], [1]],
        ),
        ("batch_get_into_multi_buffers", ["joined"], [[start]], [[2]]),
        (
            "batch_put_from_multi_buffers",
            ["p", "q", "r"],
            [[start, start], [], [start]],
            [[0, 2], [], [0]],
        ),
        ("batch_put_from_multi_buffers", ["s", "t"], [[start], [start]], [[1, 2], [1]]),
        ("put_from_with_metadata", "headed", start, start + 50, 3, 2),
        ("put_from_with_metadata", "headless", start, start + 50, 0, 2),
        ("batch_get_buffer", ["headed", "headless", "p"]),
        ("batch_get_replica_desc", ["headed", "no"]),
        ("get_replica_desc", "no"),
        ("put", "ranged", bytes(range(100))),
        (ranges, ["ranged"], [[start]], [[4]], [[0]]),
        ("batch_get_session_start", ["ranged", "no", "ranged"]),
        (ranges, ["ranged", "no"], [[start, start + 9], [start]], [[4, 3], [1]], [[50, 2], [0]]),
        (ranges, ["ranged"], [[start]], [[4]], [[98]]),
        (ranges, ["ranged"], [[]], [[]], [[]]),
        (ranges, ["ranged"] * 2, [[start], [start + 20]], [[4, 1], [1]], [[0], [99]]),
        ("batch_get_session_end", ["ranged", "no"]),
        (ranges, ["ranged"], [[start]], [[4]], [[0]]),
        (
            "get_into_ranges",
            [start],
            [["ranged", "no"]],
            [[[30, 40], [50]]],
            [[[5, 99], [0]]],
            [[[2, 5], [1]]],
        ),
        ("health_check",),
        ("unregister_buffer", start),
        ("unregister_buffer", start),
    ]
    make_calls(trace, store, memory, calls)


def make_calls(trace, store, memory, calls):
    for number, (name, *arguments) in enumerate(calls):
        trace(f"{number} {name}", getattr(store, name), *arguments)
    trace("memory", memory.tobytes)


def main(trace_file, master="127.0.0.1:50051"):
    trace = Trace(show)
    trace.section("origin")
    trace("is the drop-in", lambda: "dropins" in mooncake.store.__file__)

    trace.section("signatures")
    for name in METHODS:
        trace(name, parameter_names, getattr(MooncakeDistributedStore, name))
    for name in ("replica_num", "with_hard_pin", "preferred_segment", "prefer_alloc_in_same_node"):
        trace(name, getattr, ReplicateConfig(), name)
    trace("unknown option", config, bogus=1)

    trace.section("setup")
    lender, guest = MooncakeDistributedStore(), MooncakeDistributedStore()
    trace("health", guest.health_check)
    trace("close", guest.close)
    trace("empty", guest.setup, {})
    common = ("127.0.0.1", "P2PHANDSHAKE")
    trace("bogus", MooncakeDistributedStore().setup, *common, 1 << 24, 1 << 24, "bogus", "", master)
    trace("lender", lender.setup, *common, 64 << 20, 16 << 20, "tcp", "", master)
    trace("guest", guest.setup, *common, 0, 16 << 20, "tcp", "", master)
    memory = np.zeros(SLOTS * SLOT_BYTES, np.uint8)
    for store in (lender, guest):
        trace("register", store.register_buffer, memory.ctypes.data, memory.size)

    trace.section("sequences")
    for seed in range(8):
        rng = random.Random(seed)
        for _ in range(150):
            random_call(trace, rng, rng.choice([lender, guest]), memory)

    trace.section("tensors")
    tensors(trace, guest, memory)

    trace.section("edges")
    edges(trace, guest, memory)
    trace("close", guest.close)
    trace("close", lender.close)
    trace.save(trace_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
