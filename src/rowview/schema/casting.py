"""Converting values to another type. What cannot be kept is an error, never a wrap-around."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowview.errors import DataError
from rowview.schema.arrow_arrays import to_buffers
from rowview.schema.arrow_types import conform, read_type, storage_type
from rowview.schema.types import Key, Type, describe, is_text


def cast(array: pa.Array, type: Type, what: str) -> pa.Array:
    """Scalars as `type`. Only a float may round. `what` names the values in errors."""
    array = conform(array, read_type(array.type))
    try:
        return _cast(array, type)
    except (pa.ArrowException, DataError) as error:
        raise DataError(f"{what} cannot be {describe(type)}: {error}") from None


def _cast(array: pa.Array, type: Type) -> pa.Array:
    stored = storage_type(type)
    if is_text(array.type) and not is_text(type):
        array = pc.utf8_trim_whitespace(array)
        array = pc.if_else(pc.equal(array, ""), None, array)
    elif pa.types.is_floating(array.type) and not pa.types.is_floating(stored):
        array = pc.if_else(pc.is_nan(array), None, array)
    if not pa.types.is_floating(stored):
        result = array.cast(stored)
        if isinstance(type, Key):
            to_buffers(result, type)  # which checks the range
        return result
    wide = array.cast(pa.float64(), safe=False)
    result = wide.cast(stored)
    if stored != pa.float64():
        before, after = (each.to_numpy(zero_copy_only=False) for each in (wide, result))
        if (lost := before[np.isinf(after) & np.isfinite(before)]).size:
            raise DataError(f"{lost[0]} is out of its range")
    return result
