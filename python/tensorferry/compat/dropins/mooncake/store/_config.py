"""The options of a put."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import tensorferry


class SoftPinAction(IntEnum):
    PRESERVE = 0
    ENABLE = 1
    DISABLE = 2


class ObjectDataType(IntEnum):
    UNKNOWN = 0
    KVCACHE = 1
    TENSOR = 2
    WEIGHT = 3
    SAMPLE = 4
    ACTIVATION = 5
    GRADIENT = 6
    OPTIMIZER_STATE = 7
    METADATA = 8
    GENERAL = 9


@dataclass(slots=True)
class ReplicateConfig:
    """`with_hard_pin` keeps an object from being evicted, and `data_type` is only a label.

    A put is refused if it sets any other. There is no `group_ids`: engines look for that name to
    learn whether they may use groups.
    """

    with_hard_pin: bool = False
    replica_num: int = 1
    nof_replica_num: int = 0
    dfs_replica_num: int = 0
    with_soft_pin: bool = False
    soft_pin_action: SoftPinAction = SoftPinAction.PRESERVE
    soft_pin_ttl_ms: int | None = None
    preferred_segment: str = ""
    preferred_segments: list[str] = field(default_factory=list)
    preferred_nof_segments: list[str] = field(default_factory=list)
    prefer_alloc_in_same_node: bool = False
    data_type: ObjectDataType = ObjectDataType.UNKNOWN


_DEFAULTS = ReplicateConfig()
_REFUSED = (
    "replica_num",
    "preferred_segment",
    "preferred_segments",
    "prefer_alloc_in_same_node",
    "with_soft_pin",
    "soft_pin_action",
    "soft_pin_ttl_ms",
    "nof_replica_num",
    "preferred_nof_segments",
    "dfs_replica_num",
)


def put_options(config: ReplicateConfig | None) -> dict[str, Any]:
    """The arguments of `put_from` that do what `config` asks."""
    if config is None:
        return {}
    for name in _REFUSED:
        if (value := getattr(config, name)) != (default := getattr(_DEFAULTS, name)):
            raise tensorferry.InvalidInputError(
                f"ReplicateConfig.{name} = {value!r} is not supported; leave it at {default!r}"
            )
    return {"pin": config.with_hard_pin}
