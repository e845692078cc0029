from datetime import date
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression

import rowview as rv
from rowview.views.display import preview
from rowview.views.frames import Table

MARKUP = '<img src=x>&amp;"$a$'


class Page(HTMLParser):
    """The tags and the texts that a browser would find."""

    def __init__(self, shown):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(shown._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


class Watched(Table):
    """A table that cannot seek, as a file cannot, and that counts the rows it gives."""

    given = 0

    def addressable(self):
        return None

    def _batch(self, *arguments):
        batch = super()._batch(*arguments)
        self.given += len(batch)
        return batch

    def __str__(self):
        return "the source"


@pytest.fixture
def source():
    return Watched(pa.table({"x": np.arange(1_000_000), "k": np.arange(1_000_000) % 3}))


def test_text_gives_the_schema_a_labelled_preview_and_the_plan():
    rows = rv.view({"n": range(7), "word": ["a", None, "", "null", "b\n\x1b[2J", "c", "d"]})
    assert repr(rows.with_columns(half=pl.col("n") / 2)).splitlines() == [
        "View of 7 rows and 3 columns",
        "  n: int64       0, 1, 2, 3, 4",
        r'  word: text     "a", null, "", "null", "b\n\x1b[2J"',
        "  half: float64  0, 0.5, 1, 1.5, 2",
        "Preview of the first 5 rows.",
        "Plan:",
        "  " + rows.with_columns(half=pl.col("n") / 2).explain().splitlines()[0],
        "    a table of 7 rows",
    ]


def test_a_plan_speaks_of_filters_and_splits_as_they_were_written():
    rows = rv.view({"k": [True]}).filter(pl.col("k")).split(test=0.3, group="k")[1]
    assert [line.strip() for line in rows.explain().splitlines()][:5] == [
        "split: the test part",
        "choose by group=['k'], test=0.3",
        "draw with seed 0",
        "filter",
        'test col("k")',
    ]


def test_a_preview_reads_only_its_rows(source):
    assert "1,000,000 rows" in repr(rv.View(source))
    assert source.given == 5


def test_a_preview_gets_past_a_filter_but_does_not_search_for_long(source):
    found = preview(rv.View(source).filter(pl.col("x") % 5000 == 0).plan)
    assert found.columns["x"] == ["0", "5000", "10000", "15000", "20000"]
    assert found.total is None
    source.given = 0
    assert "no row came of the first few batches" in repr(rv.View(source).filter(pl.col("x") < 0))
    assert source.given < 150_000


@pytest.mark.parametrize(
    "build",
    [
        lambda rows: rows.shuffle(),
        lambda rows: rows.shuffle(window=100).head(3),
        lambda rows: rows.split(stratify="k")[0],
        lambda rows: rows.split(time="x")[0],
        lambda rows: rows.filter(pl.col("x") > pl.col("x").mean()),
        lambda rows: rows.filter(pl.col("k") == 0).shard(0, 2),
        lambda rows: rv.view({"k": [1]}).join(rows, "k"),
        lambda rows: rv.concat(rows.shuffle(), rows).cache(),
    ],
)
def test_rows_that_take_a_whole_pass_are_not_computed(source, build):
    rows = build(rv.View(source))
    assert "No preview: these rows take a pass over all of the source" in repr(rows)
    assert {"x", "int64", "Plan"} <= set(Page(rows).texts)
    assert source.given == 0
    assert len(rows.head(1).to_polars()) == 1


def test_a_column_that_takes_a_whole_pass_is_shown_only_once_it_has_been_computed(source):
    rows = rv.View(source).with_columns(centred=pl.col("x") - pl.col("x").mean())
    found = preview(rows.plan)
    assert found.columns["k"] == ["0", "1", "2", "0", "1"]
    assert found.columns["centred"] == ["…"] * 5
    assert found.notes[1] == "Not computed, as it takes a pass over all of the source: centred."
    assert source.given < 100
    rows.head().to_polars()
    assert preview(rows.plan).columns["centred"][0] == "-499999.5"


def test_a_lazy_frame_is_not_run():
    runs = []
    query = pl.LazyFrame({"x": [1, 2]}).map_batches(lambda frame: runs.append(1) or frame)
    rows = rv.view(query)
    assert "a pass over all of a Polars query" in repr(rows)
    assert not runs
    assert rows.count() == 2
    assert "Preview of the 2 rows." in repr(rows)


def test_a_preview_leaves_a_cache_whole():
    rows = rv.view({"x": range(100)}).cache()
    repr(rows)
    assert rows.to_numpy("x").tolist() == list(range(100))


def test_a_shuffle_in_memory_shows_its_own_first_rows():
    rows = rv.view(pl.DataFrame({"x": range(1000), "t": ["a"] * 1000})).shuffle(seed=1)
    assert preview(rows.plan).columns["x"] == [str(x) for x in rows.to_numpy("x")[:5]]


def test_an_error_is_shown_and_not_raised(tmp_path):
    path = tmp_path / "gone.csv"
    path.write_text("x,y\n1,2\n")
    rows = rv.read(path)
    path.unlink()
    assert "No preview: FileNotFoundError" in repr(rows)
    bad = rv.view({"t": [MARKUP]}).with_columns(pl.col("t").cast(pl.Int64))
    assert any(text.startswith("No preview: DataError") for text in Page(bad).texts)
    assert "img" not in Page(bad).tags


def test_vectors_show_their_top_named_slots_and_keys_their_values():
    rows = rv.view({"text": ["a b b c c c d d d d e e e e e", ""], "city": ["Oslo", None]})
    steps = rv.chain(rv.NGrams("text", output="words", weighting="tf", norm=None), rv.ToKey("city"))
    found = preview(steps.fit_transform(rows).plan).columns
    assert found["words"] == ["{e: 5, d: 4, c: 3, b: 2, … 1 more}", "{}"]
    assert found["city"] == ['"Oslo"', "null"]


def test_a_dense_vector_with_slot_names_shows_them():
    rows = rv.Concat(["a", "b, c"], output="both").fit_transform(rv.view({"a": [1], "b, c": [2]}))
    assert preview(rows.plan).columns["both"] == ['{a: 1, "b, c": 2}']


def test_windows_and_lags_wait_for_their_series():
    rows = rv.view({"t": range(9), "y": range(9)})
    windows = rv.Windows("y", time="t", history=3, horizon=1, scale=None).fit_transform(rows)
    assert "No preview" in repr(windows)
    assert windows.count() == 6
    assert preview(windows.plan).columns["historical_target"][1] == "[[1], [2], [3]]"
    lagged = rv.Lags("y", time="t", horizon=1, lags=[1]).fit(rows).transform(rows)
    assert list(preview(lagged.plan).columns.values())[-1] == ["…"] * 5


def test_every_kind_of_value_is_shown():
    columns = {
        "sparse": sp.csr_array([[0, -3.0, 0, 1]]),
        "dense": np.arange(6.0).reshape(1, 6),
        "matrix": np.arange(9).reshape(1, 3, 3),
        "tokens": [["a", None]],
        "day": [date(2024, 3, 31)],
        "instant": pa.array([1001], pa.timestamp("ns")),
        "struct": [{"a": 1}],
        "nothing": [None],
        "long": ["x" * 1000],
        "amount": [12345678.25],
    }
    assert {name: texts[0] for name, texts in preview(rv.view(columns).plan).columns.items()} == {
        "sparse": "{1: -3, 3: 1}",
        "dense": "[0, 1, 2, 3, … 2 more]",
        "matrix": "[[0, 1, … 1 more], [3, 4, … 1 more], [6, 7, … 1 more]]",
        "tokens": '["a", null]',
        "day": "2024-03-31",
        "instant": "1970-01-01 00:00:00.000001",
        "struct": "{'a': 1}",
        "nothing": "null",
        "long": f'"{"x" * 59}…"',
        "amount": "12345678.25",
    }


def test_empty_and_wide_views():
    assert repr(rv.view({"x": [1]}).head(0)).startswith("View of 0 rows and 1 column\n")
    assert repr(rv.view({"x": [1]}).select()).startswith("View of 1 row and 0 columns\n")
    wide = rv.view({f"c{i}": [i] for i in range(1000)})
    assert "c999: int64" in repr(wide)
    assert "Left out from the middle: 976 columns." in repr(wide)
    assert len(wide._repr_html_()) < 20_000


def test_users_text_stays_text_in_views_chains_and_reports():
    rows = rv.view({MARKUP: [MARKUP, "b", "c"] * 4, "label": [MARKUP, "y", "z"] * 4})
    steps = rv.OneHot(MARKUP), rv.Learner(LogisticRegression(), MARKUP)
    model = rv.Chain([(MARKUP, steps[0]), ("model", steps[1])]).fit(rows)
    scored = model.transform(rows)
    for shown in (rows, scored, model, rv.metrics.multiclass(scored)):
        page = Page(shown)
        assert "img" not in page.tags
        assert any(MARKUP in text for text in page.texts)
    assert "mathjax_ignore" in rows._repr_html_()


def test_a_chain_is_scikit_learns_diagram():
    model = rv.chain(rv.NGrams("text"), rv.Learner(LogisticRegression()))
    assert 'class="sk-serial"' in model._repr_html_()
    assert {"NGrams", "learner: Learner", "LogisticRegression", "Not fitted"} <= {
        *Page(model).texts
    }
    model.fit(rv.view({"text": ["a", "b"], "label": [0, 1]}))
    assert "Fitted" in Page(model).texts


def test_a_diagram_does_not_name_a_million_slots():
    def page(bits):
        return rv.chain(rv.NGrams(hash_bits=bits)).fit(["a b"])._repr_html_()

    assert "16 features" in page(4)
    assert "1,048,576 features" not in page(20)


def test_a_report_is_a_table():
    report = rv.metrics.regression({"label": [1.0, 1.0], "prediction": [1.0, 2.0]})
    texts = Page(report).texts
    assert texts[texts.index("mae") + 1] == "0.5000"
    assert texts[texts.index("r2") + 1] == "undefined"


def test_a_report_shows_its_baselines_beside_it():
    pair, train = {"user": [1], "item": [7]}, {"user": [2], "item": [8]}
    texts = Page(rv.metrics.ranking(pair, pair, k=1, train=train)).texts
    assert texts[texts.index("model") :][:3] == ["model", "popularity", "buy_again"]
    assert texts[texts.index("recall") :][:4] == ["recall", "1.0000", "0.0000", "0.0000"]


@pytest.mark.parametrize(
    ("type", "ticks", "shown"),
    [
        (pa.date32(), 2**31 - 1, "5881580-07-11"),
        (pa.date32(), 2_932_896, "9999-12-31"),
        (pa.timestamp("us"), 2**63 - 1, "294247-01-10"),
        (pa.timestamp("ms", "Asia/Tokyo"), 253_402_300_799_000, "9999-12-31"),
    ],
)
def test_dates_that_stand_for_never_are_shown_and_described(type, ticks, shown):
    rows = rv.view(pa.table({"ends": pa.array([ticks, None], type)}))
    assert preview(rows.plan).columns == {"ends": [shown, "null"]}
    assert rows.describe()["latest"][0] == shown


def test_showing_a_step_builds_none_of_its_private_tables():
    step = rv.NGrams().fit(["a b"])
    assert "vocabulary_" in dir(step)
    assert "NGrams" in step._repr_html_()
    assert not [name for name in step._derived if "gpu" in name or "weights" in name]
