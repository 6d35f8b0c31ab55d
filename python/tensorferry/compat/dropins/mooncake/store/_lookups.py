"""The calls that look objects up and remove them."""

from __future__ import annotations

import re
from enum import Enum

from tensorferry.integrations._cache import ByteCache

from ._calls import Calls, or_code
from ._codes import INVALID_PARAMS, OBJECT_NOT_FOUND, OK


class ReplicaStatus(Enum):
    """An object is seen only once it is whole, so there is no other status."""

    COMPLETE = 3


class ReplicaDescriptor:
    """Says which tier has an object. It stands for all the copies, and gives no address."""

    status = ReplicaStatus.COMPLETE

    def is_memory_replica(self) -> bool:
        return True

    def is_disk_replica(self) -> bool:
        return False

    def is_local_disk_replica(self) -> bool:
        return False


class Lookups(Calls):
    def is_exist(self, key: str) -> int:
        """1 if the key has a value, 0 if not, or an error code."""
        return self.batch_is_exist([key])[0]

    def batch_is_exist(self, keys: list[str]) -> list[int]:
        """`is_exist` for each key."""
        return [min(size or 0, 1) for size in self._sizes(keys)]

    def get_size(self, key: str) -> int:
        """The size of the value in bytes, or an error code."""
        return self._sizes([key])[0] or OBJECT_NOT_FOUND

    def get_replica_desc(self, key: str) -> list[ReplicaDescriptor]:
        """One descriptor if the key has a value, and otherwise none."""
        return self.batch_get_replica_desc([key]).get(key, [])

    def batch_get_replica_desc(self, keys: list[str]) -> dict[str, list[ReplicaDescriptor]]:
        """`get_replica_desc` for each key that has a value."""
        found = zip(keys, self.batch_is_exist(keys), strict=True)
        return {key: [ReplicaDescriptor()] for key, exists in found if exists == 1}

    def remove(self, key: str, force: bool = False) -> int:
        """Removes an object. Reads under way finish safely, so `force` is never needed."""
        return self.batch_remove([key])[0]

    def batch_remove(self, keys: list[str], force: bool = False) -> list[int]:
        """`remove` for each key."""

        def remove(cache: ByteCache, names: list[str], _: list[int]) -> list[int | None]:
            return [OK if was_there else None for was_there in cache.remove(names)]

        return or_code(self._for_valid_keys(keys, remove), OBJECT_NOT_FOUND)

    def remove_by_regex(self, regex_pattern: str, force: bool = False) -> int:
        """Removes the objects whose keys hold a match, and returns their number."""
        try:
            matches = re.compile(regex_pattern).search
        except re.error:
            return INVALID_PARAMS

        def remove(cache: ByteCache) -> int:
            matching = list(filter(matches, cache.keys()))
            return sum(cache.remove(matching)) if matching else 0

        return self._run_or_code(remove)

    def remove_all(self, force: bool = False) -> int:
        """Removes every object of this tenant, and returns their number."""
        return self.remove_by_regex("")
