"""What both kinds of metadata do when they are cut up and joined."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

T = TypeVar("T")


def pick(items: Sequence[T], positions: Iterable[int]) -> list[T]:
    return list(map(items.__getitem__, positions))


def even_parts(size: int, parts: int) -> list[range]:
    """Cuts `range(size)` into parts that differ by at most one, the longer ones first."""
    short, longer = divmod(size, parts)
    edges = [part * short + min(part, longer) for part in range(parts + 1)]
    return list(map(range, edges, edges[1:]))


def merge_extra_info(infos: Iterable[dict[str, Any] | None]) -> dict[str, Any]:
    """All entries of all the dicts, which must agree wherever they share a name."""
    merged: dict[str, Any] = {}
    for info in infos:
        for name, value in (info or {}).items():
            if name not in merged:
                merged[name] = value
            elif not same(merged[name], value):
                raise ValueError(
                    f"extra_info[{name!r}] has conflicting values: {merged[name]!r} and {value!r}"
                )
    return merged


def same(one: Any, other: Any) -> bool:
    if type(one) is not type(other):
        return False
    if isinstance(one, torch.Tensor):
        return bool(torch.equal(one, other))
    if isinstance(one, np.ndarray):
        return np.array_equal(one, other)
    try:
        return bool(one == other)
    except Exception:  # A container of arrays has no single answer.
        return False
