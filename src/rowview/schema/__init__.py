"""What data is: types, schemas, and batches of flat buffers."""

from rowview.schema.batch import Batch
from rowview.schema.buffers import Buffers, Dense, Ragged, Sparse, Text
from rowview.schema.on_gpu import OnGpu
from rowview.schema.schema import Column, Schema
from rowview.schema.types import TEXT, VARIABLE, Key, Type, Vector

__all__ = [
    "TEXT",
    "VARIABLE",
    "Batch",
    "Buffers",
    "Column",
    "Dense",
    "Key",
    "OnGpu",
    "Ragged",
    "Schema",
    "Sparse",
    "Text",
    "Type",
    "Vector",
]
