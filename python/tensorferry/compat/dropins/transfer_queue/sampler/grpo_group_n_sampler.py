"""The sampler that keeps a prompt's responses together."""

from typing import Any

from .base import BaseSampler, Choice


class GRPOGroupNSampler(BaseSampler):
    """Hands out only whole groups: `n_samples_per_prompt` rows with consecutive ids."""

    def __init__(self, n_samples_per_prompt: int = 1) -> None:
        super().__init__()
        if n_samples_per_prompt < 1:
            raise ValueError(f"n_samples_per_prompt must be positive, not {n_samples_per_prompt}")
        self.n_samples_per_prompt = n_samples_per_prompt

    def sample(
        self,
        ready_indexes: list[int],
        batch_size: int,
        task_name: str = "",
        partition_id: str = "",
        *args: Any,
        **kwargs: Any,
    ) -> Choice:
        rank, index = kwargs.get("dp_rank"), kwargs.get("batch_index")
        batches = {} if rank is None else self._batches(partition_id, task_name, rank)
        if index not in batches and (rows := self._whole_groups(ready_indexes, batch_size)):
            batches[index] = (rows, list(rows))
        choice: Choice = batches.get(index, ([], []))
        return choice

    def _whole_groups(self, ready: list[int], count: int) -> list[int]:
        """The first `count` rows that form whole groups, or none if there are too few."""
        size = self.n_samples_per_prompt
        if count % size:
            raise ValueError(f"batch_size {count} is no multiple of n_samples_per_prompt {size}")
        rows: list[int] = []
        group: list[int] = []
        for row in sorted(ready):
            if len(rows) == count:
                break
            if group and row != group[-1] + 1:
                group.clear()
            group.append(row)
            if len(group) == size:
                rows += group
                group.clear()
        return rows if len(rows) == count else []
