"""Batches of an exact size, in other libraries' containers.

Rows are converted in blocks of many batches, so that each batch costs only a slice a column.
"""

import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np
import scipy.sparse as sp

from rowview.compute.kernels import frozen
from rowview.compute.threads import ordered_map
from rowview.errors import DataError, ParameterError, SchemaError, import_extra, require_count
from rowview.schema import Batch, Key, Schema, Sparse
from rowview.schema.matrices import to_csr, to_numpy
from rowview.schema.on_gpu import is_dense_on_gpu
from rowview.schema.types import Type, is_numeric, is_text, is_time, item_of
from rowview.views.frames import to_polars
from rowview.views.passes import Broken, Pass
from rowview.views.running import in_multiples

Format: TypeAlias = Literal["arrow", "numpy", "polars", "torch"]
_Cutter: TypeAlias = Callable[[Batch, int], Iterator[Any]]

_LARGE = 4096  # rows in a batch that is worth joining on another thread


class Batches:
    """An iterator over one pass, which can say where it is."""

    def __init__(self, rows: Pass, size: int, format: Format) -> None:
        size, cut = require_count("size", size, 1), _cutter(format, rows.schema)
        self._pass, self._position = rows, rows.start
        self._batches: Generator[tuple[int, Any], None, None] | Broken = _cut(rows, size, cut)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            self._position, batch = next(self._batches)
        except StopIteration:
            raise
        except BaseException as error:
            self._batches = Broken(error)
            raise
        return batch

    def state(self) -> dict[str, Any]:
        """A few JSON values, from which `batches(state=)` goes on with the next batch."""
        return self._pass.state(self._position)

    def close(self) -> None:
        """Stop reading ahead."""
        self._batches.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _cut(rows: Pass, size: int, cut: _Cutter) -> Generator[tuple[int, Any], None, None]:
    """Each batch, after the count of rows up to its end."""
    start = rows.start
    with (
        closing(rows.batches()) as batches,
        closing(_joined(in_multiples(batches, size), size)) as blocks,
    ):
        for block in blocks:
            stop = start + len(block)
            yield from zip([*range(start + size, stop, size), stop], cut(block, size), strict=True)
            start = stop


def _joined(blocks: Iterator[list[Batch]], size: int) -> Generator[Batch, None, None]:
    if size >= _LARGE:
        return ordered_map(Batch.concat, blocks)
    return (Batch.concat(pieces) for pieces in blocks)


def _cutter(format: Format, schema: Schema) -> _Cutter:
    if format not in get_args(Format):
        raise ParameterError(f"format must be one of {get_args(Format)}, not {format!r}.")
    if format != "torch":
        return {"arrow": _record_batches, "polars": _frames, "numpy": _arrays}[format]
    for column in schema:
        type = column.type
        has_keys = isinstance(item_of(type), Key) and not getattr(type, "is_variable", False)
        if not (is_numeric(type) or has_keys or _stays_array(type)):
            raise SchemaError(
                f"A tensor holds numbers, keys and fixed vectors of them, not {column}. "
                "Encode that column, or name the others in columns=."
            )
    return partial(_tensors, import_extra("torch", "neural"))


def _record_batches(block: Batch, size: int) -> Iterator[Any]:
    whole = block.to_arrow()
    return (whole.slice(start, size) for start in range(0, len(block), size))


def _frames(block: Batch, size: int) -> Iterator[Any]:
    whole = to_polars(block.to_arrow())
    return (whole.slice(start, size) for start in range(0, len(block), size))


def _arrays(block: Batch, size: int) -> Iterator[dict[str, Any]]:
    whole = [(name, _matrix(block, name)) for name in block.columns]
    for start in range(0, len(block), size):
        rows = slice(start, start + size)
        yield {name: values[rows] for name, values in whole}


def _matrix(block: Batch, name: str) -> Any:
    if getattr(block.schema[name].type, "sparse", False):
        return to_csr(block.get(name, Sparse))
    return frozen(to_numpy(block, name))  # it may be the source's own memory, or a cache's


def _tensors(torch: Any, block: Batch, size: int) -> Iterator[dict[str, Any]]:
    if any(map(is_dense_on_gpu, block.columns.values())):
        yield from _gpu_tensors(torch, block, size)
        return
    names = [name for name in block.columns if not _stays_array(block.schema[name].type)]
    for arrays in _arrays(block, size):
        yield arrays | {name: _tensor(torch, name, arrays[name]) for name in names}


def _stays_array(type: Type) -> bool:
    """Torch has no tensors of text or times, which a loop still needs as ids."""
    return is_text(item_of(type)) or is_time(item_of(type))


def _gpu_tensors(torch: Any, block: Batch, size: int) -> Iterator[dict[str, Any]]:
    """Columns on the GPU reach torch through DLPack, and the others follow them there."""
    there = {n: block.on_gpu(n) for n, column in block.columns.items() if is_dense_on_gpu(column)}
    device = torch.from_dlpack(next(iter(there.values())).values).device
    # A copy, as the memory may be a user's frame.
    whole = {n: torch.from_dlpack(c.values.copy()) for n, c in there.items() if c.valid is None}
    others = _arrays(block.select(name for name in block.columns if name not in whole), size)
    for start, arrays in zip(range(0, len(block), size), others, strict=True):
        yield {
            name: whole[name][start : start + size]
            if name in whole
            else arrays[name]
            if _stays_array(block.schema[name].type)
            else _tensor(torch, name, arrays[name]).to(device)
            for name in block.columns
        }


def _tensor(torch: Any, name: str, values: Any) -> Any:
    """A tensor with memory of its own, as torch cannot make one read-only."""
    if isinstance(values, np.ndarray):
        if values.dtype == object:
            raise DataError(f"{name!r} has nulls, and integers too large for floats. Fill them.")
        return torch.from_numpy(values.copy())
    rows = sp.csr_array(values).sorted_indices()
    parts = map(torch.from_numpy, (rows.indptr, rows.indices, rows.data))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # "in beta state"
        return torch.sparse_csr_tensor(*parts, rows.shape, check_invariants=False)
