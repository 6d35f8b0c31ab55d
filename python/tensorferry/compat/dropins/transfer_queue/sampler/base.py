"""What every sampler has."""

from abc import ABC, abstractmethod
from typing import Any

# The rows to hand out, and the rows to mark as consumed.
Choice = tuple[list[int], list[int]]


class BaseSampler(ABC):
    """Subclass this and write `sample`. It runs in the process that calls `get_meta`."""

    def __init__(self) -> None:
        # Batches already chosen, by partition, task, data-parallel rank and batch index.
        # Subclasses in users' programs read and write this by name.
        self._states: dict[Any, Any] = {}

    @abstractmethod
    def sample(
        self, ready_indexes: list[int], batch_size: int, *args: Any, **kwargs: Any
    ) -> Choice:
        """Returns the rows to hand out and the rows that this task shall not be offered again.

        The keyword arguments are the caller's `sampling_config`, and `partition`.
        """
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> Choice:
        return self.sample(*args, **kwargs)

    def has_cached_result(
        self, partition_id: str, task_name: str, sampling_config: dict[str, Any] | None = None
    ) -> bool:
        """Whether this rank's batch is already chosen, and so needs no ready rows."""
        config = sampling_config or {}
        rank = config.get("dp_rank")
        batches = self._states.get(partition_id, {}).get(task_name, {}).get(rank, ())
        return rank is not None and config.get("batch_index") in batches

    def clear_cache(self, partition_id: str) -> None:
        """Forgets the batches chosen from a partition."""
        self._states.pop(partition_id, None)

    def save_checkpoint(self) -> dict[str, Any]:
        """The state that `load_checkpoint` takes."""
        return {"_states": self._states}

    def load_checkpoint(self, state: dict[str, Any]) -> None:
        """Takes up a state from `save_checkpoint`."""
        self._states = state["_states"]

    def _batches(self, partition_id: str, task_name: str, rank: int) -> dict[Any, Any]:
        tasks = self._states.setdefault(partition_id, {})
        batches: dict[Any, Any] = tasks.setdefault(task_name, {}).setdefault(rank, {})
        return batches
