import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import tensorferry
from tensorferry import compat

WHERE = "import importlib.util as u; print(u.find_spec('transfer_queue').origin)"


@pytest.fixture
def python(tmp_path):
    """A new environment with stand-ins for the originals, which can import tensorferry."""
    venv.create(tmp_path)
    (packages,) = tmp_path.glob("lib/*/site-packages")
    for name in ("transfer_queue/__init__.py", "mooncake/__init__.py", "mooncake/engine.py"):
        (packages / name).parent.mkdir(exist_ok=True)
        (packages / name).write_text("original = True")
    folders = [str(Path(tensorferry.__file__).parents[1]), *sys.path]
    (packages / "outer.pth").write_text("\n".join(set(folders) - {str(compat.path())}))

    def python(*arguments, **environment):
        clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [tmp_path / "bin/python", *arguments]
        return subprocess.check_output(command, env=clean | environment, text=True).strip()

    return python


def test_the_printed_path_wins_over_an_installed_original(python):
    folder = python("-m", "tensorferry.compat", "path")
    assert "site-packages/transfer_queue" in python("-c", WHERE)
    assert python("-c", WHERE, PYTHONPATH=folder) == f"{folder}/transfer_queue/__init__.py"


def test_enable_and_disable_switch_a_whole_environment_and_can_be_repeated(python):
    for command in ("enable", "enable", "disable", "disable"):
        python("-m", "tensorferry.compat", command)
        assert python("-c", WHERE).startswith(str(compat.path())) == (command == "enable")


def test_mooncakes_other_modules_stay_the_originals_and_its_store_needs_no_torch(python):
    program = (
        "import sys, mooncake.engine as e, mooncake.store as s; "
        "print(e.original, 'dropins' in s.__file__, 'torch' in sys.modules)"
    )
    assert python("-c", program, PYTHONPATH=str(compat.path())) == "True True False"
