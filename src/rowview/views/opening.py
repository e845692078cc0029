"""The ways to make a view: of files, of a database, and of what Python holds."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from rowview.compute.files import PathLike
from rowview.views import formats, sql
from rowview.views.frames import Query, Table
from rowview.views.store import Stored
from rowview.views.tables import is_cudf, to_table
from rowview.views.view import View


def read(path: PathLike | Iterable[PathLike], **options: Any) -> View:
    """A lazy view of a file, a folder, the files that a glob matches, or a list of those.

    The extension names the format, unless `format=` does. Only what is needed to learn the schema
    is read now. docs/files.md lists each format's options, and an error names the one it needs.
    """
    return View(formats.read(path, **options))


def read_sql(
    query: str | None = None,
    connection: Any = None,
    *,
    parameters: Sequence[Any] | Mapping[str, Any] = (),
    table: str | Sequence[str] | None = None,
    types: Mapping[str, Any] | None = None,
) -> View:
    """A lazy view of a query's result, from SQLite or PostgreSQL.

    Another run of a query may give other rows. So it is streamed once, when rows are first pulled,
    and kept: in memory within the budget, and on disk past it.

    Args:
        connection: A SQLite file, a `sqlite:///` or `postgresql://` address, or an open `sqlite3`
            or ADBC connection.
        parameters: Values that the driver binds: to `?` or `:name` in SQLite, `$1` in PostgreSQL.
        table: A name, or a (schema, name) pair, to read whole instead of a query. It is quoted.
        types: Types for some columns, by name.
    """
    result = sql.source(query, connection, parameters, table, types)
    return View(Stored(result, result.schema.names))


def view(data: Any, names: Sequence[str] = ()) -> View:
    """A view of a Polars, pandas, cuDF or Arrow table, a dict of columns, a matrix or a sequence.

    Memory is shared with `data` wherever the layout allows. A LazyFrame runs once, when rows are
    first pulled, and is kept. `names` names the columns of data that has no names of its own.
    """
    if isinstance(data, View):
        return data
    if isinstance(data, pl.LazyFrame):
        query = Query(data)
        return View(Stored(query, query.schema.names))
    names = [names] if isinstance(names, str) else names
    if is_cudf(data):
        from rowview.views.cudf_frames import CudfTable

        return View(CudfTable(data, names))
    return View(Table(to_table(data, names)))
