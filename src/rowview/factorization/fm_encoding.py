"""A table's columns as a factorization machine's fields and slots."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
import pyarrow as pa

from rowview.compute.kernels import Array, frozen
from rowview.compute.threads import Team
from rowview.factorization.fm_columns import Categories, Numbers, Reader, SparseVectors
from rowview.factorization.fm_encoding_kernel import ENTRY, close_gaps, place
from rowview.factorization.fm_surveys import Survey, survey_for
from rowview.schema import Batch, Column, Key, Schema, Type, Vector
from rowview.schema.keys import KeyIndex
from rowview.schema.matrices import as_sparse, feature_names
from rowview.schema.types import is_category, is_integer, is_numeric, is_text, item_of

_READERS = {reader.__name__: reader for reader in (Categories, Numbers, SparseVectors)}


class Rows(NamedTuple):
    """Row r is `entries[offsets[r] : offsets[r + 1]]`."""

    offsets: Array
    entries: Array


def is_readable(type: Type) -> bool:
    if isinstance(type, Vector):
        return is_numeric(type) or _holds_categories(type)
    return is_category(type)


def _holds_categories(type: Type) -> bool:
    item = item_of(type)
    if is_text(item) or isinstance(item, Key):
        return True
    if isinstance(type, Vector) and not type.is_variable:
        return False
    return item == pa.bool_() or (isinstance(type, Vector) and is_integer(item))


class Encoding:
    """A reader for each column. Slot 0 is the intercept, then come the hashed slots, if any, and
    then each reader's own.

    Attributes:
        names: Each field's name.
        normalize: Whether every column is held to unit length, and the row divided by the root of
            the number of its fields.
    """

    def __init__(self, readers: Sequence[Reader], names: list[str], normalize: bool) -> None:
        self.readers, self.names, self.normalize = readers, names, normalize
        hashed = [r for r in readers if isinstance(r, Categories) and r.index is None]
        shared = max((2**reader.hash_bits for reader in hashed), default=0)
        self.bounds: list[int] = np.cumsum([0, 1 + shared, *(r.size for r in readers)]).tolist()
        starts = self.bounds[1:-1]
        self._firsts = [s if r.size else 1 for r, s in zip(readers, starts, strict=True)]
        units = sum(len(set(r.fields.tolist())) if isinstance(r, Numbers) else 1 for r in readers)
        self._scale = units**-0.5 if normalize else 1.0

    @classmethod
    def blank(
        cls, inputs: Schema, categorical: Collection[str], labels: Sequence[Any] | None,
        normalize: bool, hash_bits: int | None, min_frequency: int,
    ) -> Self:  # fmt: skip
        """An encoding that has seen no rows. `labels` names the field of each slot of a matrix."""
        readers: list[Reader] = []
        names: list[str] = []
        for column in inputs:
            name, type = column.name, column.type
            is_categories = name in categorical or _holds_categories(type)
            own, fields = [name], np.zeros(1, np.int32)
            if len(inputs) == 1 and isinstance(type, Vector) and not is_categories:
                own, fields = _fields_of_matrix(column, labels)
            fields, names = fields + len(names), names + own
            if is_categories:
                index = None if hash_bits else KeyIndex(item_of(type))
                readers.append(Categories(name, fields, index, hash_bits or 0, min_frequency))
            elif isinstance(type, Vector) and type.sparse:
                readers.append(SparseVectors(name, fields, np.zeros(type.size or 0)))
            else:
                width = (type.size or 0) if isinstance(type, Vector) else 1
                readers.append(Numbers(name, np.broadcast_to(fields, width).repeat(2)))
        return cls(readers, names, normalize)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        readers = [_READERS[kind](**values) for kind, values in state["readers"]]
        return cls(readers, state["names"], state["normalize"])

    @property
    def state(self) -> dict[str, Any]:
        """Plain values that a model file can hold."""
        readers = [(type(reader).__name__, dict(vars(reader))) for reader in self.readers]
        return {"readers": readers, "names": self.names, "normalize": self.normalize}

    @property
    def slots(self) -> int:
        return self.bounds[-1]

    def check(self, inputs: Schema) -> None:
        """Raise ValueError if an entry's slot or field could be out of range."""
        for reader, column in zip(self.readers, inputs, strict=True):
            fields = reader.fields
            in_range = fields.dtype == np.int32 and 0 <= fields.min() <= fields.max()
            if not (
                reader.name == column.name
                and reader.is_sound(column.type)
                and fields.ndim == 1
                and in_range
                and fields.max() < len(self.names)
            ):
                raise ValueError(f"the encoding of {column.name!r} does not fit it")

    def extended(self, batches: Iterable[Batch]) -> Self:
        """A copy that also knows the values in `batches`."""
        surveys = [survey_for(reader) for reader in self.readers]
        with Team() as team:
            shares = [surveys[i :: team.size] for i in range(min(team.size, len(surveys)))]
            for batch in batches:
                team.map(partial(_add_to_each, batch), shares)
        return type(self)([survey.reader() for survey in surveys], self.names, self.normalize)

    def finite(self, batch: Batch) -> Array:
        """Which rows hold no infinity, and no NaN in a sparse vector. Other NaN is missing."""
        finite = np.ones(len(batch), bool)
        for reader in self.readers:
            if isinstance(reader, Numbers):
                finite &= ~np.isinf(reader.numbers(batch)).any(axis=1)
            elif isinstance(reader, SparseVectors):
                rows = as_sparse(batch[reader.name])
                bad = np.flatnonzero(~np.isfinite(rows.values))
                finite[np.searchsorted(rows.offsets, bad, "right") - 1] = False
        return finite

    def encode(self, batch: Batch) -> Rows:
        columns = [reader.read(batch) for reader in self.readers]
        offsets = columns[0].offsets.astype(np.int64)
        for items in columns[1:]:
            offsets += items.offsets
        entries, ends = np.empty(offsets[-1], ENTRY), offsets[:-1].copy()
        for reader, first, items in zip(self.readers, self._firsts, columns, strict=True):
            place(
                frozen(items.offsets), frozen(items.slots), frozen(items.values),
                frozen(items.peaks), frozen(reader.fields), first, self._scale,
                items.to_unit and self.normalize, entries, ends,
            )  # fmt: skip
        close_gaps(offsets, ends, entries)
        used = entries[: offsets[-1]]
        return Rows(frozen(offsets), frozen(used.copy() if 2 * len(used) < len(entries) else used))

    def describe(self, inputs: Schema) -> pl.DataFrame:
        """A row for each field: its column, how it is read, and the slots that it has."""
        columns: list[str] = []
        kinds: list[str] = []
        slots: list[int] = []
        for reader in self.readers:
            own = reader.kinds(inputs[reader.name].type)
            columns += [reader.name] * len(own)
            kinds += own
            counts = np.unique_counts(reader.fields).counts.tolist()
            slots += counts if len(own) > 1 else [reader.size or self.bounds[1] - 1]
        return pl.DataFrame({"field": self.names, "column": columns, "kind": kinds, "slots": slots})


def _add_to_each(batch: Batch, surveys: list[Survey]) -> None:
    for survey in surveys:
        survey.add(batch)


def _fields_of_matrix(column: Column, labels: Sequence[Any] | None) -> tuple[list[str], Array]:
    """The fields of a model's only column, and the field of each of its slots, or one for all."""
    assert isinstance(column.type, Vector)
    if labels is not None:
        numbers: dict[Any, int] = {}
        fields = [numbers.setdefault(label, len(numbers)) for label in np.asarray(labels).tolist()]
        return list(map(str, numbers)), np.array(fields, np.int32)
    if column.type.sparse:
        return [column.name], np.zeros(1, np.int32)
    names = feature_names(column)
    return names, np.arange(len(names), dtype=np.int32)
