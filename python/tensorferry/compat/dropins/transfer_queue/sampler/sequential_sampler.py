"""The default sampler."""

from typing import Any

from .base import BaseSampler, Choice


class SequentialSampler(BaseSampler):
    """Hands out each row once, oldest first."""

    def sample(
        self, ready_indexes: list[int], batch_size: int, *args: Any, **kwargs: Any
    ) -> Choice:
        return ready_indexes[:batch_size], ready_indexes[:batch_size]
