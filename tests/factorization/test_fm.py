import datetime as dt
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.metrics import log_loss

import rowview as rv
from rowview.errors import (
    DataError,
    ModelFileError,
    ParameterError,
    SchemaError,
    SkippedRowsWarning,
    TooLargeError,
)
from rowview.factorization import fm_examples
from rowview.schema.keys import KeyIndex
from rowview.views import schedule
from tests.support import Spy, assert_sklearn_accepts

CLASSIFIERS = [rv.FMClassifier, rv.FFMClassifier]
REGRESSORS = [rv.FMRegressor, rv.FFMRegressor]


def xor(rows=2000, seed=0, noise=0.0):
    rng = np.random.default_rng(seed)
    a, b, c = rng.integers(0, 4, (3, rows))
    label = ((a + b) % 2 == 1) ^ (rng.random(rows) < noise)
    frame = pl.DataFrame({"a": a, "b": b, "c": c}).cast(pl.String)
    return frame.with_columns(label=label)


def noisy_ids(rows=30_000, seed=0):
    """Data on which a second pass already starts to overfit."""
    ids = np.random.default_rng(seed + 9).integers(0, 8000, (3, rows)).astype(str)
    return xor(rows, seed, noise=0.3).with_columns(i=ids[0], j=ids[1], k=ids[2])


def mixed(rows=120):
    rng = np.random.default_rng(0)
    return pa.table(
        {
            "text": rng.choice(["a", "b", "", None], rows).tolist(),
            "flag": rng.random(rows) < 0.5,
            "count": rng.integers(0, 5, rows),
            "price": rng.lognormal(0, 3, rows),
            "day": [dt.date(2024, 1, 1 + i % 28) for i in range(rows)],
            "tags": [["x", "y", None][: i % 4] for i in range(rows)],
            "dense": rv.view(rng.normal(size=(rows, 3))).to_arrow()[0],
            "sparse": rv.view(sp.random_array((rows, 9), density=0.3, rng=rng)).to_arrow()[0],
            "label": rng.integers(0, 3, rows),
        }
    )


@pytest.mark.parametrize(
    "step",
    [
        rv.FFMClassifier(categorical="count", min_frequency=2, max_iter=3, random_state=0),
        rv.FMRegressor(hash_bits=6, max_iter=3, random_state=0),
    ],
)
def test_it_keeps_the_promises_of_a_step(step):
    rv.testing.check_step(step, mixed())


@pytest.mark.parametrize("model", CLASSIFIERS + REGRESSORS)
def test_scikit_learn_accepts_it(model):
    reason = "A weight scales one stochastic step, where a repeated row takes several."
    assert_sklearn_accepts(
        model(max_iter=20),
        check_sample_weight_equivalence_on_dense_data=reason,
        check_sample_weight_equivalence_on_sparse_data=reason,
    )


@pytest.mark.parametrize("model", CLASSIFIERS + REGRESSORS)
def test_it_learns_an_xor_of_two_fields_which_rank_zero_cannot(model):
    assert model(random_state=0).fit(xor()).score(xor(seed=1)) > 0.99
    assert model(n_components=0, random_state=0).fit(xor()).score(xor(seed=1)) < 0.6


@pytest.mark.parametrize("model", REGRESSORS)
def test_a_regressor_learns_a_product_of_raw_numbers(model):
    rng = np.random.default_rng(0)
    X = rng.normal([30_000, 0, 5], [100, 1e-3, 1], (3000, 3))
    y = 1e6 + (X[:, 0] - 30_000) * X[:, 1] * 1e4 + 500 * X[:, 2] + rng.normal(0, 100, 3000)
    fitted = model(random_state=0).fit(X[:2000], y[:2000])
    assert fitted.score(X[2000:], y[2000:]) > 0.98
    error = np.mean((fitted.predict(X[2000:]) - y[2000:]) ** 2)
    assert fitted.history_["validation_loss"].min() == pytest.approx(error, rel=0.5)


def test_it_learns_many_classes_of_any_type():
    def rows(seed):
        total = (pl.col("a").cast(int) + pl.col("b").cast(int)) % 3
        return xor(seed=seed).with_columns(label=total.replace_strict({0: "x", 1: "y", 2: "z"}))

    model = rv.FFMClassifier(random_state=0).fit(rows(0))
    assert model.score(rows(1)) > 0.99
    assert model.transform(rv.view(rows(1))).schema["probability"].slot_names == ["x", "y", "z"]


