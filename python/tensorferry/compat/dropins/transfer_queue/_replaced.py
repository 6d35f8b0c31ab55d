"""The error for the parts of TransferQueue that tensorferry replaces."""

from typing import NoReturn


def refuse(name: str) -> NoReturn:
    raise ImportError(
        f"{name} belongs to TransferQueue's own controller and storage plug-ins, which tensorferry "
        "replaces. Call transfer_queue.init(), or go back to the original with "
        "`python -m tensorferry.compat disable`."
    )
