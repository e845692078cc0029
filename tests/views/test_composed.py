"""Random sources under random operations, cut into tiny pieces, against Polars.

Every row carries a distinct `id`, by which the oracle follows what only rowview can decide: the
side of a split, and the order of a shuffle. Set ROWVIEW_SEEDS to try more of them.
"""

import copy
import os
import pickle
import random
import sys
from itertools import chain, islice

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import rowview as rv

SEEDS = range(int(os.environ.get("ROWVIEW_SEEDS", "40")))
SIZES = {
    "BATCH_BYTES": [300, 2000, 1 << 21],
    "PARTITION_BYTES": [500, 3000, 1 << 23],
    "PARTITION_ROWS": [13, 64, 1 << 16],
    "_HELD_POSITIONS": [0, 1 << 23],
    "_BLOCK_ROWS": [5, 8192],
}


def frame_of(rng, first=0):
    rows = rng.choice([1, 2, 40, 150, 150, 300])

    def column(values, dtype):
        return pl.Series([rng.choice([*values, None]) for _ in range(rows)], dtype=dtype)

    return pl.DataFrame(
        {
            "id": range(first, first + rows),
            "k": column(range(6), pl.Int64),
            "x": column([-1.5, 0.25, 2.5, 7.75, 1000.5], pl.Float64),
            "s": column(["a", "b c", "é,\n", "long " * 20 + "end"], pl.String),
        }
    )


def source_of(rng, frame, folder):
    table, size = frame.to_arrow(), rng.choice([7, 50, 1000])
    kind = rng.choice(["polars", "lazy", "pandas", "chunks", "parquet", "arrow", "csv", "jsonl"])
    if kind in ("polars", "lazy"):
        return rv.view(frame.lazy() if kind == "lazy" else frame)
    if kind == "pandas":
        indexed = frame.to_pandas(use_pyarrow_extension_array=True)
        return rv.view(indexed.set_axis(len(frame) * ["same"]))
    if kind == "chunks":
        chunks = pa.concat_tables([table] * 3).combine_chunks().to_batches(size)
        return rv.view(pa.Table.from_batches(chunks).slice(len(frame), len(frame)))
    paths = []
    for part in frame.iter_slices(rng.choice([60, 1000])):
        paths.append(path := folder / f"{part['id'][0]}-{rng.random()}.{kind}")
        if kind == "parquet":
            pq.write_table(part.to_arrow(), path, row_group_size=size)
        elif kind == "arrow":
            part.write_ipc(path, record_batch_size=size)
        else:
            (part.write_csv if kind == "csv" else part.write_ndjson)(path)
    types = {"types": dict(frame.schema)} if kind in ("csv", "jsonl") else {}
    return rv.read(paths, **types)


def following(view, frame):
    """The frame's rows that the view has, in its order."""
    ids = view.select("id").to_polars()
    assert ids["id"].is_unique().all()
    return ids.join(frame, "id", maintain_order="left")


def filtered(rng, view, frame, folder):
    x, k = pl.col("x"), pl.col("k")
    test = rng.choice([k != 2, x > 0, k.is_null(), x <= x.median(), pl.col("id") % 90 > 30])
    return view.filter(test), frame.filter(test)


def computed(rng, view, frame, folder):
    x, k = pl.col("x"), pl.col("k")
    expressions = rng.choice(
        [[x * 2], [x - x.max().over("k")], [k.shift(1)], [x.cum_max(), (k + x.count()) % 6]]
    )
    return view.with_columns(expressions), frame.with_columns(expressions)


def joined(rng, view, frame, folder):
    on = rng.choice([["k"], ["s"], ["k", "s"]])
    other = frame_of(rng).head(9).select(*on, n="id")
    how = rng.choice(["inner", "left", "semi", "anti"])
    view = view.join(source_of(rng, other.with_columns(id="n"), folder).drop("id"), on, how)
    frame = frame.join(other, on, how, maintain_order="left_right")
    if "n" not in frame:
        return view, frame
    distinct = (pl.col("id") * 10 + pl.col("n").fill_null(0)).rank().cast(pl.Int64)
    return view.with_columns(distinct).drop("n"), frame.with_columns(distinct).drop("n")