def test_the_spelling_of_labels_changes_nothing():
    rows, found = xor(400, noise=0.2), []
    for no, yes in [(0, 1), (-1, 1), (False, True), ("no", "yes")]:
        spelt = rows.with_columns(pl.col("label").replace_strict({False: no, True: yes}))
        model = rv.FMClassifier(random_state=0).fit(spelt)
        assert set(model.predict(rows)) == {no, yes}
        found.append(model.predict_proba(rows))
    assert all(np.array_equal(found[0], other) for other in found)


def test_fields_says_how_each_column_was_read():
    fields = rv.FMClassifier(max_iter=1).fit(mixed()).fields_
    assert fields.select("field", "kind", "slots").rows() == [
        ("text", "category", 4),
        ("flag", "category", 3),
        ("count", "number", 2),
        ("price", "log", 2),
        ("day", "number", 2),
        ("tags", "categories", 3),
        ("dense", "dense vector", 6),
        ("sparse", "sparse vector", 9),
    ]


def test_a_matrix_has_the_fields_that_it_is_given():
    X, y = np.eye(4)[np.arange(40) % 4], np.arange(40) % 2

    def fields(matrix, **options):
        return rv.FFMClassifier(max_iter=1, **options).fit(matrix, y).fields_["field"].to_list()

    assert fields(X) == [f"features_{i}" for i in range(4)]
    assert fields(sp.csr_array(X)) == ["features"]
    assert fields(X, fields=["u", "v", "u", "v"]) == ["u", "v"]
    assert fields(sp.csr_array(X), fields=np.array([7, 7, 2, 2])) == ["7", "2"]
    with pytest.raises(SchemaError, match="each of the 4 columns"):
        fields(X, fields=[0, 1])
    with pytest.raises(SchemaError, match="each column is a field"):
        rv.FFMClassifier(fields=[0, 1, 2]).fit(xor())


@pytest.mark.parametrize("form", ["table", "dense", "sparse"])
def test_an_unscaled_number_beside_categories_trains_well(form):
    rows = xor().with_columns(income=np.random.default_rng(0).normal(30_000, 3000, 2000))
    X, fields = rows.drop("label"), None
    if form != "table":
        X, fields = X.to_dummies(["a", "b", "c"]).to_numpy(), np.repeat(range(4), [4, 4, 4, 1])
        X = sp.csr_array(X) if form == "sparse" else X
    model = rv.FFMClassifier(fields=fields, random_state=0).fit(X[:1500], rows["label"][:1500])
    assert model.score(X[1500:], rows["label"][1500:]) > 0.99


def test_heavy_tails_and_missing_numbers_carry_their_signal():
    x = np.random.default_rng(0).lognormal(0, 4, 4000)
    rows = pl.DataFrame({"x": x, "label": x > 1})
    assert rv.FMClassifier(random_state=0).fit(rows).score(rows) > 0.97
    rows = pl.DataFrame({"x": np.where(x > 1, np.nan, x), "label": x > 1})
    model = rv.FMClassifier(random_state=0).fit(rows)
    assert model.predict({"x": [None, np.nan, np.inf, 0.1]}).tolist() == [True, True, True, False]
    assert np.isfinite(model.decision_function({"x": [1e308, -1e308]})).all()


def test_lists_and_keys_are_categories():
    rows = xor().select(both=pl.concat_list("a" + pl.col("a"), "b" + pl.col("b")), label="label")
    assert rv.FMClassifier(random_state=0).fit(rows).score(rows) > 0.99
    ints = xor().select(pl.concat_list(pl.col("a").cast(int)), "b", "label")
    assert rv.FFMClassifier(random_state=0).fit(ints).score(ints) > 0.99
    keyed = rv.chain(AsKey("a"), rv.FFMClassifier(random_state=0)).fit(xor())
    assert keyed[-1].fields_.row(0) == ("a", "a", "category", 5)
    assert keyed.score(xor(seed=1)) > 0.99


class AsKey(rv.Step):
    needs_fit = False

    def __init__(self, columns):
        self.columns = columns

    def suits(self, type):
        return True

    def adds(self, inputs):
        return [rv.Column(self.columns, rv.Key(4))]

    def apply(self, batch):
        return {self.columns: batch.arrow(self.columns).cast(pa.int32())}


