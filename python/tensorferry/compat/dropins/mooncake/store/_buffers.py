"""Memory that callers get from the module: results of `get_buffer`, and room of their own."""

from __future__ import annotations

import mmap
import os
from pathlib import Path

import numpy as np

from ._codes import INTERNAL_ERROR, OK, logger


class BufferHandle(np.ndarray):
    """A value's bytes, for `memoryview`, `bytes` or `frombuffer`. They last as long as it does.

    It is an array only because a class cannot export a buffer by itself before Python 3.12.
    """

    __eq__ = object.__eq__
    __ne__ = object.__ne__
    __hash__ = object.__hash__  # type: ignore[assignment]

    def ptr(self) -> int:
        """The address of the first byte."""
        return self.ctypes.data

    def size(self) -> int:  # type: ignore[override]
        """The number of bytes."""
        return self.nbytes

    def __bool__(self) -> bool:
        return self.nbytes > 0

    def __repr__(self) -> str:
        return f"<BufferHandle of {self.nbytes} bytes>"

    __str__ = __repr__


# As in Mooncake, memory outlives the allocator that it came from.
_ALLOCATED: dict[int, mmap.mmap] = {}


class MooncakeHostMemAllocator:
    """Hands out zeroed pages of this process. SGLang keeps its host cache in them."""

    def alloc(self, size: int) -> int:
        """The address of `size` new bytes."""
        try:
            pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError) as error:
            raise RuntimeError(f"cannot map {size} bytes: {error}") from error
        address = np.frombuffer(pages, np.uint8).ctypes.data
        _ALLOCATED[address] = pages
        return address

    def free(self, address: int) -> int:
        """Undoes `alloc`."""
        if (pages := _ALLOCATED.pop(address, None)) is None:
            return INTERNAL_ERROR
        pages.close()
        return OK


def bind_to_numa_node(node: int) -> None:
    """Keeps this thread, and those that it starts, on one NUMA node, whose memory they then use."""
    try:
        cores = Path(f"/sys/devices/system/node/node{node}").glob("cpu[0-9]*")
        os.sched_setaffinity(0, [int(core.name.removeprefix("cpu")) for core in cores])
    except OSError:
        logger.error("tensorferry: NUMA node %s has no core that this process may use", node)
