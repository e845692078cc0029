import datetime
import os
import pickle
import sqlite3
from contextlib import closing
from decimal import Decimal

import pyarrow as pa
import pytest

import rowview as rv
from rowview.errors import ColumnNotFoundError, DataError, ParameterError
from rowview.views import sql
from rowview.views.plan import BATCH_BYTES

ODD_NAME = 'odd "name"; DROP TABLE t'
ROWS = [(2**53 + 1, "O'Neil", 0.1 + 0.2), (2, None, 3.0), (None, "é", None)]


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "a #1?.db")) as connection, connection:
        connection.execute(f'CREATE TABLE {sql.quoted(ODD_NAME)} (id, "the name", price)')
        connection.executemany(f"INSERT INTO {sql.quoted(ODD_NAME)} VALUES (?, ?, ?)", ROWS)
        connection.execute(f"CREATE TABLE t AS SELECT * FROM {sql.quoted(ODD_NAME)}")
    return path


def counting(columns, rows=5000):
    numbers = f"SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows}"
    return f"WITH RECURSIVE n(i) AS ({numbers}) SELECT {columns} FROM n"


def test_sqlite_is_read_by_path_address_or_connection(database):
    with closing(sqlite3.connect(database)) as connection:
        connection.row_factory = lambda *_: {}
        for way in (database, f"sqlite:///{database}", connection):
            rows = rv.read_sql(table=ODD_NAME, connection=way)
            assert repr(rows.schema) == "Schema(id: int64, the name: text, price: float64)"
            assert list(rows.rows()) == ROWS
        connection.execute("DELETE FROM t")  # it is as writable as it was


def test_parameters_stay_values(database):
    query = 'SELECT id FROM t WHERE "the name" = {};'
    assert rv.read_sql(query.format("?"), database, parameters=["' OR '1'='1"]).count() == 0
    found = rv.read_sql(query.format(":who"), database, parameters={"who": "O'Neil"})
    assert list(found.rows()) == [(2**53 + 1,)]


def test_every_pass_sees_the_same_rows(database):
    rows = rv.read_sql(counting("i, random() AS r") + " ORDER BY r", database)
    assert list(zip(rows.to_numpy("i"), rows.to_numpy("r"), strict=True)) == list(rows.rows())


def test_sqlite_rows_arrive_in_bounded_batches(database):
    source = sql.source(counting("zeroblob(2000) AS b"), database, (), None, None)
    source = pickle.loads(pickle.dumps(source))
    sizes = [piece.nbytes for piece in source.read(source.partitions()[0], ["b"])]
    assert sum(sizes) > 4 * BATCH_BYTES > 4 * max(sizes)


@pytest.mark.parametrize(
    ("early", "late", "type", "last"),
    [
        ("1", "1.5", float, 1.5),
        ("0.5", "9007199254740993", str, "9007199254740993"),
        ("1", "'12'", str, "12"),
        ("'a'", "0.1 + 0.2", str, "0.30000000000000004"),
        ("NULL", "7", int, 7),
    ],
)
def test_a_late_value_of_another_type_is_never_bent(database, monkeypatch, early, late, type, last):
    monkeypatch.setattr(sql, "SAMPLE_BYTES", 100)
    query = counting(f"iif(i < 5000, {early}, {late}) AS x")
    with pytest.raises(DataError, match=r"Row 5000 .* column 'x'.*types="):
        rv.read_sql(query, database).to_arrow()
    assert list(rv.read_sql(query, database, types={"x": type}).rows())[-1] == (last,)


def test_types_convert_only_without_loss(database):
    query, types = "SELECT '2024-01-31' AS d, ? AS b", {"d": datetime.date, "b": bool}
    rows = rv.read_sql(query, database, parameters=[1], types=types)
    assert list(rows.rows()) == [(datetime.date(2024, 1, 31), True)]
    with pytest.raises(DataError, match="column 'b'"):
        rv.read_sql(query, database, parameters=[2], types=types).to_arrow()