@pytest.mark.parametrize("options", [{}, {"hash_bits": 16}, {"min_frequency": 2}])
def test_what_training_never_saw_contributes_nothing(options):
    rows = pl.concat([xor(), xor(1).with_columns(a=pl.lit("once"))])
    model = rv.FFMClassifier(random_state=0, **options).fit(rows)
    new = {"a": ["new", "other", None, "once"], "b": ["1"] * 4, "c": ["2"] * 4}
    scores = model.decision_function(new)
    assert scores[0] == scores[1] == scores[2]
    assert (scores[0] == scores[3]) == ("min_frequency" in options)
    nothing = model.decision_function({name: ["new"] for name in "abc"})
    assert nothing == model.table_[0, 0, -4]


def test_a_sparse_slot_that_training_never_saw_contributes_nothing():
    X = np.c_[np.eye(2)[np.arange(100) % 2], np.zeros(100)]
    model = rv.FMClassifier(random_state=0).fit(sp.csr_array(X), X[:, 0])
    scores = model.decision_function(sp.csr_array([[1.0, 0, 0], [1, 0, 50]]))
    assert scores[0] == scores[1] == model.decision_function([[1.0, 0, 0]])[0]


@pytest.mark.parametrize("options", [{}, {"hash_bits": 8}])
def test_null_is_a_category_of_its_own(options):
    rows = {"a": [None, "", "x", "x"] * 50, "label": [1, 0, 0, 0] * 50}
    assert rv.FMClassifier(random_state=0, **options).fit(rows).score(rows) == 1


def test_hashing_bounds_the_model():
    model = rv.FFMClassifier(hash_bits=8, max_iter=1).fit(noisy_ids())
    assert len(model.table_) == 1 + 2**8


def test_row_and_class_weights_move_the_probability():
    rows = pl.DataFrame({"a": ["x"] * 4000, "label": [0, 0, 0, 1] * 1000})
    rows = rows.with_columns(w=1e6 + 8e6 * pl.col("label"))

    def probability(**options):
        model = rv.FMClassifier("a", early_stopping=False, max_iter=5, random_state=0, **options)
        return model.fit(rows).predict_proba(rows[:1])[0, 1]

    assert probability() == pytest.approx(0.25, abs=0.03)
    assert probability(class_weight="balanced") == pytest.approx(0.5, abs=0.03)
    assert probability(class_weight={1: 9}) == pytest.approx(0.75, abs=0.03)
    assert probability(weight="w") == pytest.approx(0.75, abs=0.03)
    with pytest.raises(ParameterError, match="classes are"):
        probability(class_weight={"1": 9})


def test_input_sorted_by_label_trains_well_from_disk_in_many_windows(monkeypatch):
    monkeypatch.setattr(schedule, "WINDOW_BYTES", 100_000)
    rows = rv.view(xor(8000, noise=0.2).sort("label"))
    model = rv.FFMClassifier(max_iter=2, early_stopping=False, random_state=0)
    with rv.using(batch_rows=200):
        in_memory = clone(model).fit(rows)
        with rv.using(memory=1):
            model.fit(rows)
    test = xor(5000, seed=1, noise=0.2)
    assert log_loss(test["label"], model.predict_proba(test)) < 0.53
    assert np.array_equal(model.table_, in_memory.table_)


def test_the_input_is_read_once():
    log = []
    rv.chain(Spy("a", log), rv.FMClassifier(["seen", "b"])).fit(rv.view(xor()))
    assert sum(log) == 2000


def test_racing_threads_learn_as_well_as_one():
    train, test = xor(100_000, noise=0.2), xor(5000, seed=1, noise=0.2)
    with rv.using(threads=3):
        model = rv.FFMClassifier(max_iter=2, early_stopping=False).fit(train)
    assert log_loss(test["label"], model.predict_proba(test)) < 0.51


def test_early_stopping_keeps_the_best_pass_on_validation_data():
    train, test = noisy_ids(), noisy_ids(5000, seed=1)
    model = rv.FFMClassifier(random_state=0).fit(train, validation=test)
    losses = model.history_["validation_loss"]
    assert model.n_iter_ == losses.arg_min() + 1 < len(losses) < 10
    assert log_loss(test["label"], model.predict_proba(test)) == pytest.approx(losses.min(), 1e-5)
    longer = rv.FFMClassifier(max_iter=6, early_stopping=False, random_state=0)
    longer.fit(train, validation=test)
    assert log_loss(test["label"], longer.predict_proba(test)) > losses.min() + 0.01
    assert longer.history_["training_loss"].is_sorted(descending=True)


