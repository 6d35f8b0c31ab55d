"""The second path at which programs find `StorageKeyNotFoundError`."""

from . import StorageKeyNotFoundError, __getattr__

__all__ = ["StorageKeyNotFoundError", "__getattr__"]
