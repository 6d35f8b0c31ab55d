"""Descriptions of batches, which travel between workers in place of the data."""

from ._batch import BatchMeta
from ._keyed import KVBatchMeta
from ._schema import extract_field_schema

__all__ = ["BatchMeta", "KVBatchMeta", "extract_field_schema"]

# Pickles then name the public path.
BatchMeta.__module__ = KVBatchMeta.__module__ = __name__
