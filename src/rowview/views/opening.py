"""The two ways to make a view: `read` for files and `view` for what Python holds."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from rowview.compute.files import PathLike
from rowview.views import formats
from rowview.views.frames import Query, Table
from rowview.views.store import Stored
from rowview.views.tables import to_table
from rowview.views.view import View


def read(path: PathLike | Iterable[PathLike], **options: Any) -> View:
    """A lazy view of a file, of the files that a glob matches, or of a list of files.

    The extension names the format. Only what is needed to learn the schema is read now.
    """
    return View(formats.read(path, **options))


def view(data: Any, names: Sequence[str] = ()) -> View:
    """A view of a Polars, pandas or Arrow table, a dict of columns, a matrix or a sequence.

    Memory is shared with `data` wherever the layout allows. A LazyFrame runs once, when rows are
    first pulled, and is kept. `names` names the columns of data that has no names of its own.
    """
    if isinstance(data, View):
        return data
    if isinstance(data, pl.LazyFrame):
        query = Query(data)
        return View(Stored(query, query.schema.names))
    return View(Table(to_table(data, [names] if isinstance(names, str) else names)))
