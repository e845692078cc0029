"""Whatever people hold in Python, as an Arrow table. Memory is shared where layouts agree."""

import sys
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from numbers import Number
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import scipy.sparse as sp

from rowview.errors import DataError, ParameterError, SchemaError
from rowview.schema import Dense, Vector
from rowview.schema.arrow_arrays import to_arrow
from rowview.schema.arrow_types import SparseType
from rowview.schema.matrices import from_csr
from rowview.schema.types import is_time
from rowview.views.frames import from_polars


def to_table(data: Any, names: Sequence[str] = ()) -> pa.Table:
    """A table with the data's own column names. Data that has none takes `names`, if they fit it.

    Otherwise a matrix of numbers is the vector column "features", any other matrix is "x0", "x1"
    and so on, and a sequence is "value".
    """
    if is_cudf(data):
        data = data.to_arrow()
    if isinstance(data, pl.DataFrame):
        if objects := [name for name, dtype in data.schema.items() if dtype == pl.Object]:
            raise SchemaError(f"The columns {objects} hold Python objects. Cast or drop them.")
        return from_polars(data)
    if is_pandas(data, "DataFrame"):
        if not _is_bare_frame(data):
            return _table([(str(name), column) for name, column in data.items()])
        data = data.to_numpy()
    if isinstance(data, Mapping) and not sp.issparse(data):  # a DOK matrix is a dict
        return _table([(str(name), column) for name, column in data.items()])
    if isinstance(data, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
        return pa.table(data)
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        found = dict.fromkeys(name for row in data for name in row)
        return _table([(str(name), [row.get(name) for row in data]) for name in found])
    is_column = isinstance(data, pl.Series | pa.Array | pa.ChunkedArray) or is_pandas(
        data, "Series"
    )
    if not is_column and hasattr(data, "__arrow_c_stream__"):
        return pa.table(data)
    return _unnamed(data, names)


def to_array(values: Any, name: str) -> pa.Array | pa.ChunkedArray:
    """One column. A matrix becomes a column of vectors."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, pl.Series):
        return to_table(values.to_frame())[0]
    if sp.issparse(values):
        return _sparse(values, name)
    values = _arraylike(values)
    if is_pandas(values, "Series") and hasattr(values, "sparse"):
        values = values.sparse.to_dense()
    if isinstance(values, np.ndarray) and values.dtype.kind == "c":
        raise DataError(f"Complex data not supported, and column {name!r} is complex.")
    try:
        if isinstance(values, np.ndarray) and values.ndim > 1:
            if values.dtype.kind not in "biuf":
                return pa.array(values.tolist())
            type = Vector(pa.from_numpy_dtype(values.dtype), values.shape[1:])
            valid = ~np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
            return to_arrow(Dense(np.asarray(values), valid), type)
        # pandas marks a missing value of any type with NaN, and so do arrays taken from it.
        is_float = isinstance(values, np.ndarray) and values.dtype.kind == "f"
        # Arrow builds views in blocks, but plain text in one buffer that it keeps doubling.
        is_text = isinstance(values, list) and isinstance(next(iter(values), None), str)
        array = pa.array(values, pa.string_view() if is_text else None, from_pandas=not is_float)
        if is_time(array.type) and getattr(values, "dtype", object) == object:  # noqa: E721
            _require_one_kind_of_time(values)
        return array
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError) as error:
        raise SchemaError(f"Column {name!r} must hold values of one type: {error}") from None


def matrix_width(data: Any) -> int | None:
    """The columns of a dense matrix without names, or of a list of equally long rows."""
    if isinstance(data, list | tuple):
        if not all(isinstance(row, list | tuple) for row in data):
            return None
        return widths.pop() if len(widths := set(map(len, data))) == 1 else None
    if is_cudf(data):
        return None
    if not hasattr(data, "__array__") or (
        hasattr(data, "__arrow_c_stream__") and not _is_bare_frame(data)
    ):
        return None
    return shape[1] if len(shape := np.asarray(data).shape) == 2 else None


def is_pandas(data: object, kind: str) -> bool:
    return "pandas" in sys.modules and isinstance(data, getattr(sys.modules["pandas"], kind))


def is_cudf(data: object) -> bool:
    cudf = sys.modules.get("cudf")
    return cudf is not None and isinstance(data, (cudf.DataFrame, cudf.Series))


def _is_bare_frame(data: Any) -> bool:
    """True for a pandas frame that only wraps a matrix."""
    return (
        is_pandas(data, "DataFrame")
        and data.dtypes.nunique() == 1
        and not any(isinstance(name, str) for name in data.columns)
    )


def _require_one_kind_of_time(values: Any) -> None:
    """Arrow would give every value the kind of the first, dropping hours or a zone."""
    times = (value for value in values if isinstance(value, date) and value == value)  # not NaT
    if len({isinstance(t, datetime) + bool(getattr(t, "tzinfo", None)) for t in times}) > 1:
        raise TypeError("it mixes dates, times with a zone or times without one.")


def _table(columns: list[tuple[str, Any]]) -> pa.Table:
    arrays = [to_array(values, name) for name, values in columns]
    names = [name for name, _ in columns]
    for name, array in zip(names, arrays, strict=True):
        if len(array) != len(arrays[0]):
            raise DataError(
                f"Column {name!r} has {len(array):,} rows, but {names[0]!r} has {len(arrays[0]):,}."
            )
    return pa.table(arrays, names)


def _unnamed(data: Any, names: Sequence[str]) -> pa.Table:
    if isinstance(data, list | tuple) and matrix_width(data) == len(names) > 1:
        return _table(list(zip(names, map(list, zip(*data, strict=True)), strict=True)))
    data = _arraylike(data)
    is_matrix = getattr(data, "ndim", 1) > 1
    if is_matrix and isinstance(data, np.ndarray) and data.ndim == 2:
        if len(names) == data.shape[1]:
            return _table(list(zip(names, data.T, strict=True)))
        if data.dtype.kind in "OSUT":
            return _table([(f"x{i}", column) for i, column in enumerate(data.T)])
    own = getattr(data, "name", None)
    default = own if own and isinstance(own, str) else "features" if is_matrix else "value"
    return _table([(names[0] if len(names) == 1 else default, data)])


def _arraylike(data: Any) -> Any:
    """Something with rows that Arrow can read. Equal rows of numbers make a matrix."""
    if is_pandas(data, "Index"):
        return data.to_series()
    if sp.issparse(data) or is_pandas(data, "Categorical") or hasattr(data, "__arrow_array__"):
        return data
    if isinstance(data, str | bytes | Mapping | set | frozenset) or not (
        hasattr(data, "__iter__") or hasattr(data, "__array__")
    ):
        raise ParameterError(
            f"Expected a frame, a matrix or a sequence of rows, not a {type(data).__name__}. "
            "Put a single value in a list, and open a file with rowview.read."
        )
    if hasattr(data, "__arrow_c_stream__") or isinstance(data, pa.Array | np.ma.MaskedArray):
        return data
    if hasattr(data, "__array__"):
        return np.asarray(data)
    rows = data if isinstance(data, list) else list(data)
    first = rows[0] if rows else None
    if isinstance(first, list | tuple | np.ndarray) and len(first) and isinstance(first[0], Number):
        try:
            matrix = np.array(rows)
        except ValueError:  # rows of several lengths
            return rows
        return matrix if matrix.dtype.kind in "biuf" else np.array(rows, object)
    return rows


def _sparse(matrix: Any, name: str) -> pa.Array:
    if matrix.ndim != 2 or matrix.dtype.kind == "c":
        raise DataError(f"Column {name!r} must be a real matrix with two dimensions.")
    item = pa.from_numpy_dtype(matrix.dtype)
    size = SparseType(item, matrix.shape[1]).size
    rows = sp.csr_array(matrix)
    try:
        rows.check_format()
    except ValueError as error:
        raise DataError(f"Column {name!r} is not a valid sparse matrix: {error}") from None
    return to_arrow(from_csr(rows), Vector(item, (size,), sparse=True))
