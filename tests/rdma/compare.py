"""Compares puts and gets over RDMA with perftest between the same two hosts: compare.py [--json]

Exits with 1 if either is below 0.8 of perftest. PROFILE=debug uses the build of `make test-rdma`.
"""

from __future__ import annotations

import json
import os
import statistics
import sys
from datetime import datetime, timezone
from typing import Any

from case import TESTS, programs
from cluster import PORT, Cluster, actor, clients
from hosts import Pair, until
from pair import two_hosts

MIB = 1 << 20
TARGET = 0.8
TOOLS = {"put": "ib_write_bw", "get": "ib_read_bw"}
MESSAGE_BYTES = (64 << 10, MIB, 8 * MIB)


def perftest(pair: Pair, tool: str, path: dict[str, Any], size: int, total: int) -> float:
    """Bytes per second from the first host, which issues the requests, as a client does."""
    port = PORT + 2
    flags = f"-F -p {port} -d {path['device']} -i {path['port']} -x {path['gid_index']}"
    flags += f" -m {path['mtu']} -s {size} -n {max(5, total // size)} --output=bandwidth"
    with pair.b.start(f"{tool} {flags}") as server:
        listening = f"ss -Htln 'sport = :{port}'"
        until(lambda: server.status is not None or pair.b.run(listening), f"{tool} to listen")
        if server.status is not None:
            raise AssertionError(str(server))
        return float(pair.a.run(f"{tool} {flags} {pair.b.address}").split()[-1]) * MIB


def measure(pair: Pair, program: str) -> dict[str, Any]:
    path = json.loads(pair.b.run(f"{program} devices --json"))["chosen"]
    fields, repeats = (1, 1) if pair.emulated else (9, 20)
    batch = fields * 32 * MIB
    total = batch * repeats
    # Both ends use the device that perftest is given.
    device = f'rdma = {{ device = "{path["device"]}", port = {path["port"]} }}'
    store = actor("store", "storage", "b", f"memory = {2 * batch + 16 * MIB}\n{device}")
    cluster = Cluster(pair, program, store + clients("rdma", more=device))
    rates: dict[str, list[float]] = {name: [] for name in [*TOOLS, *TOOLS.values()]}
    try:
        cluster.start("a", "b")
        # Each round tries another message size for perftest, which is credited with its best.
        for size in MESSAGE_BYTES:
            result = cluster.json(
                f"bench --rows 1024 --cols 8192 --fields {fields} --repeats {repeats}"
            )
            assert result["verified"] and {used["transport"] for used in result["links"]} == {
                "rdma"
            }
            for call, tool in TOOLS.items():
                rates[call].append(result["metrics"][f"{call}_bytes_per_second"]["value"])
                rates[tool].append(perftest(pair, tool, path, size, total))
                ours, theirs = (f"{rates[name][-1] / 1e6:.1f} MB/s" for name in (call, tool))
                print(f"{call} {ours}, {tool} -s {size} {theirs}", file=sys.stderr)
    finally:
        cluster.stop()
    figures = {}
    for call, tool in TOOLS.items():
        ours, theirs = statistics.median(rates[call]), max(rates[tool])
        figures[f"{call}_bytes_per_second"] = ours
        figures[f"{tool}_bytes_per_second"] = theirs
        figures[f"{call}_ratio"] = ours / theirs
    return {
        "format": 1,
        "benchmark": "rdma",
        "created": datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "config": {"device": path["device"], "emulated": pair.emulated, "batch_bytes": batch},
        "metrics": {name: {"value": value, "better": "higher"} for name, value in figures.items()},
        "links": result["links"],
        "verified": True,
    }


def main() -> int:
    debug = os.environ.get("PROFILE") == "debug"
    program = programs(TESTS if debug else "build --release --bin tensorferry")["tensorferry"]
    with two_hosts() as pair:
        result = measure(pair, program)
    figure = {name: metric["value"] for name, metric in result["metrics"].items()}
    as_json = "--json" in sys.argv[1:]
    text = sys.stderr if as_json else sys.stdout
    for call, tool in TOOLS.items():
        ours, theirs = (figure[f"{name}_bytes_per_second"] / 1e6 for name in (call, tool))
        verdict = "met" if ours / theirs >= TARGET else "missed"
        line = f"{call} {ours:9.1f} MB/s   {tool:11} {theirs:9.1f} MB/s   ratio {ours / theirs:.2f}"
        print(f"{line}   target {TARGET}: {verdict}", file=text)
    if pair.emulated:
        print("These come from emulation, and say nothing of a real card's speed.", file=text)
    if as_json:
        print(json.dumps(result, indent=2))
    return 0 if all(figure[f"{call}_ratio"] >= TARGET for call in TOOLS) else 1


if __name__ == "__main__":
    sys.exit(main())
