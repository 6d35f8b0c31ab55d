"""Requests a second for each core: `tensorferry load` against Locust's FastHttpUser.

Each drives one nginx from one thread, pinned to one core, with nginx on another. Both send a
unique X-Request-ID, and both counts are checked against nginx's log. A run of one second is
subtracted from a longer one, so that starting Python does not count against Locust.
"""

import argparse
import json
import os
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path

TARGET_RATIO = 5

NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid;
events {}
http {
  log_format ids '$http_x_request_id';
  access_log ids.log ids buffer=256k flush=100ms;
  keepalive_requests 100000000;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
  uwsgi_temp_path .; scgi_temp_path .;
  server { listen 127.0.0.1:PORT; return 200 ok; }
}
"""

LOCUSTFILE = """
import itertools
from locust import FastHttpUser, task

ids = itertools.count()

class User(FastHttpUser):
    @task
    def get(self):
        self.client.get("/", headers={"X-Request-ID": str(next(ids))})
"""

# Runs the load for some seconds, and returns the count of requests that the tool reports.
Tool = Callable[[int], int]


def output(core: int, *command: object) -> str:
    pinned = ["taskset", "-c", str(core), *map(str, command)]
    return subprocess.run(pinned, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def nginx(folder: Path, core: int) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "nginx.conf").write_text(NGINX_CONFIG.replace("PORT", str(port)))
    command = ["nginx", "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(["taskset", "-c", str(core), *command]) as server:
        try:
            while not (folder / "nginx.pid").exists():
                if server.poll() is not None:
                    sys.exit("nginx did not start")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(tool: Tool, seconds: int, log: Path) -> tuple[int, float]:
    """The requests of one run, and the processor time that it took."""
    log.write_bytes(b"")
    before = processor_seconds()
    requests = tool(seconds)
    used = processor_seconds() - before
    time.sleep(0.3)
    ids = log.read_bytes().split()
    if not requests == len(ids) == len(set(ids)):
        sys.exit(f"{requests} requests were reported; nginx has {len(ids)}, {len(set(ids))} unique")
    return requests, used


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tensorferry", help="a release build of the command")
    parser.add_argument("--users", type=int, default=32)
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    settings = parser.parse_args()
    users = settings.users
    os.environ["PATH"] += ":/usr/sbin"
    cores = sorted(os.sched_getaffinity(0))

    with tempfile.TemporaryDirectory() as name, nginx(folder := Path(name), cores[-1]) as url:
        (folder / "locustfile.py").write_text(LOCUSTFILE)

        def ours(seconds: int) -> int:
            load = [settings.tensorferry, "load", "--url", url, "--stage", f"{seconds}s:{users}"]
            result = json.loads(output(cores[0], *load, "--json", "--quiet"))
            return int(result["metrics"]["requests"]["value"])

        def locust(seconds: int) -> int:
            command = [sys.executable, "-m", "locust", "-f", folder / "locustfile.py", "-H", url]
            command += ["--headless", "-u", users, "-r", users, "-t", seconds, "--stop-timeout", 5]
            report = output(cores[0], *command, "--json", "--only-summary", "-L", "ERROR")
            return int(json.loads(report)[0]["num_requests"])

        rates: dict[str, list[float]] = {}
        for _ in range(settings.rounds):
            for tool_name, tool in {"tensorferry": ours, "locust": locust}.items():
                few, brief = measure(tool, 1, folder / "ids.log")
                many, long = measure(tool, 1 + settings.seconds, folder / "ids.log")
                by_clock, by_core = (many - few) / settings.seconds, (many - few) / (long - brief)
                rates.setdefault(f"{tool_name}_requests_per_second", []).append(by_clock)
                rates.setdefault(f"{tool_name}_requests_per_core_second", []).append(by_core)

    figures = {name: statistics.median(values) for name, values in rates.items()}
    figures["ratio_per_core"] = (
        figures["tensorferry_requests_per_core_second"] / figures["locust_requests_per_core_second"]
    )
    for name, value in figures.items():
        print(f"{name:40} {value:10.1f}", file=sys.stderr)
    met = figures["ratio_per_core"] >= TARGET_RATIO
    print(f"target {TARGET_RATIO} x for each core: {'met' if met else 'missed'}", file=sys.stderr)
    result = {
        "format": 1,
        "benchmark": "load-against-locust",
        "created": datetime.now(timezone.utc).isoformat(),
        "config": {"users": users, "seconds": settings.seconds},
        "metrics": {name: {"value": value, "better": "higher"} for name, value in figures.items()},
        "verified": True,
    }
    print(json.dumps(result, indent=2))
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
