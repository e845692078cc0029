"""Rows as the sparse text of LIBSVM or libffm."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from rowview.errors import DataError, SchemaError
from rowview.schema import Batch, Column, Dense, Key, Text, matrices
from rowview.schema.arrow_arrays import to_buffers
from rowview.schema.buffers import offsets_of
from rowview.schema.schema import as_names
from rowview.schema.types import TEXT, describe, is_integer, is_number, is_numeric, width
from rowview.views.plan import Plan
from rowview.views.running import map_batches


@dataclass(frozen=True)
class _Feature:
    """A column, what comes before each of its items, and the index of its first slot."""

    name: str
    prefix: str
    first: int


def write(
    plan: Plan,
    file: IO[bytes],
    label: str,
    features: str | Sequence[str] | None,
    qid: str | None,
    base: int,
    has_fields: bool,
) -> None:
    schema = plan.schema
    qid = qid or ("qid" if "qid" in schema and "qid" not in as_names(features or ()) else None)
    for name, fits in ((label, is_number), (qid, is_integer)):
        if name is not None and not (fits(type := schema[name].type) or isinstance(type, Key)):
            raise SchemaError(f"Column {name!r} is {describe(type)}. Make numbers of it first.")
    scalars = [label] if qid is None else [label, qid]
    names = (
        [n for n in schema.names if n not in scalars] if features is None else as_names(features)
    )
    sizes = [_size(schema[name]) for name in names]
    firsts = offsets_of(np.array(sizes, np.int64))[:-1].tolist()
    fields = [str(i) for i in range(len(names))]
    if has_fields and all(re.fullmatch(r"field_\d+", name) for name in names):
        # These came from a libffm file, so their slots already are its indices.
        fields, firsts = [name.removeprefix("field_") for name in names], [0] * len(names)
    parts = [
        _Feature(name, f" {field}:" if has_fields else " ", first + base)
        for name, field, first in zip(names, fields, firsts, strict=True)
    ]
    lines = partial(_lines, scalars=scalars, features=parts)
    for text in map_batches(plan, [*scalars, *names], lines, title="Writing"):
        file.write(text)


def _size(column: Column) -> int:
    if isinstance(column.type, Key):
        return column.type.count or 0
    if not is_numeric(column.type):
        raise SchemaError(
            f"Column {column.name!r} is {describe(column.type)}, and features are numbers, keys "
            "or vectors of numbers. Encode it, or name the others in features=."
        )
    return width(column.type) or 0


def _lines(batch: Batch, scalars: Sequence[str], features: Sequence[_Feature]) -> memoryview:
    parts: list[pa.Array | str] = []
    for name, prefix in zip(scalars, ("", " qid:"), strict=False):
        if (array := batch.arrow(name)).null_count:
            raise DataError(f"Column {name!r} has a null, which this format cannot hold.")
        parts += [prefix, _spelled(array)]
    for feature in features:
        rows = _matrix(batch, feature.name)
        slots = _spelled(pa.array(rows.indices.astype(np.int64) + feature.first))
        items = _joined(feature.prefix, slots, ":", _spelled(pa.array(rows.data)))
        lists = pa.LargeListArray.from_arrays(rows.indptr.astype(np.int64), items)
        parts.append(pc.binary_join(lists, pa.scalar("", TEXT)))
    text = to_buffers(_joined(*parts, "\n"), TEXT)
    assert isinstance(text, Text)
    return text.data.data


def _matrix(batch: Batch, name: str) -> sp.csr_array:
    """A column with its slots in order, as LIBSVM requires. A key is one slot that holds 1."""
    type = batch.schema[name].type
    if isinstance(type, Key):
        keys = batch.get(name, Dense).values
        known = keys[keys >= 0]
        parts = np.ones(len(known), np.int8), known, offsets_of(keys >= 0)
        return sp.csr_array(parts, shape=(len(keys), type.count))
    rows = matrices.to_csr(matrices.as_sparse(batch[name])).copy()
    rows.sum_duplicates()
    return rows


def _spelled(numbers: pa.Array) -> pa.Array:
    return (numbers.cast(pa.int8()) if numbers.type == pa.bool_() else numbers).cast(TEXT)


def _joined(*parts: pa.Array | str) -> pa.Array:
    texts = (pa.scalar(part, TEXT) if isinstance(part, str) else part for part in (*parts, ""))
    return pc.binary_join_element_wise(*texts)