def test_the_rows_of_the_automatic_hold_out_reach_the_final_model():
    rows = pl.DataFrame({"id": np.arange(1000).astype(str), "label": np.arange(1000) % 2})
    model = rv.FMClassifier(random_state=0).fit(rows)
    assert model.history_["validation_loss"].null_count() == 0
    unseen = model.decision_function({"id": ["new"]})
    assert np.array_equal(model.decision_function(rows) > unseen, rows["label"] == 1)


def test_partial_fit_adds_categories_and_keeps_its_scaling_and_its_state(tmp_path):
    def day(names, x):
        return {"a": names * 200, "b": ["p"] * 400, "x": [x, x + 1, x + 1, x] * 100}, [0, 1] * 200

    model = rv.FFMClassifier(random_state=0).partial_fit(*day(["u", "v"], 0))
    scaling = model.encoding_["readers"][2][1]["scaling"].copy()
    model.save(tmp_path / "model.rv")
    loaded = rv.load(tmp_path / "model.rv")
    for each in model, loaded:
        each.partial_fit(*day(["w", "z"], 2))
    assert np.array_equal(model.table_, loaded.table_)
    assert np.array_equal(model.encoding_["readers"][2][1]["scaling"], scaling)
    assert model.score(*day(["u", "v"], 0)) == model.score(*day(["w", "z"], 2)) == 1


def test_partial_fits_add_up_to_a_fit():
    options = {"early_stopping": False, "random_state": 0}
    whole = rv.FFMRegressor(max_iter=3, **options).fit(xor())
    stepwise = rv.FFMRegressor(max_iter=2, warm_start=True, **options).partial_fit(xor()).fit(xor())
    assert np.array_equal(whole.table_, stepwise.table_)


def test_a_chain_goes_on_learning():
    rows = {"text": ["good film", "bad film"] * 100, "label": [1, 0] * 100}
    model = rv.chain(rv.NGrams("text", output="w"), rv.FMClassifier("w", max_iter=1)).fit(rows)
    before = model.predict_proba(rows)[0, 1]
    assert model.partial_fit(rows).predict_proba(rows)[0, 1] > before > 0.5


def test_a_changed_schema_or_layout_is_a_clear_error():
    model = rv.FMClassifier(max_iter=1).fit(xor())
    with pytest.raises(SchemaError, match=r"'a' as text, but here that is int64"):
        model.partial_fit(xor().cast({"a": pl.Int64}))
    with pytest.raises(SchemaError, match="no column 'b'"):
        model.partial_fit(xor().drop("b"))
    with pytest.raises(ParameterError, match="n_components has changed"):
        model.set_params(n_components=3).partial_fit(xor())
    with pytest.raises(SchemaError, match="no column 'd'"):
        rv.FMClassifier(categorical=["d"]).fit(xor())


@pytest.mark.parametrize("model", [rv.FMClassifier, rv.FMRegressor])
def test_rows_that_are_not_finite_are_skipped_and_counted(model):
    rng = np.random.default_rng(0)
    x, w, y, s = rng.normal(size=50), np.ones(50), np.arange(50.0) % 2, rng.random((50, 2))
    x[44], w[45], w[46], y[47], y[48], s[49, 1] = np.inf, np.nan, np.inf, np.nan, np.inf, np.nan
    rows = rv.view({"x": x, "w": w, "label": y, "s": sp.csr_array(s)}).to_arrow()
    with pytest.warns(SkippedRowsWarning, match="skipped 6 rows"):
        fitted = model(weight="w", random_state=0).fit(rows)
    assert fitted.n_skipped_ == 6
    assert np.array_equal(fitted.table_, clone(fitted).fit(rows[:44]).table_)
    assert np.isfinite(fitted.transform(rows)).all()
    with pytest.raises(DataError, match="cannot be negative"):
        model().fit(x[:9, None], y[:9], -w[:9])


def test_skipping_every_row_is_an_error():
    with pytest.raises(DataError, match="all 2 have"):
        rv.FMRegressor().fit({"x": [1, 2], "label": [np.inf, None]})


