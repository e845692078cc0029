"""A column in a GPU's memory. Whatever cannot use it there gets a copy, without knowing."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rowview.errors import import_extra
from rowview.schema.buffers import Buffers, Dense


@dataclasses.dataclass(slots=True)
class OnGpu:
    """`buffers` holds CuPy arrays. Only `Dense` ones can be sliced, taken from and joined."""

    buffers: Any

    @staticmethod
    def of(buffers: Buffers) -> "OnGpu":
        cp = import_extra("cupy", "gpu")
        return OnGpu(_each(buffers, lambda array: cp.asarray(np.ascontiguousarray(array))))

    def to_host(self) -> Buffers:
        return _each(self.buffers, lambda array: array.get())

    def __len__(self) -> int:
        return len(self.buffers)

    def __getitem__(self, rows: Any) -> "OnGpu":
        return OnGpu(_each(self.buffers, lambda array: array[rows]))

    def take(self, positions: Any) -> "OnGpu":
        return self[import_extra("cupy", "gpu").asarray(np.asarray(positions))]

    @staticmethod
    def concat(parts: Sequence[Dense]) -> "OnGpu":
        cp = import_extra("cupy", "gpu")
        values = cp.concatenate([part.values for part in parts])
        if all(part.valid is None for part in parts):
            return OnGpu(Dense(values))
        valid = [cp.ones(p.values.shape, bool) if p.valid is None else p.valid for p in parts]
        return OnGpu(Dense(values, cp.concatenate(valid)))


def is_dense_on_gpu(column: object) -> bool:
    return type(column) is OnGpu and type(column.buffers) is Dense


def _each(buffers: Any, change: Callable[[Any], Any]) -> Any:
    """The same layout, with each of its arrays changed."""
    if dataclasses.is_dataclass(buffers):
        fields = (getattr(buffers, field.name) for field in dataclasses.fields(buffers))
        layout: Any = type(buffers)
        return layout(*(_each(field, change) for field in fields))
    return change(buffers) if hasattr(buffers, "flags") and buffers.ndim else buffers
