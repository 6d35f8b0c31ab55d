"""Storage is tensorferry's job, so only the error that programs catch lives here."""

from .._replaced import refuse

__all__ = ["StorageKeyNotFoundError"]


class StorageKeyNotFoundError(KeyError):
    """The metadata names a row or a cell that the store does not have."""


def __getattr__(name: str) -> object:
    if "Storage" in name:
        refuse(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
