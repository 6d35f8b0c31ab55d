"""Moves tensors between the stages of LLM training and serving. Begin with `connect`."""

from ._client import AsyncClient, Client
from ._connect import connect, connect_async, start
from ._native import __version__
from ._node import Node
from ._queue import Progress, Ready
from ._results import Batch, Rows, Run
from .errors import (
    ClosedError,
    ConflictError,
    DamagedError,
    FullError,
    InvalidInputError,
    LimitExceededError,
    LostError,
    MissingFieldError,
    MissingRowError,
    OutcomeUnknownError,
    PickleRefusedError,
    StaleError,
    TensorferryError,
    TimedOutError,
    TransportUnusableError,
    UnauthorizedError,
    UnavailableError,
)

__all__ = [
    "AsyncClient",
    "Batch",
    "Client",
    "ClosedError",
    "ConflictError",
    "DamagedError",
    "FullError",
    "InvalidInputError",
    "LimitExceededError",
    "LostError",
    "MissingFieldError",
    "MissingRowError",
    "Node",
    "OutcomeUnknownError",
    "PickleRefusedError",
    "Progress",
    "Ready",
    "Rows",
    "Run",
    "StaleError",
    "TensorferryError",
    "TimedOutError",
    "TransportUnusableError",
    "UnauthorizedError",
    "UnavailableError",
    "__version__",
    "connect",
    "connect_async",
    "start",
]
