"""Reading CSV, JSON Lines, libsvm and Parquet beside Polars, pyarrow and scikit-learn."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from harness import main, peak_megabytes, race
from sklearn.datasets import load_svmlight_file

import rowview as rv
from rowview.views.running import stream


def tables(data):
    random = np.random.default_rng(0)
    return {
        "flights": pq.read_table(data / "cat_nycflights13.parquet"),
        "posts": pq.read_table(data / "text_20newsgroups.parquet"),
        "floats": pa.table({name: random.random(500_000) for name in "abcd"}),
    }


def whole(path):
    return rv.read(path).to_arrow()


def streamed(path):
    rows = rv.read(path)
    return sum(map(len, stream(rows.plan, rows.schema.names)))


def iterated(path):
    return sum(map(len, pq.ParquetFile(path).iter_batches()))


def text(data):
    """From a path to a whole table, finding the types included."""
    quoted = pyarrow.csv.ParseOptions(newlines_in_values=True)
    peers = {
        "csv": (
            partial(pl.read_csv, try_parse_dates=True),
            partial(pyarrow.csv.read_csv, parse_options=quoted),
        ),
        "jsonl": (pl.read_ndjson, pyarrow.json.read_json),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, table in tables(data).items():
            for format, (polars, arrow) in peers.items():
                rv.view(table).write(path := Path(folder, f"{name}.{format}"))
                readers = {"rowview": whole, "Polars": polars, "pyarrow": arrow}
                title = f"{path.name}, {path.stat().st_size / 1e6:.0f} MB"
                found = race(title, {who: partial(read, path) for who, read in readers.items()})
                assert {len(each) for each in found.values()} == {len(table)}


def libsvm(data):
    """From a path to a CSR matrix."""
    posts = rv.read(data / "text_20newsgroups.parquet").with_columns(label=1)
    words = rv.NGrams("text", output="words", weighting="tfidf").fit(posts).transform(posts)
    with tempfile.TemporaryDirectory() as folder:
        words.write(path := Path(folder, "posts.svm"), features="words")
        ours, theirs = race(
            f"{path.name}, {path.stat().st_size / 1e6:.0f} MB",
            {
                "rowview": lambda: rv.read(path).to_scipy("features"),
                "scikit-learn": lambda: load_svmlight_file(path, zero_based=True)[0],
            },
        ).values()
        assert (ours != theirs).nnz == 0


def parquet(data):
    """One pass over every column, with small, middling and single row groups."""
    with tempfile.TemporaryDirectory() as folder:
        for name, table in tables(data).items():
            table = pa.concat_tables([table] * (2 if name == "posts" else 4))
            for megabytes in (2, 16, 1000):
                rows = int(megabytes * 1e6 * len(table) / table.nbytes)
                pq.write_table(table, path := Path(folder, "rows.parquet"), row_group_size=rows)
                readers = {"rowview": partial(streamed, path), "pyarrow": partial(iterated, path)}
                race(f"{name}, row groups of up to {megabytes} MB", readers, rounds=7)


def memory(data):
    """The peak of one pass over 0.9 GB of text, beside that of the imports alone."""
    table = pa.concat_tables([pq.read_table(data / "text_20newsgroups.parquet")] * 25)
    start = "import rowview as rv\nfrom rowview.views.running import stream\n"
    print(f"imports: {peak_megabytes(start + 'rv.read'):.0f} MB")
    with tempfile.TemporaryDirectory() as folder:
        for rows in (500, len(table)):
            pq.write_table(table, Path(folder, f"groups-of-{rows}.parquet"), row_group_size=rows)
        rv.view(table).write(Path(folder, "rows.csv"))
        for path in sorted(Path(folder).iterdir()):
            code = f"v = rv.read({str(path)!r})\nfor _ in stream(v.plan, v.schema.names): pass"
            print(f"{path.name}: {peak_megabytes(start + code):.0f} MB")


if __name__ == "__main__":
    main(text, libsvm, parquet, memory)
