"""The `tensorferry` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's handler only sets a flag, which nothing reads while the command runs.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(sys.executable, sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
