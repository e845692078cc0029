"""The core serves a step that changes the number of rows, without knowing of it."""

from functools import partial

import numpy as np
import polars as pl

import rowview as rv
from rowview.compute.hashing import combine
from rowview.schema.buffers import offsets_of
from rowview.schema.types import is_integer
from rowview.steps.step import SeriesStep
from rowview.views.plan import Batchwise
from tests.support import Nearest


class Repeated(Batchwise):
    keeps_every_row = False

    def __init__(self, source, times):
        super().__init__(source, source.schema)
        self.times = times

    def bind(self, columns):
        return [*columns, self.times], partial(self.repeat, columns)

    def repeat(self, columns, batch):
        times = batch[self.times].values
        rows = np.repeat(np.arange(len(batch)), times)
        copies = batch.select(columns).take(rows)
        nth = np.arange(len(rows)) - offsets_of(times)[rows]
        return rv.Batch(self.schema, copies.columns, combine(copies.row_ids, nth.astype(np.uint64)))

    def __str__(self):
        return "repeat"


class Repeat(SeriesStep):
    """Gives each row as many times as a column says."""

    def __init__(self, columns):
        self.columns = columns

    def suits(self, type):
        return is_integer(type)

    def adds(self, inputs):
        return []

    def extend(self, rows, outputs):
        return rv.View(Repeated(rows.plan, self.columns))


FRAME = pl.DataFrame({"x": [0.0, 5, 1, 9], "times": [1, 0, 3, 200]})


def test_it_keeps_the_promises():
    rv.testing.check_step(Repeat("times"), FRAME, custom={"Repeat": Repeat})


def test_every_way_of_reading_sees_the_new_rows(tmp_path):
    expected = [0] + [1] * 3 + [9] * 200
    assert Repeat("times").fit_transform(FRAME)["x"].to_list() == expected
    with rv.using(batch_rows=1):
        rows = Repeat("times").fit_transform(rv.view(FRAME))
        rows.write(tmp_path / "rows.parquet")
        assert rv.read(tmp_path / "rows.parquet").to_numpy("x").tolist() == expected
        assert list(rows.head(3).rows("x")) == [(0,), (1,), (1,)]
        assert rows.count() == 204
        assert 80 < rows.split(0.5)[1].count() < 124


def test_y_follows_its_rows_through_a_chain():
    model = rv.chain(Repeat("times"), Nearest("x")).fit(FRAME, list("abab"))
    np.testing.assert_allclose(model[-1].means_, [[0.75], [9]])
