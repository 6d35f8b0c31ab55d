"""A `DataLoader` for batches that arrive already formed."""

from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader

from .streaming_dataset import Batch, StreamingDataset


class StreamingDataLoader(DataLoader[Batch]):  # type: ignore[misc]
    """Yields the dataset's `(TensorDict, BatchMeta)` pairs. The options are `DataLoader`'s."""

    dataset: StreamingDataset

    def __init__(
        self,
        dataset: StreamingDataset,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
    ) -> None:
        super().__init__(
            dataset,
            batch_size=None,
            num_workers=num_workers,
            collate_fn=collate_fn or _unchanged,
            pin_memory=pin_memory,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
        )

    def reset(self) -> None:
        """See `StreamingDataset.reset`."""
        self.dataset.reset()

    def step(self, partition_id: str) -> None:
        """See `StreamingDataset.step`."""
        self.dataset.step(partition_id)

    def get_buffer(self) -> list[Batch]:
        """The batches that this process has fetched since the last `step`."""
        return self.dataset.buffer


def _unchanged(batch: Any) -> Any:
    return batch
