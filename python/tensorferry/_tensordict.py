"""TensorDicts, to and from columns. Imported only once tensordict is in use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict, TensorDictBase


def cells_of(column: Any) -> list[Any] | None:
    """A value for each row of an entry that is no tensor, or None if it has no rows."""
    if not isinstance(column, (TensorDictBase, NonTensorData)) or not column.batch_size:
        return None
    if isinstance(column, (NonTensorStack, NonTensorData)):
        return list(column.tolist())
    return list(column.unbind(0))


def from_columns(columns: Mapping[str, Any], rows: int) -> TensorDict:
    entries = {name: _entry(column) for name, column in columns.items()}
    return TensorDict(entries, batch_size=[rows])


def _entry(column: Any) -> Any:
    if isinstance(column, np.ndarray):
        return torch.from_numpy(column)
    if not isinstance(column, list):
        return column
    if not column:
        return NonTensorData(None, batch_size=[0])
    if all(isinstance(cell, TensorDict) for cell in column):
        return TensorDict.maybe_dense_stack(column)
    return NonTensorStack(*(NonTensorData(cell) for cell in column))
