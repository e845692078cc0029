"""Rows, getters, batches and shuffles, beside Polars, pyarrow and an ordered pass."""

import tempfile
from collections import deque
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from harness import main, peak_megabytes, race

import rowview as rv


def flights(data, copies):
    return pl.concat([pl.read_parquet(data / "cat_nycflights13.parquet")] * copies, rechunk=True)


def drain(items):
    deque(items, 0)


def loop(rows):
    for _a, _b, _c in rows:
        pass


def walk(view):
    with view.cursor() as cursor:
        types = {"int64": int, "double": float, "large_string": str}
        a, b, c = (cursor.getter(column.name, types[str(column.type)]) for column in view.schema)
        while cursor.move_next():
            a(), b(), c()


def by_row(title, frame):
    view = rv.view(frame)
    theirs = {"iter_rows": lambda: loop(frame.iter_rows())}
    race(f"rows, {title}", {"rowview": lambda: loop(view.rows())} | theirs, 5)
    race(f"getters, {title}", {"rowview": lambda: walk(view)} | theirs, 5)


def rows(data):
    frame = flights(data, 3).with_columns(pl.col("distance").cast(float))
    by_row("three numbers", frame.select("flight", "distance", "month"))
    by_row("with text and nulls", frame.select("flight", "dep_delay", "tailnum"))


def in_batches(path, size):
    contestants = {
        "rowview": lambda: drain(rv.read(path).batches(size)),
        "pyarrow": lambda: drain(pq.ParquetFile(path).iter_batches(size)),
    }
    race(f"batches of {size:,}, {path.name}", contestants, 5)


def batches(data):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "flights.parquet")
        flights(data, 6).write_parquet(path)
        for size in (256, 4096, 65_536):
            in_batches(path, size)
        news = Path(folder, "news.parquet")
        pl.read_parquet(data / "text_20newsgroups.parquet").write_parquet(news, row_group_size=5000)
        in_batches(news, 256)


def both_orders(title, opened, format="arrow"):
    """With a view that is opened afresh each time, counting and spilling are timed too."""
    contestants = {
        "shuffled": lambda: drain(opened().shuffle(0).batches(256, format=format)),
        "ordered": lambda: drain(opened().batches(256, format=format)),
    }
    race(f"a pass, {title}", contestants)


def shuffle(data):
    with tempfile.TemporaryDirectory() as folder:
        small, large = flights(data, 3), flights(data, 18)
        for name, frame in {"1M": small, "6M": large}.items():
            frame.write_parquet(path := Path(folder, f"{name}.parquet"))
            both_orders(path.name, lambda path=path: rv.read(path))
        large.write_parquet(wide := Path(folder, "6M-in-6-groups.parquet"), row_group_size=1 << 20)
        both_orders(wide.name, lambda: rv.read(wide))
        both_orders("the same, once spilled", lambda view=rv.read(wide): view)  # noqa: B008
        news = pl.concat([pl.read_parquet(data / "text_20newsgroups.parquet")] * 6)
        news.write_parquet(texts := Path(folder, "news.parquet"), row_group_size=5000)
        both_orders(texts.name, lambda: rv.read(texts))
        small.write_csv(csv := Path(folder, "1M.csv"))
        both_orders(csv.name, lambda: rv.read(csv))
    matrix = np.random.default_rng(0).random((1_000_000, 32), np.float32)
    both_orders("a matrix in memory", lambda: rv.view(matrix), "numpy")


def memory(data):
    with tempfile.TemporaryDirectory() as folder:
        for copies in (12, 48):
            path = str(Path(folder, "flights.parquet"))
            pl.concat([flights(data, 1).lazy()] * copies).sink_parquet(path)
            code = f"import rowview as rv\nfor _ in rv.read({path!r}).shuffle().batches(256): pass"
            print(f"a shuffled pass over {copies} copies: {peak_megabytes(code):.0f} MB at most")


if __name__ == "__main__":
    main(rows, batches, shuffle, memory)
