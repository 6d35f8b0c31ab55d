"""`python -m tensorferry.compat path|enable|disable`."""

import argparse
import sys

from . import disable, enable, path

PROGRAM = "python -m tensorferry.compat"


def main() -> int:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        description="Run programs written for TransferQueue or Mooncake Store on tensorferry.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("path", help="print the folder to put first on PYTHONPATH")
    commands.add_parser("enable", help="use the drop-ins in this whole Python environment")
    commands.add_parser("disable", help="go back to whatever is installed")
    command = parser.parse_args().command

    try:
        if command == "path":
            print(path())
        elif command == "enable":
            print(f"transfer_queue and mooncake.store now come from tensorferry ({enable()})")
        else:
            print("the drop-ins are off" if disable() else "the drop-ins were not enabled")
    except OSError as error:
        print(f"error: cannot change this environment: {error}", file=sys.stderr)
        if command == "enable":
            print(f'instead: export PYTHONPATH="$({PROGRAM} path):$PYTHONPATH"', file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
