"""Errors that name a row by its position, which a user can find, and not by its id."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np

from rowview.compute.settings import using
from rowview.errors import DataError
from rowview.views.plan import Plan
from rowview.views.running import stream


class RowError(DataError):
    """`RowError(before, row_id, after)` reads "{before} row {row_id}{after}"."""

    def __str__(self) -> str:
        return "{} row {}{}".format(*self.args)


@contextmanager
def rows_located_in(plan: Plan) -> Iterator[None]:
    """Restate a `RowError` with the row's position in `plan`. Only an error costs a look for it."""
    try:
        yield
    except RowError as error:
        before, row_id, after = error.args
        position = _position(plan, row_id)
        row = f"with id {row_id}" if position is None else position
        raise DataError(str(RowError(before, row, after))) from None


def _position(plan: Plan, row_id: int) -> int | None:
    start = 0
    # This may be one of a pool's threads.
    with using(threads=1), closing(stream(plan, [])) as batches:
        for batch in batches:
            if len(found := np.flatnonzero(batch.row_ids == row_id)):
                return start + int(found[0])
            start += len(batch)
    return None