def test_bad_queries_fail_at_once_and_change_nothing(database, tmp_path):
    with pytest.raises(DataError, match="no such table"):
        rv.read_sql("SELECT * FROM absent", database)
    with closing(sqlite3.connect(database)) as connection:
        for way in (database, connection):
            with pytest.raises(DataError, match="readonly"):
                rv.read_sql("DELETE FROM t RETURNING id", way)
    assert rv.read_sql(table="t", connection=database).count() == 3
    with pytest.raises(ColumnNotFoundError, match="price"):
        rv.read_sql("SELECT * FROM t", database, types={"prize": str})
    with pytest.raises(FileNotFoundError):
        rv.read_sql("SELECT 1", tmp_path / "absent.db")
    with pytest.raises(ParameterError, match="postgresql://") as caught:
        rv.read_sql("SELECT 1", "mysql://me:secret@/db")
    assert "secret" not in str(caught.value)


@pytest.mark.postgres
class TestPostgres:
    @pytest.fixture
    def address(self):
        return os.environ["ROWVIEW_POSTGRES"]

    @pytest.fixture
    def connection(self, address):
        from adbc_driver_postgresql import dbapi

        with dbapi.connect(address, autocommit=True) as connection:
            yield connection

    @pytest.mark.parametrize("parameters", [[], [1]])
    def test_types(self, address, parameters):
        query = f"""
            SELECT 9007199254740993 AS id, 1.50 AS "the ""price", DATE '2024-01-31' AS day,
                '00000000-0000-0000-0000-000000000001'::uuid AS key, ARRAY[1, 2] AS list,
                '[1]'::jsonb AS json, ROW(1, 'a') AS pair, NULL::int AS nothing
            WHERE {"$1" if parameters else 1} = 1;  -- always
        """
        rows = rv.read_sql(query, address, parameters=parameters)
        key, day = "00000000-0000-0000-0000-000000000001", datetime.date(2024, 1, 31)
        assert list(rows.rows()) == [(2**53 + 1, 1.5, day, key, [1, 2], "[1]", "(1,a)", None)]

    def test_numerics_are_never_rounded_ids(self, address):
        query = "SELECT 9007199254740993::numeric AS x"
        with pytest.raises(DataError, match=r"Row 1 .*'x'"):
            rv.read_sql(query, address).to_arrow()
        for type, value in [(int, 2**53 + 1), (pa.decimal128(20, 2), Decimal(2**53 + 1))]:
            assert list(rv.read_sql(query, address, types={"x": type}).rows()) == [(value,)]

    def test_quoted_names_and_bound_values(self, address, connection):
        table = sql.quoted(ODD_NAME)
        with connection.cursor() as cursor:
            cursor.execute(f"DROP TABLE IF EXISTS {table}")
            cursor.execute(f"CREATE TABLE {table} (id bigint, name text, price float8)")
            cursor.executemany(f"INSERT INTO {table} VALUES ($1, $2, $3)", ROWS)
        for way in (address, connection):
            assert list(rv.read_sql(table=("public", ODD_NAME), connection=way).rows()) == ROWS
            for name, count in {"O'Neil": 1, "' OR '1'='1": 0}.items():
                query = f"SELECT * FROM {table} WHERE name = $1"
                assert rv.read_sql(query, way, parameters=[name]).count() == count

    @pytest.mark.parametrize("parameters", [[], [20_000]])
    def test_rows_arrive_before_the_query_ends(self, address, parameters):
        last = "$1::int" if parameters else 20_000
        query = f"SELECT repeat('x', 1000), 1 / (20000 - i) AS y FROM generate_series(1, {last}) i"
        source = sql.source(query, address, parameters, None, None)
        pieces = source.read(source.partitions()[0], ["y"])
        assert 0 < next(pieces).nbytes < 2 * BATCH_BYTES
        with pytest.raises(DataError, match="division by zero"):
            list(pieces)

    def test_errors_name_the_cause_and_not_the_password(self, address):
        with pytest.raises(DataError, match="absent"):
            rv.read_sql("SELECT * FROM absent", address)
        with pytest.raises(DataError, match="authentication failed") as caught:
            rv.read_sql("SELECT 1", address.replace("@", "wrong@"))
        assert "wrong" not in str(caught.value)
