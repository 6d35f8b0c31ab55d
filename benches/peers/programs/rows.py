"""Drives whichever `transfer_queue` is first on the path: the original or the drop-in."""

import asyncio
import itertools
import random
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import ray
import torch
import transfer_queue as tq
from omegaconf import OmegaConf
from tensordict import NonTensorStack, TensorDict

from .. import memory, timing
from ..timing import Clock, Figures, Order, Rounds, verify

PARTITION = "bench"
_CALLS_IN_A_ROUND = 25
_ROWS_IN_A_FILLING_PUT = 20_000
# Ray starts idle workers when a job connects, and replaces those that became actors.
_RAY_SETTLING_SECONDS = 2.0


def _new_keys(rows: int) -> Iterator[list[str]]:
    for turn in itertools.count():
        yield [f"{turn}-{row}" for row in range(rows)]


def _values(column: torch.Tensor) -> torch.Tensor:
    return column.values() if column.is_nested else column.view(-1)


def _lengths(column: torch.Tensor) -> list[int]:
    lengths: list[int] = (
        column.offsets().diff().tolist() if column.is_nested else [column.size(1)] * len(column)
    )
    return lengths


def _verify_batch(read: TensorDict, written: TensorDict) -> None:
    verify(sorted(read.keys()) == sorted(written.keys()), "the set of fields")
    for name, column in written.items():
        got = read.get(name)
        if isinstance(column, torch.Tensor):
            same_form = (got.dtype, _lengths(got)) == (column.dtype, _lengths(column))
            verify(same_form and torch.equal(_values(got), _values(column)), name)
        else:
            verify(got.tolist() == column.tolist(), name)


def _change(batch: TensorDict) -> None:
    for column in batch.values():
        if isinstance(column, torch.Tensor):
            _values(column).add_(1)


def _jagged(lengths: list[int], dtype: torch.dtype = torch.float32) -> torch.Tensor:
    offsets = torch.tensor([0, *lengths]).cumsum(0)
    values = (torch.rand(sum(lengths)) * 50_000).to(dtype)
    return torch.nested.nested_tensor_from_jagged(values, offsets)


def _round_trips(clock: Clock, batch: TensorDict) -> Rounds:
    for keys in _new_keys(len(batch)):
        _change(batch)
        clock("put", tq.kv_batch_put, keys, PARTITION, batch)
        _verify_batch(clock("get", tq.kv_batch_get, keys, PARTITION), batch)
        tq.kv_clear(keys, PARTITION)
        yield


def dense(clock: Clock, fields: int, rows: int, columns: int) -> Rounds:
    data = {f"dense_{field}": torch.rand(rows, columns) for field in range(fields)}
    return _round_trips(clock, TensorDict(data, batch_size=[rows]))


def mixed(clock: Clock, rows: int, columns: int) -> Rounds:
    """Jagged rows have up to `columns` numbers, and a text has the bytes of a dense row."""
    data = {}
    for field in range(3):
        data[f"dense_{field}"] = torch.rand(rows, columns)
        data[f"jagged_{field}"] = _jagged([random.randint(1, columns) for _ in range(rows)])
        texts = (random.randbytes(2 * columns).hex() for _ in range(rows))
        data[f"text_{field}"] = NonTensorStack(*texts)
    return _round_trips(clock, TensorDict(data, batch_size=[rows]))


def single_rows(clock: Clock, columns: int) -> Rounds:
    for keys in _new_keys(_CALLS_IN_A_ROUND):
        rows = {key: torch.rand(columns) for key in keys}
        for key, row in rows.items():
            clock("put", tq.kv_put, key, PARTITION, {"x": row})
        read = [clock("get", tq.kv_batch_get, key, PARTITION) for key in keys]
        for got, row in zip(read, rows.values(), strict=True):
            _verify_batch(got, TensorDict({"x": row[None]}, batch_size=[1]))
        tq.kv_clear(keys, PARTITION)
        yield


