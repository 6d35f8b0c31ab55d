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
    """How a put keeps its objects: how many copies, on which segments, and with which pin.

    A put is refused if it sets `prefer_alloc_in_same_node`, or an option of `nof` or `dfs`. There
    is no `group_ids`: engines look for that name to learn whether they may use groups.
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


_SOFT_PIN_MS = 30 * 60 * 1000
_LONGEST_SOFT_PIN_MS = 24 * 60 * 60 * 1000
_DEFAULTS = ReplicateConfig()
_REFUSED = (
    "prefer_alloc_in_same_node",
    "nof_replica_num",
    "preferred_nof_segments",
    "dfs_replica_num",
)


def put_options(config: ReplicateConfig | None) -> dict[str, Any]:
    """The arguments of `put_from` that do what `config` asks."""
    if config is None:
        return {}
    for name in _REFUSED:
        if getattr(config, name) != (default := getattr(_DEFAULTS, name)):
            raise _refusal(config, name, f"is not supported; leave it at {default!r}")
    if config.replica_num < 1:
        raise _refusal(config, "replica_num", "must be 1 or more")
    return {
        "pin": config.with_hard_pin,
        "soft_pin": _soft_pin_seconds(config),
        "replicas": config.replica_num,
        "min_replicas": 1,
        "prefer_nodes": list(filter(None, [config.preferred_segment, *config.preferred_segments])),
    }


def _soft_pin_seconds(config: ReplicateConfig) -> float | None:
    action, time_ms = config.soft_pin_action, config.soft_pin_ttl_ms
    if action not in tuple(SoftPinAction):
        raise _refusal(config, "soft_pin_action", "is not a SoftPinAction")
    if config.with_soft_pin and action == SoftPinAction.DISABLE:
        raise _refusal(config, "with_soft_pin", "does not go with SoftPinAction.DISABLE")
    if config.with_soft_pin or action == SoftPinAction.ENABLE:
        if time_ms is not None and not 0 <= time_ms <= _LONGEST_SOFT_PIN_MS:
            raise _refusal(config, "soft_pin_ttl_ms", "must be from 0 to 24 hours")
        return (_SOFT_PIN_MS if time_ms is None else time_ms) / 1000
    if time_ms is not None:
        raise _refusal(config, "soft_pin_ttl_ms", "needs SoftPinAction.ENABLE")
    return 0 if action == SoftPinAction.DISABLE else None


def _refusal(config: ReplicateConfig, name: str, why: str) -> tensorferry.InvalidInputError:
    value = getattr(config, name)
    return tensorferry.InvalidInputError(f"ReplicateConfig.{name} = {value!r} {why}")
