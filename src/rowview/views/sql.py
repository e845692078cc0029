"""Query results from SQLite and PostgreSQL, streamed in batches and converted without loss."""

import os
import re
import secrets
import sqlite3
from abc import abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from rowview.errors import DataError, ParameterError, RowviewError, import_extra
from rowview.schema.arrow_types import read_schema
from rowview.schema.types import TEXT, describe, is_number
from rowview.views.formats.cells import Cells, Numbers
from rowview.views.formats.inference import Hints, arrow_types
from rowview.views.formats.text import SAMPLE_BYTES, first_failure
from rowview.views.plan import BATCH_BYTES, Partition
from rowview.views.source import Source

Parameters = Sequence[Any] | Mapping[str, Any]

_ENDING = re.compile(r""";\s*(--[^'"\n]*(\n\s*|\Z))*\Z""")  # a semicolon, and comments after it
_OPTION = "adbc.postgresql"
_SQLITE_TYPES = {int: pa.int64(), float: pa.float64(), str: TEXT, bytes: pa.large_binary()}


def source(
    query: str | None,
    connection: Any,
    parameters: Parameters,
    table: str | Sequence[str] | None,
    types: Mapping[str, Any] | None,
) -> Source:
    if (query is None) == (table is None) or not isinstance(query, str | None):
        raise ParameterError("read_sql takes either the text of a query or table=.")
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Sequence | Mapping):
        raise ParameterError("parameters is a list, with one value for each placeholder.")
    if table is not None:
        parts = [table] if isinstance(table, str) else table
        query = f"SELECT * FROM {'.'.join(map(quoted, parts))}"
    assert query is not None
    rest = _ENDING.sub("", query), parameters, arrow_types(types)
    if isinstance(connection, sqlite3.Connection):
        return Sqlite(connection, *rest)
    if isinstance(connection, str) and connection.startswith(("postgresql://", "postgres://")):
        return Postgres(connection, *rest)
    if hasattr(connection, "adbc_get_info"):
        if connection.adbc_get_info()["vendor_name"] == "PostgreSQL":
            return Postgres(connection, *rest)
    elif isinstance(connection, str | os.PathLike):
        name = os.fspath(connection).removeprefix("sqlite:///")
        if "://" not in name and "password=" not in name:
            path = Path(name).expanduser().absolute()
            if not path.is_file():
                raise FileNotFoundError(f"There is no SQLite file {path}.")
            return Sqlite(path, *rest)
    raise ParameterError(  # the address is not shown, as it may hold a password
        "connection must be a SQLite file, a sqlite:/// or postgresql:// address, a sqlite3 "
        "connection, or an ADBC connection to PostgreSQL."
    )


def quoted(name: str) -> str:
    """A name that SQL reads as a name, whatever it holds."""
    if not isinstance(name, str) or not name or "\0" in name:
        raise ParameterError(f"{name!r} cannot be a name in SQL.")
    return '"' + name.replace('"', '""') + '"'


