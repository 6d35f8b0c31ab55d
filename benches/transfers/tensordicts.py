"""Times one TensorDict's put and get for each line of input: TRANSPORT FIELDS ROWS COLUMNS."""

import functools
import sys
import time

import torch
from tensordict import TensorDict

import tensorferry


@functools.cache
def connect(transport: str) -> tensorferry.Client:
    return tensorferry.connect(sys.argv[1], transport=transport)


@functools.lru_cache(1)
def batch_of(fields: int, rows: int, columns: int) -> TensorDict:
    return TensorDict({f"f{field}": torch.rand(rows, columns) for field in range(fields)}, [rows])


def round_trip(client: tensorferry.Client, batch: TensorDict) -> tuple[float, float]:
    client.clear_partition("large")
    batch.add_(1)
    keys = [f"row-{row}" for row in range(len(batch))]
    start = time.perf_counter()
    client.put(batch, keys=keys, partition="large")
    middle = time.perf_counter()
    read = client.get(keys, partition="large").to_tensordict()
    end = time.perf_counter()
    if not all(torch.equal(read[name], column) for name, column in batch.items()):
        raise SystemExit("the batch came back wrong")
    return middle - start, end - middle


if __name__ == "__main__":
    # torch's other threads would spin on into the timed calls.
    torch.set_num_threads(1)
    for transport, *shape in map(str.split, sys.stdin):
        print(*round_trip(connect(transport), batch_of(*map(int, shape))), flush=True)
