"""Mooncake Store's object API, served by tensorferry."""

from ._config import ObjectDataType, ReplicateConfig, SoftPinAction
from ._store import MooncakeDistributedStore

__all__ = ["MooncakeDistributedStore", "ObjectDataType", "ReplicateConfig", "SoftPinAction"]
