"""Which of a `BatchMeta`'s tags to send back.

Sending them all would undo what other workers set since they were read. So each row remembers, in
`_custom_backend_meta`, the tags as the store last had them.
"""

from __future__ import annotations

import pickle
from typing import Any

from ..metadata import BatchMeta
from ..metadata._common import same


def remember(meta: BatchMeta) -> None:
    if any(meta.custom_meta):
        # A deep copy, at a twentieth of the cost of `copy.deepcopy`.
        meta._custom_backend_meta = pickle.loads(pickle.dumps(meta.custom_meta))


def changed(meta: BatchMeta) -> list[dict[str, Any]] | None:
    if not any(meta.custom_meta):
        return None
    if not any(meta._custom_backend_meta):
        return meta.custom_meta
    return [
        {name: tag for name, tag in now.items() if name not in was or not same(was[name], tag)}
        for now, was in zip(meta.custom_meta, meta._custom_backend_meta, strict=True)
    ]