def stacked(rng, view, frame, folder):
    first = (frame["id"].max() or 0) + 1
    if rng.random() < 0.5:
        later = pl.col("id") + first
        return rv.concat(view, view.with_columns(later)), frame.vstack(frame.with_columns(later))
    other = frame_of(rng, first)
    return rv.concat(source_of(rng, other, folder), view), other.vstack(frame)


def cut_short(rng, view, frame, folder):
    rows = rng.choice([0, 1, 33, 100, 100, 10_000])
    return view.head(rows), frame.head(rows)


def split(rng, view, frame, folder):
    rule = rng.choice([{}, {"stratify": "k"}, {"group": "s"}, {"time": "id"}])
    parts = view.split(0.4, seed=rng.randrange(3), **rule)
    train, test = frames = [following(part, frame) for part in parts]
    assert sorted([*train["id"], *test["id"]]) == sorted(frame["id"])
    assert "group" not in rule or not set(train["s"]) & set(test["s"])
    side = rng.randrange(2)
    return parts[side], frame.filter(pl.col("id").is_in(frames[side]["id"].to_list()))


def shuffled(rng, view, frame, folder):
    window, unit = rng.choice([(None, "rows"), (70, "rows"), (3, "chunks"), (90, "samples")])
    view = view.shuffle(rng.randrange(3), window, unit=unit)
    mixed = following(view, frame)
    assert len(mixed) == len(frame)
    return view, mixed


def sharded(rng, view, frame, folder):
    rank = rng.randrange(count := rng.choice([2, 3]))
    start, stop = (len(frame) * i // count for i in (rank, rank + 1))
    return view.shard(rank, count), frame[start:stop]


def cached(rng, view, frame, folder):
    view = view.cache()
    list(islice(view.rows(rng.choice([["k"], ["s", "x"], []])), rng.choice([0, 30, None])))
    return view, frame


def stepped(rng, view, frame, folder):
    if not frame["x"].count():
        return view, frame
    model = rv.chain(rv.Impute("x", strategy="median"), rv.ToKey(["s", "k"], max_categories=9))
    view = rv.FromKey(["s", "k"]).transform(model.fit_transform(view))
    return view, frame.with_columns(pl.col("x").fill_null(pl.col("x").median()))


def copied(rng, view, frame, folder):
    return rng.choice([copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])(view), frame


OPERATIONS = [
    *(filtered, computed, joined, stacked, cut_short),
    *(split, shuffled, sharded, cached, stepped, copied),
]


def limits(rng):
    return rv.using(
        threads=rng.choice([1, 1, 3]),
        memory=rng.choice([1000, 1 << 30]),
        batch_rows=rng.choice([11, 64, 1 << 16]),
    )


def ids_of(cursor):
    with cursor:
        get = cursor.getter("id", int)
        return [(cursor.row_id, get()) for _ in iter(cursor.move_next, False)]


@pytest.mark.parametrize("seed", SEEDS)
def test_any_composition_agrees_with_polars(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    frame = frame_of(rng)
    rv.view(frame)  # so that the modules to patch are loaded
    modules = [module for name, module in sys.modules.items() if name.startswith("rowview.views")]
    for name, choices in SIZES.items():
        size, users = rng.choice(choices), [module for module in modules if hasattr(module, name)]
        assert users, name
        for module in users:
            monkeypatch.setattr(module, name, size)

    view = source_of(rng, frame, tmp_path)
    for operation in rng.choices(OPERATIONS, k=rng.randint(2, 5)):
        with limits(rng):
            view, frame = operation(rng, view, frame, tmp_path)
    print(view.explain())

    with limits(rng):
        assert view.count() == len(frame)
        assert_frame_equal(view.to_polars(), frame)
    with limits(rng):
        np.testing.assert_array_equal(view.to_numpy("x"), frame["x"].to_numpy())
        serial = ids_of(view.cursor(["id"]))
        assert len(dict(serial)) == len(frame)
    with limits(rng):
        assert ids_of(rv.Cursor.merge(view.cursors(3, ["s", "id"]))) == serial
        with view.batches(17, ["id"], format="polars") as batches:
            before, state = list(islice(batches, rng.randrange(5))), batches.state()
    with limits(rng):
        after = view.batches(40, format="polars", state=state)
        assert [id for batch in chain(before, after) for id in batch["id"]] == list(frame["id"])
