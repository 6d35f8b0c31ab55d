"""The entries of `BatchMeta.field_schema`."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDict

Field = dict[str, Any]
ROW_SHAPES = "per_sample_shapes"


def field(
    dtype: torch.dtype | None = None,
    shape: Sequence[int] | None = None,
    *,
    row_shapes: list[Any] | None = None,
    objects: bool = False,
) -> Field:
    nested = row_shapes is not None
    entry = {"dtype": dtype, "shape": shape, "is_nested": nested, "is_non_tensor": objects}
    return {**entry, ROW_SHAPES: row_shapes} if nested else entry


def shapes_of(entry: Field, rows: int) -> list[Any]:
    """One shape for each row."""
    shapes = entry.get(ROW_SHAPES)
    return [entry.get("shape")] * rows if shapes is None else list(shapes)


def extract_field_schema(data: TensorDict) -> dict[str, Field]:
    """The dtype and row shape of each field of a batch. A row of one number has shape `(1,)`."""
    rows = data.batch_size[0]
    if rows == 0:
        return {}
    return {name: _describe(name, column, rows) for name, column in data.items()}


def _describe(name: str, column: Any, rows: int) -> Field:
    is_tensor = isinstance(column, torch.Tensor)
    found = column.size(0) if is_tensor else len(column)
    if found != rows:
        raise ValueError(f"field {name!r} has {found} rows, but the batch has {rows}")
    if not is_tensor:
        return field(objects=True)
    if not column.is_nested:
        return field(column.dtype, column.shape[1:] or torch.Size([1]))
    shapes = _nested_shapes(column)
    return field(column.dtype, torch.Size(shapes[0]), row_shapes=shapes)


def _nested_shapes(column: Any) -> list[tuple[int, ...]]:
    if column.layout != torch.jagged:
        return [tuple(row.shape) for row in column.unbind()]
    # Unbinding a jagged tensor costs tens of microseconds a row; its offsets say the same.
    lengths = column.offsets().diff() if column.lengths() is None else column.lengths()
    sides = [
        [side] * len(lengths) if isinstance(side, int) else lengths.tolist()
        for side in column.shape[1:]
    ]
    return list(zip(*sides, strict=True))
