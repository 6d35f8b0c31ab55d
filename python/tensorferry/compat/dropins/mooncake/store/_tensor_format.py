"""A tensor as an object: a header, then its elements. The layout is Mooncake's."""

from __future__ import annotations

import ctypes
import math
import os
import struct
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ._codes import logger

if TYPE_CHECKING:
    import torch

_MOST_AXES = 8
# Magic, version, header size, dtype, axes, whether it is a shard, flags, data offset, data size.
_FRONT = struct.Struct("<4sHHiiIIQQ")
_SHAPE = struct.Struct(f"<{_MOST_AXES}q")
# The number of splits, and of the first: kind, rank, number of shards, axis, and a shard's length.
_SPLIT = struct.Struct("<I4xi4xiii4xq96x")
_MAGIC, _VERSION, _TENSOR_PARALLEL = b"NOOM", 1, 1
HEADER_BYTES = _FRONT.size + 2 * _SHAPE.size + _SPLIT.size

# In the order of their codes.
_DTYPES = """
    float32 float64 int8 uint8 int16 uint16 int32 uint32 int64 uint64 bool float16 bfloat16
    float8_e4m3fn float8_e5m2
""".split()


class Shard(NamedTuple):
    rank: int
    shards: int
    axis: int
    whole_shape: tuple[int, ...]


class Header(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...]

    @property
    def data_bytes(self) -> int:
        return int(math.prod(self.shape) * self.dtype.itemsize)


def is_storable(tensor: Any) -> bool:
    """If it is not, this logs why."""
    import torch

    if not isinstance(tensor, torch.Tensor):
        logger.error("tensorferry: a %s is not a torch tensor", type(tensor).__name__)
    elif tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        logger.error("tensorferry: only a dense tensor with data can be stored")
    elif _name(tensor.dtype) not in _DTYPES:
        logger.error("tensorferry: %s is not among %s", tensor.dtype, ", ".join(_DTYPES))
    elif tensor.ndim > _MOST_AXES:
        logger.error("tensorferry: a tensor has at most %d axes, not %d", _MOST_AXES, tensor.ndim)
    else:
        return True
    return False


def header_of(tensor: torch.Tensor, shard: Shard | None = None) -> np.ndarray:
    dtype, is_shard = _DTYPES.index(_name(tensor.dtype)), shard is not None
    front = (_MAGIC, _VERSION, HEADER_BYTES, dtype, tensor.ndim, is_shard, 0, HEADER_BYTES)
    split = bytes(_SPLIT.size)
    if shard:
        length = tensor.shape[shard.axis]
        split = _SPLIT.pack(1, _TENSOR_PARALLEL, shard.rank, shard.shards, shard.axis, length)
    shapes = (shard.whole_shape if shard else tensor.shape, tensor.shape)
    padded = (_SHAPE.pack(*shape, *[-1] * (_MOST_AXES - len(shape))) for shape in shapes)
    return np.frombuffer(_FRONT.pack(*front, tensor.nbytes) + b"".join(padded) + split, np.uint8)


def parse(start: np.ndarray, object_bytes: int) -> Header | None:
    """None unless `start` begins a tensor whose object has just that size."""
    import torch

    if min(len(start), object_bytes) < HEADER_BYTES:
        return None
    magic, version, _, dtype, axes, _, _, offset, size = _FRONT.unpack_from(start.data)
    is_known = (magic, version, offset) == (_MAGIC, _VERSION, HEADER_BYTES)
    if not (is_known and 0 <= dtype < len(_DTYPES) and 0 <= axes <= _MOST_AXES):
        return None
    shape = _SHAPE.unpack_from(start.data, _FRONT.size + _SHAPE.size)[:axes]
    header = Header(getattr(torch, _DTYPES[dtype]), shape)
    is_whole = min(shape, default=0) >= 0 and header.data_bytes == size == object_bytes - offset
    return header if is_whole else None


def tensor_in(value: np.ndarray) -> torch.Tensor | None:
    """The tensor over an object's bytes. It is a copy only if its elements are not aligned."""
    import torch

    if (header := parse(value, len(value))) is None:
        return None
    data = value[HEADER_BYTES:]
    if not len(data):
        return torch.empty(header.shape, dtype=header.dtype)
    if data.ctypes.data % header.dtype.itemsize:
        data = data.copy()
    return torch.from_numpy(data).view(header.dtype).reshape(header.shape)


def host_memory_at(address: int, size: int) -> np.ndarray | None:
    """The bytes at an address, or None if the CPU cannot read them."""
    if size < 1 or not all(map(_is_readable, (address, address + size - 1))):
        return None
    interface = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _is_readable(address: int) -> bool:
    """The kernel reports a fault where the process would die of it."""
    if not 0 < address < 1 << 63:
        return False
    reader, writer = os.pipe()
    try:
        return os.write(writer, (ctypes.c_char * 1).from_address(address)) == 1
    except OSError:
        return False
    finally:
        os.close(reader)
        os.close(writer)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
