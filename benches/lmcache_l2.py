"""Runs `lmcache bench l2` on LMCache's Redis adapter and on tensorferry's plug-in.

It runs twice on each server. On a new one, the kernel must first clear every page that a store
fills. The second run replaces the same keys, and so reuses memory, as a cache that is full does.

Each figure is the best of all passes, and for Redis also of several settings. LMCache verifies the
bytes.
"""

from __future__ import annotations

import argparse
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from lmcache.cli.main import main as lmcache_command

OPERATIONS = ("Store", "Load")
COLUMNS = ("Store, new server", "Store, used server", "Load")
# For `zmq`, as multiples of Redis's speed.
TARGETS = {"Store, new server": 3.0, "Load": 1.2}
# The adapter's workers, and the server's I/O threads.
REDIS_SETTINGS = [(1, 1), (2, 1), (4, 1), (8, 2)]


@contextmanager
def serving(command: str) -> Iterator[int]:
    """Runs a server on a free port, which it puts in place of PORT."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [sys.executable if it == "python" else it for it in command.split()]
    arguments = [word.replace("PORT", str(port)) for word in words]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 30
            while not is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"this did not start: {command}")
                time.sleep(0.05)
            await_idle(psutil.Process(server.pid))
            yield port
        finally:
            server.terminate()


def await_idle(server: psutil.Process) -> None:
    """`--prefault` works in the background. It is given a minute."""
    for _ in range(300):
        if server.cpu_percent(0.2) < 10:
            return


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def measure(adapter: dict[str, Any], options: argparse.Namespace) -> dict[str, float]:
    """The GB/s of the median round, for stores and for loads."""
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        output = Path(folder, "result.json")
        sizes = f"--num-keys {options.keys} --data-size-kb {options.kib} --rounds {options.rounds}"
        rest = f"--no-skip-verify --quiet --format json --output {output}"
        lmcache_command(
            ["bench", "l2", "--l2-adapter", json.dumps(adapter), *sizes.split(), *rest.split()]
        )
        sections = json.loads(output.read_text())["metrics"].values()
    results = {it["operation"]: it for it in sections if it.get("operation") in OPERATIONS}
    if any(it["total_success"] != options.keys * options.rounds for it in results.values()):
        raise SystemExit(f"some keys failed on {adapter}")
    round_bytes = options.keys * options.kib * 1024
    return {name: round_bytes / it["duration_p50_ms"] / 1e6 for name, it in results.items()}


def measure_twice(adapter: dict[str, Any], options: argparse.Namespace) -> dict[str, float]:
    # A virtual machine may give idle memory back to its host, after which a first touch costs ten
    # times as much. So that no side pays for its place in the order, each finds it just used.
    np.ones(stored_bytes(options), np.uint8)
    new, used = measure(adapter, options), measure(adapter, options)
    speeds = (new["Store"], used["Store"], max(new["Load"], used["Load"]))
    return dict(zip(COLUMNS, speeds, strict=True))


def stored_bytes(options: argparse.Namespace) -> int:
    """Of all the rounds, the one that warms up too, and of one more for a replacement."""
    return int((options.rounds + 2) * options.keys * options.kib * 1024)


def one_pass(options: argparse.Namespace) -> Iterator[tuple[str, str, dict[str, float]]]:
    for workers, threads in REDIS_SETTINGS:
        redis = "redis-server --bind 127.0.0.1 --port PORT --appendonly no --save"
        threading = f"--io-threads {threads} --io-threads-do-reads yes"
        with serving(f"{redis} {threading}") as port:
            adapter = {"type": "resp", "host": "127.0.0.1", "port": port, "num_workers": workers}
            yield (
                "Redis",
                f"{workers} workers, {threads} I/O threads",
                measure_twice(adapter, options),
            )
    serve = f"python -m tensorferry serve --listen 127.0.0.1:PORT --memory {stored_bytes(options)}"
    for side in ("zmq", "zmq --prefault", "shm", "shm --prefault"):
        transport, _, flag = side.partition(" ")
        with serving(f"{serve} {flag}") as port:
            adapter = {
                "type": "native_plugin",
                "module_path": "tensorferry.integrations.lmcache",
                "class_name": "Connector",
                "adapter_params": {"address": f"127.0.0.1:{port}", "transport": transport},
            }
            yield side, "", measure_twice(adapter, options)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=32)
    parser.add_argument("--kib", type=int, default=4096, help="the size of each value")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--passes", type=int, default=3)
    options = parser.parse_args()

    best: dict[str, dict[str, float]] = {}
    for _ in range(options.passes):
        for side, setting, speeds in one_pass(options):
            print(f"{side:14} {setting:25}", *(f"{it:5.2f}" for it in speeds.values()), flush=True)
            so_far = best.get(side, speeds)
            best[side] = {name: max(speeds[name], so_far[name]) for name in COLUMNS}
    print(f"\n| Adapter | {' | '.join(COLUMNS)} |\n|---|---|---|---|")
    for side, speeds in best.items():
        cells = (f"{speeds[it]:.2f} GB/s, {speeds[it] / best['Redis'][it]:.2f}x" for it in COLUMNS)
        print(f"| {side} | {' | '.join(cells)} |")
    missed = [it for it, ratio in TARGETS.items() if best["zmq"][it] < ratio * best["Redis"][it]]
    for name in missed:
        print(f"{name}: zmq is under its target of {TARGETS[name]}x")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
