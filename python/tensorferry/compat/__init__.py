"""Drop-ins that run programs written for TransferQueue or Mooncake Store on tensorferry."""

import sysconfig
from pathlib import Path

__all__ = ["disable", "enable", "path"]


def path() -> Path:
    """The folder that provides `transfer_queue` and `mooncake.store` when first on `sys.path`."""
    return Path(__file__).resolve().with_name("dropins")


def enable() -> Path:
    """Puts the drop-ins first for every later process of this environment.

    Returns the one file that this writes. Installed originals are left as they are.
    """
    # A plain path in a .pth file would go last, behind the originals.
    folder = ascii(str(path()))
    switch = _switch_file()
    switch.write_text(f"import sys; sys.path[:] = dict.fromkeys([{folder}, *sys.path])\n")
    return switch


def disable() -> bool:
    """Undoes `enable`, and says whether there was anything to undo."""
    try:
        _switch_file().unlink()
    except FileNotFoundError:
        return False
    return True


def _switch_file() -> Path:
    return Path(sysconfig.get_path("purelib"), "tensorferry-compat.pth")