class Result(Source):
    """One run of a query. A subclass fetches its columns and converts them."""

    home = "process"

    database: str

    def __init__(
        self, connection: Any, query: str, parameters: Parameters, asked: dict[str, pa.DataType]
    ) -> None:
        self.connection, self.query, self.parameters = connection, query, parameters
        self.asked = asked
        found = self.describe()
        Hints(asked).check(found.names)
        self.types = [asked.get(field.name, field.type) for field in found]
        self.schema = read_schema(pa.schema(zip(found.names, self.types, strict=True)))

    @abstractmethod
    def describe(self) -> pa.Schema: ...

    @abstractmethod
    def fetch(self) -> Iterator[Sequence[Any]]:
        """Each batch as a sequence of columns, in the driver's form."""

    @abstractmethod
    def convert(self, name: str, values: Any, type: pa.DataType) -> pa.Array:
        """One of those columns as `type`, or a ValueError."""

    def partitions(self) -> Sequence[Partition]:
        return [Partition(None, sequential=True)]

    def read(self, partition: Partition, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        names, position = self.schema.names, 0
        for fetched in self.fetch():
            triples = zip(names, fetched, self.types, strict=True)
            yield pa.record_batch([self._column(*each, position) for each in triples], names)
            position += len(fetched[0])

    def _column(self, name: str, values: Any, type: pa.DataType, position: int) -> pa.Array:
        try:
            return self.convert(name, values, type)
        except ValueError:
            row = first_failure(len(values), lambda rows: self.convert(name, values[rows], type))
        value = values[row].as_py() if isinstance(values, pa.Array) else values[row]
        raise DataError(
            f"Row {position + row + 1} of {self} has {value!r:.80} in column {name!r}, which "
            f"cannot be read as {describe(type)} without loss. Name a type that holds it, as in "
            f"types={{{name!r}: str}}."
        )

    @contextmanager
    def explained(self, *errors: type[Exception]) -> Iterator[None]:
        try:
            yield
        except RowviewError:
            raise
        except errors as error:
            cause = re.sub(r"(://[^:/@\s]*:|password=)[^\s]*", r"\1...", str(error))
            raise DataError(f"{self.database} cannot run the query: {cause}") from None

    def __str__(self) -> str:
        return f"a {self.database} query"


class Sqlite(Result):
    """Through Python's own driver, because ADBC's rounds values in a column of mixed types.

    A SQLite column may hold anything, so its type comes from the first rows.
    """

    database = "SQLite"

    def describe(self) -> pa.Schema:
        with self._cursor() as cursor:
            names = [column[0] for column in cursor.description or ()]
            if not names:
                raise ParameterError("read_sql needs a query that gives rows.")
            kinds: list[set[type]] = [set() for _ in names]
            size, whole = 0, True
            for columns, weight in _fetched(cursor):
                for seen, values in zip(kinds, columns, strict=True):
                    seen.update(map(type, values))
                if (size := size + weight) > SAMPLE_BYTES:
                    whole = False
                    break
        widest = (next((k for k in (bytes, str, float, int) if k in seen), None) for seen in kinds)
        nothing = pa.null() if whole else TEXT
        types = (_SQLITE_TYPES[kind] if kind else nothing for kind in widest)
        return pa.schema(zip(names, types, strict=True))

    def fetch(self) -> Iterator[Sequence[Any]]:
        with self._cursor() as cursor:
            yield from (columns for columns, _ in _fetched(cursor))

    def convert(self, name: str, values: Any, type: pa.DataType) -> pa.Array:
        kinds = {value.__class__ for value in values} - {None.__class__}
        if name in self.asked and bytes not in kinds:
            if type == TEXT or (str in kinds and len(kinds) > 1):
                values, kinds = [None if value is None else str(value) for value in values], {str}
            elif pa.types.is_floating(type) and int in kinds:
                values = [None if value is None else float(value) for value in values]
        if len(kinds) > 1 and kinds != {int, float}:
            raise ValueError("mixed")
        array = pa.array(values)
        alike = is_number(array.type) == is_number(type) and (bytes in kinds) == (
            type == _SQLITE_TYPES[bytes]
        )
        if kinds and (pa.types.is_null(type) or not (alike or name in self.asked)):
            raise ValueError("another type")
        return _cast(array, type)

    @contextmanager
    def _cursor(self) -> Iterator[sqlite3.Cursor]:
        with self.explained(sqlite3.Error, OverflowError), ExitStack() as stack:
            connection = self.connection
            if isinstance(connection, Path):
                address = f"{connection.as_uri()}?mode=ro"
                connection = sqlite3.connect(address, uri=True, check_same_thread=False)
                stack.callback(connection.close)
            cursor = stack.enter_context(closing(connection.cursor()))
            cursor.row_factory = None
            (was_query_only,) = cursor.execute("PRAGMA query_only").fetchone()
            cursor.execute("PRAGMA query_only = 1")
            stack.callback(connection.execute, f"PRAGMA query_only = {int(was_query_only)}")
            yield cursor.execute(self.query, self.parameters)


class Postgres(Result):
    """Through ADBC. What it leaves opaque, such as a uuid, is asked for as text."""

    database = "PostgreSQL"

    def describe(self) -> pa.Schema:
        if isinstance(self.parameters, Mapping):
            raise ParameterError("PostgreSQL takes a list of parameters, for $1, $2 and so on.")
        inner = f"FROM (\n{self.query}\n) AS result"
        with self._cursor() as cursor:
            cursor.execute(f"SELECT * {inner} LIMIT 0", tuple(self.parameters) or None)
            found = cursor.fetch_arrow_table().schema
        selected, fields = [], []
        for field in found:
            opaque = (field.metadata or {}).get(b"ADBC:postgresql:typname", b"").decode()
            as_text = opaque or _is_foreign(field.type) or self.asked.get(field.name) == TEXT
            selected.append(quoted(field.name) + "::text" * bool(as_text))
            type = pa.float64() if opaque == "numeric" else TEXT if as_text else field.type
            fields.append((field.name, type))
        self._selection = f"SELECT {', '.join(selected)} {inner}"
        return pa.schema(fields)

    def fetch(self) -> Iterator[Sequence[Any]]:
        with self._cursor() as cursor:
            batches = self._paged(cursor) if self.parameters else self._copied(cursor)
            with closing(batches):
                yield from (batch.columns for batch in batches)

    def _copied(self, cursor: Any) -> Generator[pa.RecordBatch, None, None]:
        cursor.adbc_statement.set_options(**{f"{_OPTION}.batch_size_hint_bytes": str(BATCH_BYTES)})
        yield from cursor.execute(self._selection).fetch_record_batch()

    def _paged(self, cursor: Any) -> Generator[pa.RecordBatch, None, None]:
        """Through a cursor on the server, as ADBC loads the whole result of a bound query."""
        name, count = f"rowview_{secrets.token_hex(8)}", 16
        hold = "" if isinstance(self.connection, str) else "WITH HOLD"  # it may commit by itself
        cursor.adbc_statement.set_options(**{f"{_OPTION}.use_copy": "false"})
        declaration = f"DECLARE {name} NO SCROLL CURSOR {hold} FOR {self._selection}"
        cursor.execute(declaration, tuple(self.parameters)).fetch_arrow_table()
        while len(page := cursor.execute(f"FETCH {count} FROM {name}").fetch_arrow_table()):
            yield from page.to_batches()
            count = min(count * 8, BATCH_BYTES * len(page) // (page.nbytes + 1) + 1)
        cursor.execute(f"CLOSE {name}")

    def convert(self, name: str, values: Any, type: pa.DataType) -> pa.Array:
        if pa.types.is_string(values.type) and is_number(type) and type != pa.bool_():
            reading = Numbers(type, (), ".", asked=name in self.asked, zero_fraction=True)
            return reading(Cells.of(values))
        return _cast(values, type)

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        driver = import_extra("adbc_driver_postgresql.dbapi", "sql")
        with self.explained(driver.Error, OSError, pa.ArrowException), ExitStack() as stack:
            is_ours = isinstance(self.connection, str)
            connection = self.connection
            if is_ours:
                connection = stack.enter_context(driver.connect(connection))
            cursor = stack.enter_context(connection.cursor())
            if is_ours:
                cursor.execute("SET TRANSACTION READ ONLY")
            yield cursor


def _fetched(cursor: sqlite3.Cursor) -> Iterator[tuple[list[tuple[Any, ...]], int]]:
    """Batches as columns, each with a rough count of its bytes."""
    count = 16
    while rows := cursor.fetchmany(count):
        some = rows[:: len(rows) // 64 + 1]
        size = sum(len(v) + 8 if isinstance(v, str | bytes) else 8 for row in some for v in row)
        yield list(zip(*rows, strict=True)), size * len(rows) // len(some)
        count = min(count * 8, BATCH_BYTES // 4 * len(some) // size + 1)


def _cast(array: pa.Array, type: pa.DataType) -> pa.Array:
    if array.type == type or pa.types.is_null(array.type):
        return array.cast(type)
    try:
        cast = array.cast(type)
        # Arrow's safe cast still makes 2 true, and drops the time from a timestamp.
        may_lose = type == pa.bool_() or pa.types.is_date(type)
        if may_lose and not pa.types.is_string(array.type) and cast.cast(array.type) != array:
            raise ValueError("lost")
    except pa.ArrowNotImplementedError as error:
        raise ValueError(str(error)) from None
    return cast


def _is_foreign(type: pa.DataType) -> bool:
    return isinstance(getattr(type, "value_type", type), pa.BaseExtensionType | pa.StructType)
