"""The sampler for tensor- and pipeline-parallel peers."""

from typing import Any

from .base import BaseSampler, Choice


class RankAwareSampler(BaseSampler):
    """Gives the same rows to all who ask with the same `dp_rank` and `batch_index`."""

    def sample(
        self,
        ready_indexes: list[int],
        batch_size: int,
        dp_rank: int,
        batch_index: int,
        task_name: str,
        partition_id: str,
        *args: Any,
        **kwargs: Any,
    ) -> Choice:
        if dp_rank < 0:
            raise ValueError(f"dp_rank must be 0 or more, not {dp_rank}")
        batches = self._batches(partition_id, task_name, dp_rank)
        if len(ready_indexes) >= batch_size:
            batches.setdefault(batch_index, ready_indexes[:batch_size])
        rows = batches.get(batch_index, [])
        return list(rows), list(rows)
