"""Comparing Arrow tables of any types, with NaN equal to NaN and floats within a tolerance."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from rowview.views.store import only_chunk


def assert_same_rows(found: pa.Table, expected: pa.Table, tolerance: float = 0.0) -> None:
    assert found.schema == expected.schema, f"{found.schema} is not {expected.schema}"
    assert len(found) == len(expected), f"{len(found)} rows, not {len(expected)}"
    for name in expected.column_names:
        for ours, theirs in zip(_leaves(found[name]), _leaves(expected[name]), strict=True):
            if pa.types.is_floating(theirs.type):
                left, right = (part.to_numpy(zero_copy_only=False) for part in (ours, theirs))
                np.testing.assert_allclose(left, right, tolerance, tolerance, err_msg=name)
            else:
                assert ours.equals(theirs), f"Column {name!r} differs"


def assert_same_values(found: Any, expected: Any, tolerance: float) -> None:
    """Compare nested lists and dicts."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), f"{found} is not {expected}"
        found, expected = [found[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for ours, theirs in zip(found, expected, strict=True):
            assert_same_values(ours, theirs, tolerance)
    elif isinstance(expected, float) and isinstance(found, float):
        assert math.isclose(found, expected, rel_tol=tolerance, abs_tol=tolerance), (
            f"{found} is not {expected}"
        )
    else:
        assert found == expected, f"{found!r} is not {expected!r}"


def has_nan(column: pa.ChunkedArray) -> bool:
    floats = (leaf for leaf in _leaves(column) if pa.types.is_floating(leaf.type))
    return any(np.isnan(leaf.drop_null().to_numpy()).any() for leaf in floats)


def _leaves(array: pa.Array | pa.ChunkedArray) -> Iterator[pa.Array]:
    """The flat arrays that together say what a nested one holds."""
    if isinstance(array, pa.ChunkedArray):
        array = only_chunk(array)
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    yield array.is_valid()
    if isinstance(array, pa.StructArray):
        for field in array.flatten():
            yield from _leaves(field)
    elif isinstance(array, pa.LargeListArray | pa.FixedSizeListArray):
        if isinstance(array, pa.LargeListArray):
            yield array.value_lengths()
        yield from _leaves(array.flatten())
    else:
        yield array