def _trajectories(rows: int) -> TensorDict:
    """What an agent loop writes: 12 tensors of a few hundred tokens, and 8 small objects."""
    prompts, responses = ([random.randint(64, most) for _ in range(rows)] for most in (512, 1024))
    both = [prompt + response for prompt, response in zip(prompts, responses, strict=True)]
    data = {"prompts": _jagged(prompts, torch.int64)}
    for name in ("input_ids", "attention_mask", "positions"):
        data[name] = _jagged(both, torch.int64)
    for name in ("responses", "response_mask", "loss_mask"):
        data[name] = _jagged(responses, torch.int64)
    for name in ("log_probs", "entropy", "values", "rewards", "advantages"):
        data[name] = _jagged(responses)
    objects: list[dict[str, Any]] = [
        {
            "uid": random.randbytes(16).hex(),
            "data_source": "arithmetic",
            "agent": "single_turn",
            "turns": random.randint(1, 9),
            "score": random.random(),
            "raw_prompt": [{"role": "user", "content": random.randbytes(200).hex()}],
            "reward_model": {"style": "rule", "ground_truth": str(random.random())},
            "metrics": {"generate_seconds": random.random(), "tool_calls": row},
        }
        for row in range(rows)
    ]
    for name in objects[0]:
        data[name] = NonTensorStack(*(row[name] for row in objects))
    return TensorDict(data, batch_size=[rows])


def rollout(clock: Clock, rows: int) -> Rounds:
    batch = _trajectories(rows)
    cells = {
        name: _values(column).split(_lengths(column))
        if isinstance(column, torch.Tensor)
        else column.tolist()
        for name, column in batch.items()
    }
    samples = [{name: column[row] for name, column in cells.items()} for row in range(rows)]
    tags = [{"status": "finished", "step": 1, "length": len(row["input_ids"])} for row in samples]

    async def put_all(keys: list[str]) -> None:
        await asyncio.gather(*map(tq.async_kv_put, keys, [PARTITION] * rows, samples, tags))

    with closing(asyncio.new_event_loop()) as loop:
        for keys in _new_keys(rows):
            _change(batch)
            clock("put", loop.run_until_complete, put_all(keys))
            _verify_batch(clock("get", tq.kv_batch_get, keys, PARTITION), batch)
            stored = tq.kv_list(PARTITION)[PARTITION]
            verify([stored[key] for key in keys] == tags, "the tags")
            tq.kv_clear(keys, PARTITION)
            yield


def take(clock: Clock, rows: int, count: int) -> Rounds:
    """Times `get_meta`, which chooses the rows and consumes them."""
    client, partition = tq.get_client(), f"backlog-{rows}"
    for numbers in torch.arange(rows).split(_ROWS_IN_A_FILLING_PUT):
        client.put(TensorDict({"x": numbers}, batch_size=[len(numbers)]), partition_id=partition)
    try:
        while True:
            taken = [
                clock("take", client.get_meta, ["x"], count, partition, task_name="train")
                for _ in range(_CALLS_IN_A_ROUND)
            ]
            read = client.get_data(tq.BatchMeta.concat(taken))["x"].flatten().tolist()
            verify(read == list(range(count * _CALLS_IN_A_ROUND)), "the rows taken")
            client.reset_consumption(partition)
            yield
    finally:
        client.clear_partition(partition)


def _init(order: Order) -> Figures:
    """A job calls it once, so it has only the one figure."""
    clock, config = Clock(), OmegaConf.create(order["setup"]["config"])
    time.sleep(_RAY_SETTLING_SECONDS)
    clock("init", tq.init, config)
    time.sleep(_RAY_SETTLING_SECONDS)
    seconds = {"init": clock.seconds["init"][0]}
    used = memory.Gauge().used_bytes() - order["idle_bytes"]
    return Figures(cold_seconds=seconds, steady_seconds=seconds, peak_bytes=used)


def main() -> None:
    order = timing.read_order()
    assert ("tensorferry" in tq.__file__.split("/")[-5:]) == order["ours"], tq.__file__
    random.seed(0)
    torch.manual_seed(0)
    ray.init(**order["setup"]["ray"])
    order["jobs"].pop("init", None)
    figures = {"init": _init(order)}
    workloads = (dense, mixed, single_rows, rollout, take)
    figures |= timing.run(order, {workload.__name__: workload for workload in workloads})
    tq.close()
    timing.answer(order, figures)


if __name__ == "__main__":
    main()