def test_divergence_is_an_error_and_leaves_no_model():
    model = rv.FMRegressor(learning_rate=1e30, random_state=0)
    with pytest.raises(DataError, match="diverged"):
        model.fit(xor())
    assert not model.is_fitted


def test_a_model_too_large_is_refused_with_the_bytes_needed():
    X = sp.eye_array(2, 554_365, format="csr")
    model = rv.FFMClassifier(n_components=50_000, fields=np.arange(554_365) % 86)
    with pytest.raises(TooLargeError, match=r"needs [\d,]{17} bytes"):
        model.fit(X, [0, 1])


@pytest.mark.parametrize(
    "damage",
    [
        lambda model: setattr(model, "table_", model.table_[:-1]),
        lambda model: setattr(model, "table_", model.table_ * np.float32("nan")),
        lambda model: setattr(model, "n_components_", 64),
        lambda model: model.encoding_["readers"][0][1].update(fields=np.int32([99])),
        lambda model: model.encoding_["readers"][0][1].update(
            index=KeyIndex.of(pa.array([1, 2, 3]))
        ),
        lambda model: model.encoding_["readers"][3][1].update(scaling=np.ones((9, 4))),
        lambda model: model.encoding_["readers"][7][1].update(fields=np.int32([7, 7])),
    ],
)
def test_a_file_that_would_mislead_a_kernel_is_refused(damage, tmp_path):
    model = rv.FFMClassifier(max_iter=1).fit(mixed())
    damage(model)
    model.save(tmp_path / "model.rv")
    with pytest.raises(ModelFileError, match="damaged"):
        rv.load(tmp_path / "model.rv")


@pytest.mark.parametrize("model", REGRESSORS)
def test_importances_find_the_planted_effects(model):
    rows = xor(6000).with_columns(label=6 * pl.col("label") + 2 * (pl.col("c") < "2"))
    found = model(random_state=0).fit(rows).importances(rows)
    assert found.drop("importance").rows()[:2] == [("a", "b"), ("c", None)]
    assert found["importance"].to_list() == pytest.approx([3, 1, 0, 0, 0, 0], abs=0.1)


def test_the_flights_example_beats_the_published_losses(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "flights.py"
    output = subprocess.check_output([sys.executable, example], cwd=tmp_path, text=True)
    assert float(re.search(r"^log_loss +(\S+)", output, re.MULTILINE)[1]) < 0.46
    assert re.search(r"month\W+day", output)


def test_a_small_table_is_not_memorized():
    rows = noisy_ids(2000).with_columns(pl.col("i", "j", "k").str.head(2))
    models = (rv.FMClassifier(random_state=i).fit(rows.slice(80 * i, 80)) for i in range(5))
    losses = [log_loss(rows["label"][400:], m.predict_proba(rows[400:])) for m in models]
    assert np.mean(losses) < np.log(2) + 0.15


def test_a_column_that_was_all_missing_is_scaled_when_its_numbers_come():
    rows = xor().with_columns(price=30_000.0 + 1000 * pl.col("label"), kept=pl.col("c").cast(int))
    rows = rows.select("price", "kept", "label")
    model = rv.FMClassifier(random_state=0).fit(rows.with_columns(price=np.nan))
    before = model._encoding.readers[1].scaling
    assert np.isfinite(model.decision_function(rows)).all()
    assert model.partial_fit(rows.with_columns(pl.col("kept") * 2)).score(rows) > 0.99
    assert np.array_equal(model._encoding.readers[1].scaling, before)


def test_a_matrix_of_codes_is_not_read_as_one_bag_of_categories():
    codes = np.random.default_rng(0).integers(0, 4, (500, 2))
    label = codes[:, 0] > codes[:, 1]
    with pytest.raises(SchemaError, match="astype"):
        rv.FFMClassifier(categorical="features").fit(codes, label)
    text = codes.astype(str)
    assert rv.FFMClassifier(random_state=0).fit(text, label).score(text, label) == 1


@pytest.mark.parametrize("validation", [None, xor(seed=1)])
def test_only_the_rows_to_train_on_take_a_window(validation, monkeypatch):
    windows, window = [], fm_examples._Window
    monkeypatch.setattr(fm_examples, "_Window", lambda size: windows.append(size) or window(size))
    with rv.using(memory=1):
        model = rv.FMClassifier(random_state=0).fit(xor(), validation=validation)
    assert len(windows) == 1
    assert model.score(xor(seed=2)) > 0.99
