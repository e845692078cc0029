import numpy as np
import pyarrow as pa
import pytest

from rowview.compute.cuda import by_lanes, closed_up, cp, to_gpu
from rowview.compute.kernels import body
from rowview.compute.lanes import WIDTH, load, maximum, splat, store, total
from rowview.schema import Batch, Column, Dense, OnGpu, Schema

pytestmark = pytest.mark.gpu


@body
def rectified_sum(values, start, stop):
    sums = splat(0, WIDTH)
    for at in range(start, stop, WIDTH):
        kept = maximum(load(values, at, WIDTH), splat(0, WIDTH))
        store(values, at, kept)
        sums += kept
    return total(sums)


def add_up(row, values, sums):
    sums[row] += rectified_sum(values, 32 * row, 32 * row + 32)
    values[32 * row] += values[32 * row + 3]  # which another lane has just stored


@pytest.mark.parametrize("width", [4, 16])
def test_the_threads_of_an_item_act_as_one(warps, width):
    values = np.random.default_rng(0).normal(size=(9, 32)).astype(np.float32)
    there, sums = to_gpu(values.ravel(), np.ones(9, np.float32))
    by_lanes(width)(add_up)(9, there, sums)
    expected = np.maximum(values, 0)
    np.testing.assert_allclose(sums.get(), 1 + expected.sum(axis=1), rtol=1e-6)
    expected[:, 0] += expected[:, 3]
    np.testing.assert_array_equal(there.get(), expected.ravel())


def test_gaps_between_rows_are_closed():
    offsets, places = closed_up(*to_gpu(np.array([1, 4, 4, 9]), np.array([3, 4, 5, 9])))
    assert (offsets.get().tolist(), places.get().tolist()) == ([0, 2, 2, 3, 3], [1, 2, 4])


def test_dense_columns_are_cut_and_joined_on_the_gpu():
    def batch(values, valid=None):
        column = OnGpu(Dense(cp.asarray(values), None if valid is None else cp.asarray(valid)))
        return Batch(Schema([Column("x", pa.int64())]), {"x": column}, np.arange(3, dtype="u8"))

    joined = Batch.concat([batch([1, 2, 3]).slice(1, 3), batch([4, 0, 6], [True, False, True])])
    taken = joined.take(np.array([4, 3, 0]))
    assert isinstance(taken.columns["x"], OnGpu)
    assert taken.arrow("x").to_pylist() == [6, None, 2]
