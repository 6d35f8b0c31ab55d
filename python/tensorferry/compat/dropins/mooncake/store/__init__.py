"""Mooncake Store's object API, served by tensorferry."""

from ._buffers import BufferHandle, MooncakeHostMemAllocator, bind_to_numa_node
from ._config import ObjectDataType, ReplicateConfig, SoftPinAction
from ._lookups import ReplicaDescriptor, ReplicaStatus
from ._store import MooncakeDistributedStore

__all__ = [
    "BufferHandle",
    "MooncakeDistributedStore",
    "MooncakeHostMemAllocator",
    "ObjectDataType",
    "ReplicaDescriptor",
    "ReplicaStatus",
    "ReplicateConfig",
    "SoftPinAction",
    "bind_to_numa_node",
]
