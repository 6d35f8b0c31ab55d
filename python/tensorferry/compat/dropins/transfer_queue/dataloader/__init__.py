"""Reading a task's batches through torch's data loading."""

from .streaming_dataloader import StreamingDataLoader
from .streaming_dataset import StreamingDataset

__all__ = ["StreamingDataLoader", "StreamingDataset"]
