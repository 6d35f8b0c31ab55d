"""Seeded calls on whichever `mooncake.store` is importable: TRACE_FILE."""

import random
import re
import sys
import zlib

import mooncake.store
import numpy as np
from mooncake.store import MooncakeDistributedStore, ReplicateConfig
from tracing import Trace

SLOT_BYTES = 1 << 17
SLOTS = 6
METHODS = """
    setup register_buffer unregister_buffer put upsert put_batch upsert_batch put_parts upsert_parts
    put_from upsert_from batch_put_from batch_upsert_from batch_put_from_multi_buffers get_into
    batch_get_into batch_get_into_multi_buffers batch_is_exist remove batch_remove remove_by_regex
    remove_all close
""".split()


def show(result):
    if isinstance(result, list):
        return [show(item) for item in result]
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


def edges(trace, store, memory):
    start = memory.ctypes.data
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
        ("health_check",),
        ("unregister_buffer", start),
        ("unregister_buffer", start),
    ]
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

    trace.section("edges")
    edges(trace, guest, memory)
    trace("close", guest.close)
    trace("close", lender.close)
    trace.save(trace_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
