import numpy as np
import pytest
import scipy.sparse as sp

import rowview as rv
from rowview.errors import ColumnNotFoundError, RowviewError, SchemaError

MATRIX = np.array([[0, 1.0, 0], [0, 0, 0], [2, 0, 3]])
ROWS = rv.view(
    {"n": [1, None, 3], "s": list("abc"), "dense": MATRIX, "sparse": sp.csr_array(MATRIX)}
)


def test_getters_follow_the_cursor_across_batches():
    with rv.using(batch_rows=2), ROWS.cursor(["n", "s"]) as cursor:
        number, text = cursor.getter("n", float), cursor.getter("s", str)
        assert cursor.position == -1
        found = [
            (cursor.position, cursor.row_id, number(), text())
            for _ in iter(cursor.move_next, False)
        ]
        assert found == [(0, 0, 1.0, "a"), (1, 1, None, "b"), (2, 2, 3.0, "c")]
        assert (cursor.move_next(), cursor.position) == (False, -1)
        with pytest.raises(RowviewError, match="not on a row"):
            number()


@pytest.mark.parametrize("column", ["dense", "sparse"])
def test_vectors_stay_valid_after_the_cursor_moves(column):
    with rv.using(batch_rows=2), ROWS.cursor() as cursor:
        vector = cursor.vector_getter(column, float)
        values = [vector() for _ in iter(cursor.move_next, False)]
    np.testing.assert_equal([value.dense() for value in values], MATRIX)


def test_a_wrong_column_or_type_fails_when_the_getter_is_made():
    with ROWS.cursor(["s"]) as cursor:
        with pytest.raises(ColumnNotFoundError):
            cursor.getter("n", int)
        with pytest.raises(SchemaError, match="s: text"):
            cursor.vector_getter("s", float)
