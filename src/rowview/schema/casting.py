"""Converting values to another type. What cannot be kept is an error, never a wrap-around."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from rowview.errors import DataError
from rowview.schema.arrow_arrays import to_buffers
from rowview.schema.arrow_types import conform, read_type, storage_type
from rowview.schema.types import Key, Type, describe, is_number, is_text


def cast(array: pa.Array, type: Type, what: str) -> pa.Array:
    """Scalars as `type`. Only a float may round. `what` names the values in errors."""
    array = conform(array, read_type(array.type))
    try:
        return _cast(array, type)
    except (pa.ArrowException, DataError) as error:
        raise DataError(f"{what} cannot be {describe(type)}: {error}") from None


def _cast(array: pa.Array, type: Type) -> pa.Array:
    stored = storage_type(type)
    to_float = pa.types.is_floating(stored)
    if is_text(array.type) and not is_text(type):
        array = _parsed(pl.Series(array).str.strip_chars().replace("", None), stored)
    elif pa.types.is_decimal(array.type) and to_float:
        array = pl.Series(array).cast(pl.Float64).to_arrow()  # Arrow's is not the nearest float
    elif pa.types.is_floating(array.type) and not to_float:
        array = pc.if_else(pc.is_nan(array), None, array)
    if to_float:
        return _floats(array, stored)
    result = array.cast(stored)
    if isinstance(type, Key):
        to_buffers(result, type)  # which checks the range
    elif stored == pa.bool_() and is_number(array.type):
        _refuse(array.filter(pc.not_equal(result.cast(pa.int8()), array.cast(pa.float64()))))
    return result


def _parsed(text: pl.Series, stored: pa.DataType) -> pa.Array:
    """Text as the widest numbers of a kind. Arrow would refuse "+5", and read "0xFF" as -1."""
    if pa.types.is_floating(stored):
        numbers = text.cast(pl.Float64, strict=False)
        infinite = text.filter(numbers.is_infinite())
        _refuse(infinite.filter(~infinite.str.contains("(?i)inf")).to_arrow())
    elif pa.types.is_integer(stored):
        numbers = text.cast(pl.UInt64 if stored == pa.uint64() else pl.Int64, strict=False)
    else:
        return text.to_arrow()
    if numbers.null_count() > text.null_count():
        _refuse(text.filter(numbers.is_null() & text.is_not_null()).to_arrow())
    return numbers.to_arrow()


def _floats(array: pa.Array, stored: pa.DataType) -> pa.Array:
    wide = array.cast(pa.float64(), safe=False)
    result = wide.cast(stored)
    if stored != pa.float64():
        before, after = (each.to_numpy(zero_copy_only=False) for each in (wide, result))
        _refuse(pa.array(before[np.isinf(after) & np.isfinite(before)]))
    return result


def _refuse(misfits: pa.Array) -> None:
    if len(misfits):
        raise DataError(f"it holds {misfits[0].as_py()!r:.60}.")
