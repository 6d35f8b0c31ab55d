import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tensorferry
from tensorferry import compat

sys.path.insert(0, str(compat.path()))

# `make test-engines` installs what these import.
collect_ignore = [] if "ENGINES_FOLDER" in os.environ else ["engines"]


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
def node():
    with tensorferry.Node.serve(memory="16MiB") as node:
        yield node


@pytest.fixture
def open_store(node):
    """Sets up stores of Mooncake's drop-in on `node`."""
    from mooncake.store import MooncakeDistributedStore

    stores = []

    def open_store(segment=0, **settings):
        stores.append(store := MooncakeDistributedStore())
        arguments = ("localhost:1", "P2PHANDSHAKE", segment, 1 << 20, "tcp", "", node.address)
        assert store.setup(*arguments, **settings) == 0
        return store

    yield open_store
    for store in stores:
        store.close()


@pytest.fixture(scope="session")
def isolated():
    """The command that runs another on a host of its own, with a link to a second."""
    command = Path(__file__).parents[1] / "isolated"
    if subprocess.run([command, "true"], capture_output=True).returncode:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs iproute2 and the right to make a network namespace")
    return command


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
