"""The parts of the comparison that need no cluster."""

import importlib
import inspect
import pickle
import random
from types import SimpleNamespace

import numpy as np
import torch
import transfer_queue as tq
from tq_values import COLUMNS, batch

PATHS = """
    client:TransferQueueClient client:AsyncTransferQueueClient interface:init metadata:BatchMeta
    metadata:KVBatchMeta metadata:extract_field_schema sampler:BaseSampler sampler.base:BaseSampler
    sampler.sequential_sampler:SequentialSampler sampler.rank_aware_sampler:RankAwareSampler
    sampler.grpo_group_n_sampler:GRPOGroupNSampler
    sampler.seqlen_balanced_sampler:SeqlenBalancedSampler
    sampler.seqlen_balanced_sampler:get_seqlen_balanced_partitions
    dataloader.streaming_dataset:StreamingDataset dataloader.streaming_dataset:chunk_batch_fn
    dataloader.streaming_dataset:default_fetch_batch_fn
    dataloader.streaming_dataloader:StreamingDataLoader utils.logging_utils:get_logger
    utils.zmq_utils:ZMQServerInfo storage.simple_storage:StorageKeyNotFoundError
"""


def signature(thing):
    """Names, kinds and defaults, of a function or of every public member of a class."""
    if isinstance(thing, type):
        bases = [base.__name__ for base in thing.__mro__]
        names = [name for name in dir(thing) if name == "__init__" or not name.startswith("_")]
        return [bases, {name: signature(getattr(thing, name)) for name in names}]
    if not (inspect.isfunction(thing) or inspect.ismethod(thing)):
        return type(thing).__name__
    parameters = inspect.signature(thing).parameters.values()
    shown = [str(parameter.replace(annotation=inspect.Parameter.empty)) for parameter in parameters]
    return ["async" if inspect.iscoroutinefunction(thing) else "def", *shown]


def signatures(trace):
    trace("all", sorted, tq.__all__)
    trace("version", lambda: tq.__version__)
    for name in sorted(tq.__all__):
        trace(name, signature, getattr(tq, name))
    for module, name in (path.split(":") for path in PATHS.split()):
        found = getattr(importlib.import_module(f"transfer_queue.{module}"), name)
        trace(f"{module}.{name}", signature, found)


