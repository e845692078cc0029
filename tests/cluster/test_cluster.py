"""The same chains on a real cluster of worker processes."""

import os

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import rowview as rv
from rowview.errors import DataError, ParameterError, SkippedRowsWarning
from rowview.testing.comparing import assert_same_rows

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {
        "i": np.arange(1200),
        "text": [" ".join(f"w{n}" for n in RNG.zipf(1.5, 9) % 500) for _ in range(1200)],
        "city": RNG.choice(list("abcdefg"), 1200),
        "x": RNG.lognormal(size=1200),
    }
).with_columns(label=pl.col("x") > 1)


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    for i, part in enumerate(FRAME.iter_slices(200)):
        part.write_parquet(folder / f"{i}.parquet")
    return rv.read(folder)


def features():
    return rv.chain(
        rv.NGrams("text", output="words", ngram_range=(1, 2), min_df=2, weighting="tfidf"),
        rv.NGrams("text", output="hashed", hash_bits=8, weighting="idf"),
        rv.OneHot("city"),
        rv.Bin("x", output="range"),
        rv.Scale("x"),
    )


def watched(rows, effect):
    """The same rows. Reading their text calls `effect` with each batch's `i`."""

    def through(text, i):
        effect(i)
        return text

    step = rv.Map(
        ["text", "i"], through, output="text", format="arrow", type=rows.schema["text"].type
    )
    return step.transform(rows)


def test_a_chain_gives_the_single_machine_result(client, rows):
    train, test = rows.split(stratify="label")
    model = rv.chain(features(), rv.Learner(LogisticRegression(), ["words", "city", "x"]))
    expected = model.fit(train).transform(test)
    with rv.using(executor=client):
        found = model.fit(train).transform(test)
        table, count = found.to_arrow(), found.count()
        reports = [rv.metrics.binary(found), rv.metrics.multiclass(found)]
    assert_same_rows(table, expected.to_arrow(), 1e-6)
    assert found.schema["words"].slot_names == expected.schema["words"].slot_names
    assert count == len(table)
    for report, metric in zip(reports, [rv.metrics.binary, rv.metrics.multiclass], strict=True):
        assert report.figures() == pytest.approx(metric(expected).figures())


def test_workers_read_and_write_the_rows(client, rows, tmp_path):
    (marks := tmp_path / "marks").mkdir()
    rows = watched(rows, lambda _: (marks / str(os.getpid())).touch())
    with rv.using(executor=client):
        model = rv.chain(features(), rv.Learner(LogisticRegression(), "words")).fit(rows)
        model.transform(rows).write(f"{tmp_path}/out/")
    assert {int(mark.name) for mark in marks.iterdir()} == set(client.run(os.getpid).values())
    assert_same_rows(rv.read(tmp_path / "out").to_arrow(), model.transform(rows).to_arrow())


def test_a_model_is_opened_once_on_each_worker(client, rows, tmp_path):
    class Counted:
        def __call__(self, i):
            pass

        def __setstate__(self, state):
            with (tmp_path / "opened").open("a") as log:
                log.write(f"{os.getpid()}\n")

    (effect := Counted()).anything = 1
    with rv.using(executor=client):
        assert watched(rows, effect).to_arrow().num_rows == len(FRAME)
    opened = (tmp_path / "opened").read_text().split()
    assert len(opened) == len(set(opened)) > 0


def test_errors_and_warnings_reach_the_client_and_no_output_is_left(client, rows, tmp_path):
    gappy = rows.with_columns(label=pl.when(pl.col("i") > 2).then("label"))
    with rv.using(executor=client):
        with pytest.warns(SkippedRowsWarning, match="3 rows"):
            rv.Learner(LogisticRegression(), "x").fit(gappy)
        with pytest.raises(DataError, match="cannot be int8"):
            rv.Cast("i", to="int8").transform(rows.with_columns(pl.col("i") // 9)).write(
                f"{tmp_path}/out/"
            )
    assert not list(tmp_path.iterdir())


def test_rows_that_only_the_client_has_are_computed_there(client):
    with rv.using(executor=client):
        for data in (FRAME, FRAME.lazy()):
            assert rv.Scale("i").fit(data).center_["i"] == [599.5]
    with pytest.raises(ParameterError, match="Client"), rv.using(executor="dask"):
        pass


@pytest.mark.parametrize("during", ["fit", "write"])
def test_a_killed_worker_changes_nothing(client, rows, tmp_path, during):
    def die_once(i):
        if i[0].as_py() == 800 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), 9)

    doomed, expected = watched(rows, die_once), features().fit_transform(rows).to_arrow()
    with rv.using(executor=client):
        model = features().fit(doomed if during == "fit" else rows)
        model.transform(doomed).write(f"{tmp_path}/out/")
    assert (tmp_path / "died").exists()
    assert all(part.name.startswith("part-") for part in (tmp_path / "out").iterdir())
    assert_same_rows(rv.read(tmp_path / "out").to_arrow(), expected, 1e-9)
