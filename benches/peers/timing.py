"""Times the rounds of a workload, inside a program."""

import gc
import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from . import memory

T = TypeVar("T")

_FEWEST_STEADY_ROUNDS = 3


class Figures(TypedDict):
    cold_seconds: dict[str, float]
    """The first of each call."""
    steady_seconds: dict[str, float]
    """The median of each call, from the third round on."""
    peak_bytes: int


class Order(TypedDict):
    """What a program is told."""

    ours: bool
    setup: dict[str, Any]
    jobs: dict[str, tuple[str, dict[str, int]]]
    """For each row, its workload and sizes."""
    seconds: float
    idle_bytes: int
    """The memory in use before this side started anything."""
    answer_file: str


class Clock:
    def __init__(self) -> None:
        self.seconds: dict[str, list[float]] = defaultdict(list)

    def __call__(self, name: str, call: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        start = time.perf_counter()
        result = call(*args, **kwargs)
        self.seconds[name].append(time.perf_counter() - start)
        return result


# A workload makes its data, and yields after each round. A round writes new bytes under new keys,
# reads them, checks them all and removes them.
Rounds = Iterator[None]
Workload = Callable[..., Rounds]


def verify(is_right: bool, what: str) -> None:
    if not is_right:
        raise SystemExit(f"error: {what} came back wrong")


def read_order() -> Order:
    order: Order = json.loads(sys.argv[1])
    return order


def run(order: Order, workloads: Mapping[str, Workload]) -> dict[str, Figures]:
    figures = {}
    for row, (workload, sizes) in order["jobs"].items():
        clock = Clock()
        figures[row] = _measure(order, clock, workloads[workload](clock, **sizes))
        gc.collect()
    return figures


def answer(order: Order, figures: dict[str, Figures]) -> None:
    Path(order["answer_file"]).write_text(json.dumps(figures))


def _measure(order: Order, clock: Clock, rounds: Rounds) -> Figures:
    next(rounds)
    cold = {name: seconds[0] for name, seconds in clock.seconds.items()}
    # Watching memory takes processor time, so that round's timings are dropped.
    peak_bytes = _peak_of(rounds) - order["idle_bytes"]
    clock.seconds.clear()
    end, done = time.monotonic() + order["seconds"], 0
    while done < _FEWEST_STEADY_ROUNDS or time.monotonic() < end:
        next(rounds)
        done += 1
    steady = {name: statistics.median(seconds) for name, seconds in clock.seconds.items()}
    return Figures(cold_seconds=cold, steady_seconds=steady, peak_bytes=peak_bytes)


def _peak_of(rounds: Rounds) -> int:
    command = [sys.executable, "-IS", memory.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as watcher:
        assert watcher.stdout
        watcher.stdout.readline()
        next(rounds)
        return int(watcher.communicate()[0])