def positions(rng, size):
    order = rng.sample(range(size), size)
    return rng.choice([order, order, order[: size // 2], order[:1] * size, [size], [-1]])


def batch_meta(trace, rng):
    def make(ids):
        meta = tq.BatchMeta(
            ids,
            [f"p{row % 2}" for row in ids],
            production_status=np.array([rng.random() < 0.9 for _ in ids]),
            extra_info={"step": rng.choice([1, 1, 1, 2]), "weights": torch.ones(2)},
            custom_meta=[{rng.choice("ab"): row} for row in ids],
        )
        return meta.add_fields(batch(rng, len(ids), names), rng.random() < 0.5)

    names = rng.sample(sorted(COLUMNS), 3)
    meta = trace("make", make, list(range(rng.randint(1, 7))))
    for _ in range(12):
        size, field = meta.size, rng.choice([*names, "absent"])
        name, *arguments = rng.choice(
            [
                ("select_samples", positions(rng, size)),
                ("reorder", positions(rng, size)),
                ("select_fields", [field, names[0]]),
                ("chunk", rng.randint(0, 4)),
                ("chunk_by_partition",),
                ("copy",),
                ("__getitem__", rng.choice([0, -1, size, slice(1, None, 2), np.int64(0), "x"])),
                ("__str__",) if size and not meta.extra_info else ("__len__",),
                ("union", rng.choice([make(meta.global_indexes or [0]), make([9]), meta.empty()])),
                ("concat", [meta, meta.empty(), make([20, 21])], rng.random() < 0.7),
                ("get_shapes", field),
                ("get_dtypes", field),
                ("update_custom_meta", rng.choice([None, [{"a": 0}] * size, [{}] * (size + 1)])),
                ("get_all_custom_meta",),
                ("clear_custom_meta",),
                ("add_fields", batch(rng, rng.choice([size, size, 2]) or 1, ["dense"])),
                ("set_extra_info", "note", [1]),
                ("remove_extra_info", "step"),
                ("get_extra_info", "note", 0),
                ("has_extra_info", "step"),
                ("clear_extra_info",),
            ]
        )
        result = trace(name, getattr(meta, name), *arguments)
        meta = result if isinstance(result, tq.BatchMeta) and result else meta
        trace("pickled", pickle.loads, pickle.dumps(meta))
    trace(
        "samples",
        lambda: [
            (row.global_index, row.partition_id, row.production_status, dict(row.custom_meta),
             {name: dict(entry) for name, entry in row.fields.items()})
            for row in meta.samples
        ],
    )  # fmt: skip


def kv_meta(trace, rng):
    def make(keys):
        fields = rng.choice([["a", "b"], ["a", "b"], ["b", "a"], None, ["a"]])
        extra = rng.choice([{}, None, {"step": 1}, {"step": 1}, {"step": 2}])
        return tq.KVBatchMeta(keys, [{"n": key} for key in keys], rng.choice("pppq"), fields, extra)

    meta = trace("make", make, list("abcdefg"[: rng.randint(1, 7)]))
    for _ in range(8):
        name, *arguments = rng.choice(
            [
                ("select_keys", rng.choices("abcx", k=2)),
                ("reorder", positions(rng, meta.size)),
                ("chunk", rng.randint(0, 4)),
                ("concat", [meta, tq.KVBatchMeta(), make(rng.sample("auvwxyz", 2))]),
                ("__str__",),
                ("__eq__", pickle.loads(pickle.dumps(meta))),
            ]
        )
        result = trace(name, getattr(meta, name), *arguments)
        meta = result if isinstance(result, tq.KVBatchMeta) else meta
        trace("after", lambda meta=meta: (meta, meta.size, len(meta)))


def constructors(trace):
    trace("lengths", tq.BatchMeta, [1], [])
    trace("status", tq.BatchMeta, [1], ["p"], production_status=np.ones(2))
    trace("tags", tq.BatchMeta, [1], ["p"], custom_meta=[{}, {}])
    trace("shapes", tq.BatchMeta, [1], ["p"], {"x": {"per_sample_shapes": [(1,), (2,)]}})
    trace("empty", tq.BatchMeta.empty, {"a": 1})
    trace("nothing", tq.BatchMeta.concat, [])
    trace("nothing", tq.KVBatchMeta.concat, [])
    trace("tags", tq.KVBatchMeta, ["a"], [])
    trace("keys", tq.KVBatchMeta, ["a", "a"], [{}, {}])
    trace("fields", tq.KVBatchMeta, fields=["x", "x"])
    trace("abstract", tq.BaseSampler)
    trace("group", tq.GRPOGroupNSampler, 0)
    trace("ranks", tq.SeqlenBalancedSampler, 1, 0)
    trace("no info", tq.TransferQueueClient, "c", None)
    trace("bad info", tq.TransferQueueClient, "c", "host:1")
    trace("micro", tq.StreamingDataset, None, 4, 0, ["x"], "p", "t", 0)
    trace("fields", tq.StreamingDataset, None, 4, 1, [], "p", "t", 0)
    trace("rank", tq.StreamingDataset, None, 4, 1, ["x"], "p", "t", -1)


def samplers(trace, rng):
    size, ranks = rng.randint(1, 3), rng.randint(1, 4)
    lengths = {row: {"total_lengths": rng.randint(1, 9)} for row in range(90) if rng.random() < 0.9}
    partition = rng.choice([None, *[SimpleNamespace(get_custom_meta=lambda _: lengths)] * 3])
    for sampler in (
        tq.SequentialSampler(),
        tq.RankAwareSampler(),
        tq.GRPOGroupNSampler(size),
        tq.SeqlenBalancedSampler(size, ranks),
    ):
        for _ in range(12):
            ready = [row for row in range(rng.choice([4, 90])) if rng.random() < 0.9]
            config = {"dp_rank": rng.randint(0, ranks), "batch_index": rng.randint(0, 2)}
            config |= {"task_name": "t", "partition_id": rng.choice("pq")}
            label = f"{type(sampler).__name__} {size} {ranks} {config}"
            trace(label, sampler.has_cached_result, config["partition_id"], "t", config)
            trace(label, sampler, ready, size * rng.randint(1, 4), partition=partition, **config)
            if rng.random() < 0.1:
                sampler.clear_cache("p")
            sampler.load_checkpoint(pickle.loads(pickle.dumps(sampler.save_checkpoint())))
    balance = tq.sampler.seqlen_balanced_sampler.get_seqlen_balanced_partitions
    for equal in (True, False):
        trace(
            "balance",
            balance,
            [rng.randint(1, 20) for _ in range(rng.randint(1, 24))],
            ranks,
            equal,
        )


def run(trace):
    trace.section("signatures")
    signatures(trace)
    trace.section("constructors")
    constructors(trace)
    for sequence in (batch_meta, kv_meta, samplers):
        trace.section(sequence.__name__)
        for seed in range(25):
            sequence(trace, random.Random(seed))
