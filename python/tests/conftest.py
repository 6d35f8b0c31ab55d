import os
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

import pytest

import tensorferry

# A developer's own cluster must not receive the tests' rows.
for name in [name for name in os.environ if name.startswith("TENSORFERRY_")]:
    del os.environ[name]
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
_paths = [str(Path(tensorferry.__file__).parent.parent), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _paths))


@pytest.fixture(scope="session")
def served_address():
    """A cluster of two units in a process of its own."""
    program = """
        import sys, tensorferry
        with tensorferry.Node.serve(memory="1GiB", units=2) as node:
            print(node.address, flush=True)
            sys.stdin.read()
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as node:
        yield node.stdout.readline().strip()


def _emptied_after_use(address, transport):
    with tensorferry.connect(address, transport=transport, timeout=30) as client:
        yield client
    with tensorferry.connect(address) as cleaner:
        for partition in cleaner.partitions():
            cleaner.clear_partition(partition)


@pytest.fixture
def client(served_address):
    yield from _emptied_after_use(served_address, None)


@pytest.fixture(params=["shm", "zmq"])
def each_transport(served_address, request):
    yield from _emptied_after_use(served_address, request.param)


@pytest.fixture
def run_python(tmp_path):
    """Runs a program in a new interpreter, and returns what it printed."""

    def run(program, *arguments):
        script = tmp_path / f"program_{uuid.uuid4().hex}.py"
        script.write_text(textwrap.dedent(program))
        command = [sys.executable, script, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=100, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
