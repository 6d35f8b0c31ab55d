import os
import subprocess
import sys
import textwrap

import pytest

from tensorferry import compat

sys.path.insert(0, str(compat.path()))


@pytest.fixture(autouse=True)
def _no_cluster_given(monkeypatch):
    for name in ("TENSORFERRY_ADDRESS", "TENSORFERRY_TOKEN", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def start():
    """Starts TransferQueue's drop-in on a small local cluster, and returns its config."""
    import transfer_queue as tq

    def start(own=None, **conf):
        return tq.init({"tensorferry": {"memory": "64MiB", **(own or {})}, **conf})

    yield start
    tq.close()


@pytest.fixture
def run_program():
    """Runs a program in another process that has the drop-ins, and returns what it printed."""

    def run(source, prefix=(), timeout=100):
        search = [str(compat.path()), *filter(None, [os.environ.get("PYTHONPATH")])]
        done = subprocess.run(
            [*prefix, sys.executable, "-c", textwrap.dedent(source)],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(search)},
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert done.returncode == 0, done.stderr[-4000:]
        return done.stdout.strip()

    return run
