"""Python objects as blobs.

| Encoding           | Bytes                                                                   |
|--------------------|-------------------------------------------------------------------------|
| `bytes`, `utf-8`   | Themselves. The extension handles these.                                |
| `pickle`           | A pickle, protocol 5.                                                   |
| `pickle+tensors.1` | Each tensor's raw bytes, then a pickle that refers to them by offset,   |
|                    | then that pickle's offset as 8 little-endian bytes. Each tensor, and    |
|                    | the whole, is padded to a multiple of 64 bytes.                         |
"""

from __future__ import annotations

import importlib
import io
import math
import pickle
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _arrays
from .errors import InvalidInputError, PickleRefusedError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._native import Blob, Buffer, Memory

_PICKLE = "pickle"
_WITH_TENSORS = "pickle+tensors.1"
_PROTOCOL = 5
_ALIGNMENT_BYTES = 64
_TRAILER_BYTES = 8
_ATOMS = frozenset({type(None), bool, int, float, str, bytes})

# The extension stores a tag that is no atom, or bytes that start like this, under this prefix.
_TAG_PREFIX = b"\x80tensorferry.pickle\x00"


def _attached(offset: int, dtype: str, shape: Sequence[int], was_numpy: bool) -> Any:
    """Names a raw tensor in a pickle. `_Unpickler` puts its own function in its place."""
    raise pickle.UnpicklingError("this pickle refers to tensors that lie outside it")


def _scalar(dtype: str, data: bytes) -> Any:
    return np.frombuffer(data, dtype)[0]


class _Attaching:
    """Makes a pickler leave tensors where they are, and note them in `parts`."""

    parts: list[bytes | Memory]
    offset = 0

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, (np.number, np.bool_)) and value.dtype.kind in "biufc":
            return _scalar, (value.dtype.str, value.tobytes())
        memory = _arrays.memory_of(value)
        if memory is None:
            inherited = getattr(super(), "reducer_override", None)
            return inherited(value) if inherited else NotImplemented
        _, _, dtype, shape, was_numpy = memory
        start, size = self.offset, math.prod(shape) * value.itemsize
        padding = -size % _ALIGNMENT_BYTES
        self.parts += (memory, bytes(padding))
        self.offset += size + padding
        return _attached, (start, dtype, tuple(shape), was_numpy)


class _Pickler(_Attaching, pickle.Pickler):
    pass


def _by_value_pickler() -> Any:
    """cloudpickle's pickler, which takes lambdas and local classes, if it is installed."""
    for module in ("cloudpickle", "ray.cloudpickle"):
        try:
            base = importlib.import_module(module).CloudPickler
        except ImportError:
            continue
        return type("_ByValuePickler", (_Attaching, base), {})
    return None


def _dump(kind: Any, value: Any) -> Blob:
    stream = io.BytesIO()
    pickler = kind(stream, _PROTOCOL)
    parts = pickler.parts = []
    pickler.dump(value)
    if not parts:
        return _PICKLE, [stream.getvalue()]
    stream.write(bytes(-(stream.tell() + _TRAILER_BYTES) % _ALIGNMENT_BYTES))
    stream.write(pickler.offset.to_bytes(_TRAILER_BYTES, "little"))
    return _WITH_TENSORS, [*parts, stream.getvalue()]


def encode_cell(value: Any) -> Memory | Blob:
    """What to store for one value."""
    if type(value) in _ATOMS:
        return _PICKLE, [pickle.dumps(value, _PROTOCOL)]
    if memory := _arrays.memory_of(value):
        return memory
    try:
        try:
            return _dump(_Pickler, value)
        except (pickle.PicklingError, AttributeError):
            if not (by_value := _by_value_pickler()):
                raise
            return _dump(by_value, value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InvalidInputError(f"cannot store a {type(value).__name__}: {error}") from error


def encode_tag(value: Any) -> Any:
    """What to store for a tag that the controller has no type for."""
    # Samplers and filters read numbers at the controller, and lengths often come from numpy.
    if isinstance(value, np.generic) and value.dtype.kind in "bif" and value.itemsize <= 8:
        return value.item()
    try:
        return _TAG_PREFIX + pickle.dumps(value, _PROTOCOL)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InvalidInputError(f"a {type(value).__name__} cannot be a tag: {error}") from error


class _Unpickler(pickle.Unpickler):
    decoder: Decoder
    data: NDArray[np.uint8]

    def find_class(self, module: str, name: str) -> Any:
        # Each answer is a new function, since a pickle can set attributes on what it is given.
        if (module, name) == (__name__, "_attached"):
            data, wanted = self.data, self.decoder.arrays
            return lambda offset, dtype, shape, was_numpy: _arrays.make(
                data, dtype, shape, _arrays.gives_torch(wanted, was_numpy), offset
            )
        if (module, name) == (__name__, "_scalar"):
            return lambda dtype, data: _scalar(dtype, data)
        if self.decoder.allow_pickle:
            return super().find_class(module, name)
        if (module, name) == ("builtins", "complex"):
            return complex
        raise PickleRefusedError(
            f"a value needs {module}.{name}, and this client has allow_pickle=False"
        )


class Decoder:
    """Turns stored cells and tags back into values. The extension calls these methods."""

    __slots__ = ("allow_pickle", "arrays", "pickled")

    def __init__(self, allow_pickle: bool, arrays: _arrays.Library | None = None) -> None:
        self.allow_pickle = allow_pickle
        self.arrays = arrays
        self.pickled = pickle.loads if allow_pickle else self._load

    def tensor(self, buffer: Buffer, dtype: str, shape: Sequence[int], was_numpy: bool) -> Any:
        as_torch = _arrays.gives_torch(self.arrays, was_numpy)
        return _arrays.make(np.asarray(buffer), dtype, shape, as_torch)

    def blob(self, buffer: Buffer, encoding: str) -> Any:
        """An encoding that another client made up comes back as bytes."""
        data = np.asarray(buffer)
        if encoding != _WITH_TENSORS:
            return data.tobytes()
        start = int.from_bytes(data[-_TRAILER_BYTES:].tobytes(), "little")
        return self._load(data[start:].tobytes(), data)

    def _load(self, pickled: bytes, data: NDArray[np.uint8] | None = None) -> Any:
        unpickler = _Unpickler(io.BytesIO(pickled))
        unpickler.decoder = self
        unpickler.data = np.empty(0, np.uint8) if data is None else data
        return unpickler.load()
