import mmap
import pickle
import runpy
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from sklearn.model_selection import GridSearchCV, KFold

import rowview as rv
from rowview.errors import (
    DataError,
    ModelFileError,
    ParameterError,
    SchemaError,
    SkippedRowsWarning,
    TooLargeError,
)
from rowview.factorization import mf_pairs, mf_rows, mf_sgd

BOTH = pytest.mark.parametrize("implicit", [False, True])


def planted(users=300, items=200, density=0.25, noise=0.0, draw="normal"):
    """Training and test ratings from a matrix of rank 4 plus biases, with a deviation near 1."""
    rng = np.random.default_rng(0)
    draw = getattr(rng, draw)
    matrix = draw(size=(users, 4)) @ draw(size=(4, items)) / 2
    matrix += 3 + rng.normal(0, 0.3, (users, 1)) + rng.normal(0, 0.3, items)
    user, item = np.indices(matrix.shape).reshape(2, -1)
    rows = pl.DataFrame({"user": user, "item": item, "label": matrix.ravel()})
    seen = rng.random(len(rows)) < density
    train = rows.filter(seen).with_columns(pl.col("label") + rng.normal(0, noise, seen.sum()))
    return train, rows.filter(~seen)


def clubs():
    """Users buy only items of their own parity, about half of them."""
    rng = np.random.default_rng(0)
    pairs = [(u, i) for u in range(60) for i in range(u % 2, 40, 2) if rng.random() < 0.5]
    return pl.DataFrame([(f"u{u}", i) for u, i in pairs], ["user", "item"], orient="row")


def model(**options):
    return rv.MatrixFactorization(**{"random_state": 0, "max_iter": 30} | options)


def rmse(fitted, rows):
    return float(np.sqrt(np.mean((fitted.predict(rows) - rows["label"].to_numpy()) ** 2)))


def fitted_on_ratings(implicit, **options):
    train, _ = planted(90, 150)
    rows = train.with_columns(pl.col("label").abs())
    return model(implicit=implicit, label="label", **options).fit(rows), rows


@BOTH
def test_it_keeps_the_promises(implicit):
    rows = clubs().with_columns(label=pl.col("item") % 5)
    rv.testing.check_step(model(implicit=implicit, n_components=5, max_iter=3), rows)


def test_a_planted_matrix_is_recovered_with_the_defaults():
    train, test = planted()
    assert rmse(rv.MatrixFactorization(random_state=0).fit(train), test) < 0.05


def test_noise_is_not_learnt():
    train, test = planted(noise=1.0)
    assert rmse(rv.MatrixFactorization(random_state=0).fit(train), test) < 0.65


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 0), (-20, 50), (1, 1e10)])
def test_any_rating_scale_gives_the_same_model(scale, shift):
    train, test = planted(noise=0.7)
    moved = model().fit(train.with_columns(pl.col("label") * scale + shift))
    expected = model().fit(train).predict(test)
    found = (moved.predict(test) - shift) / scale
    assert np.abs(found - expected).mean() < (0.1 if scale < 0 else 1e-3)


def test_constant_ratings_and_wild_outliers_stay_finite():
    train, test = planted(60, 40)
    assert model().fit(train.with_columns(label=4)).predict(test) == pytest.approx(4, abs=0.01)
    wild = train["label"].clone().scatter(5, 1e9)
    fitted = model(learning_rate=5).fit(train, wild, wild.abs())
    assert np.isfinite(fitted.predict(test)).all()
    with pytest.raises(DataError, match="Rescale"):
        model().fit(train, wild * 1e200)


def test_repeated_ratings_are_averaged_and_weights_count():
    rows = pl.DataFrame({"user": [0, 0, 1] * 200, "item": 0, "label": [1, 5, 2] * 200})
    assert model().fit(rows).predict(rows[:1]) == pytest.approx(3, abs=0.1)
    weighted = rows.with_columns(w=pl.Series([3e6, 1e6, 1e6] * 200))
    assert model(weight="w").fit(weighted).predict(rows[:1]) == pytest.approx(2, abs=0.1)


@BOTH
def test_rows_of_no_weight_change_nothing(implicit):
    rows = clubs().with_columns(label=pl.col("item") % 5 + 1, w=2)
    more = pl.concat([rows[:9].with_columns(user=pl.lit("ghost"), w=0), rows])
    step = model(implicit=implicit, weight="w")
    assert step.fit(more).user_factors().equals(step.fit(rows).user_factors())


def test_non_negative_factors():
    train, test = planted(draw="exponential")
    fitted = model(non_negative=True, max_iter=None).fit(train)
    assert min(fitted.user_factors_.min(), fitted.item_factors_.min()) >= 0
    assert rmse(fitted, test) < 0.4


def test_the_validation_loss_is_recorded_and_the_best_pass_kept():
    train, test = planted(noise=1.5)
    test = pl.concat([test, pl.DataFrame({"user": [999, 1], "item": [1, 999], "label": 3.0})])
    fitted = model(alpha=0.002).fit(train, validation=test)
    losses = fitted.history_["validation_loss"]
    assert len(losses) == fitted.n_iter_ + 5 < 30
    assert rmse(fitted, test) ** 2 == pytest.approx(losses.min(), rel=1e-4)
    unstopped = model(alpha=0.002, early_stopping=False).fit(train, validation=test)
    assert rmse(unstopped, test) ** 2 == pytest.approx(unstopped.history_[29, 2], rel=1e-4)


def test_an_automatic_hold_out_is_not_lost():
    train, _ = planted(noise=1.5)
    loners = pl.DataFrame({"user": range(1000, 1100), "item": 0, "label": 9.0})
    fitted = model(alpha=0.002, early_stopping=True).fit(
        pl.concat([train, loners], how="vertical_relaxed")
    )
    assert fitted.n_iter_ < len(fitted.history_) < 30
    assert (fitted.user_factors().filter(pl.col("user") >= 1000)["bias"] > 0).all()
    assert len(fitted.seen_items_) == len(train) + 100
    assert model(early_stopping=True, validation_fraction=0.5).fit(loners[:1]).mean_ == 9


@BOTH
def test_threads_batches_and_spilling_do_not_change_a_fit(implicit, monkeypatch):
    monkeypatch.setattr(mf_pairs, "BLOCK_ROWS", 1000)
    monkeypatch.setattr(mf_rows, "_SPAN", 500)
    monkeypatch.setattr(mf_sgd, "_LEAST_TASK", 1)
    with rv.using(threads=1):
        expected, rows = fitted_on_ratings(implicit, max_iter=3)
    for chosen in ({"threads": 2}, {"threads": 5, "batch_rows": 333}, {"memory": 1}):
        with rv.using(**chosen):
            found = model(implicit=implicit, label="label", max_iter=3).fit(rows.lazy())
        assert pickle.loads(pickle.dumps(found)).recommend().equals(expected.recommend())
        assert found.history_.equals(expected.history_)
    owner = found.seen_items_
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner, mmap.mmap)


def test_unseen_ids_get_the_mean_and_the_known_bias():
    fitted = model().fit({"user": ["a", "a", "b"], "item": [0, 1, 0], "label": [5, 4, 0]})
    asked = rv.view({"user": ["c", "a", None, "a"], "item": [1, 7, 7, 0]})
    found = fitted.transform(asked).to_polars()
    expected = [3 + fitted.item_biases_[1], 3 + fitted.user_biases_[0], 3]
    assert found["prediction"][:3].to_list() == pytest.approx(expected)
    assert expected[1] > 3.1
    assert found["known_user"].to_list() == [False, True, False, True]
    assert found["known_item"].to_list() == [True, False, False, True]


def test_implicit_feedback_needs_no_label_and_finds_the_clubs():
    fitted = rv.MatrixFactorization("user", "item", implicit=True).fit(clubs())
    found = fitted.recommend(k=3)
    assert found.columns == ["user", "item", "score", "rank", "known_user"]
    assert len(found) == 180
    assert (found["user"].str.slice(1).cast(int) % 2 == found["item"] % 2).all()
    losses = fitted.history_["training_loss"].to_numpy()
    assert (np.diff(losses) < 1e-5).all()


def test_an_unseen_user_gets_popular_items():
    rows = clubs()
    found = model(implicit=True).fit(rows).recommend("stranger", 3)
    shares = rows["item"].value_counts(sort=True)["count"][:3] / 60
    assert found["score"].to_list() == pytest.approx(shares.to_list())
    assert not found["known_user"].any()


def test_repeats_add_confidence_as_a_label_would():
    rows = clubs()
    repeated = model(implicit=True).fit(pl.concat([rows, *[rows[:1]] * 9]))
    assert repeated.predict(rows[:1]) > model(implicit=True).fit(rows).predict(rows[:1]) + 0.02
    counted = model(implicit=True).fit(rows, [10] + [1] * (len(rows) - 1))
    assert counted.predict(rows) == pytest.approx(repeated.predict(rows), abs=0.01)


def test_a_zero_label_is_seen_but_not_liked():
    rows = pl.concat(
        [clubs().with_columns(n=1), pl.select(user=pl.lit("u0"), item=1, n=0)],
        how="vertical_relaxed",
    )
    fitted = model(implicit=True, label="n").fit(rows)
    assert abs(fitted.predict(rows[-1:])[0]) < 0.05
    assert 1 not in fitted.recommend("u0", 40)["item"]


@BOTH
@pytest.mark.parametrize("k", [1, 7, 1000])
def test_recommendations_equal_a_full_sort(implicit, k):
    fitted, rows = fitted_on_ratings(implicit)
    users = [*range(89, -1, -1), 500]
    pairs = pl.DataFrame({"user": users}).join(rows.select("item").unique(), how="cross")
    scored = pairs.with_columns(score=fitted.predict(pairs))
    for options, allowed in [
        ({}, scored.join(rows, ["user", "item"], "anti")),
        ({"exclude_seen": False}, scored),
        (
            {"exclude_seen": False, "candidates": [9, 3, 3, 777]},
            scored.filter(pl.col("item").is_in([3, 9])),
        ),
    ]:
        found = fitted.recommend(users, k, **options)
        ranked = allowed.with_columns(
            rank=pl.col("score").rank("ordinal", descending=True).over("user")
        )
        expected = ranked.filter(pl.col("rank") <= k).sort(
            pl.col("user") == 500, -pl.col("user"), "rank"
        )
        assert found["user", "rank"].rows() == expected["user", "rank"].rows()
        np.testing.assert_allclose(found["score"], expected["score"], atol=1e-5)
        own = found.join(allowed, ["user", "item"])
        assert len(own.unique(["user", "item"])) == len(found)
        np.testing.assert_allclose(own["score"], own["score_right"], atol=1e-5)


def test_users_can_be_given_in_many_ways():
    fitted, _ = fitted_on_ratings(True)
    expected = fitted.recommend([3])
    table = pl.DataFrame({"other": 1, "user": [3, 3]})
    for users in (
        3,
        np.int8(3),
        3.0,
        {3},
        np.array([3]),
        pl.Series([3]),
        table,
        table.lazy(),
        rv.view(table),
    ):
        assert fitted.recommend(users).rows() == expected.rows()
    assert (
        fitted.recommend([]).schema == fitted.recommend(3, candidates=[]).schema == expected.schema
    )
    assert fitted.recommend(3, candidates=[]).is_empty()
    with pytest.raises(ParameterError, match="k must be"):
        fitted.recommend(3, k=0)


def test_similar_items_are_by_cosine():
    fitted, _ = fitted_on_ratings(False)
    factors = fitted.item_factors()
    assert rv.view(factors).schema["factors"].type == rv.Vector(pa.float32(), (32,))
    vectors = factors.sort("item")["factors"].to_numpy().astype(float)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    order = np.argsort(-vectors @ vectors[5])[1:4]
    found = fitted.similar_items([999, 5], k=3)
    assert found["item", "similar_item", "rank"].rows() == [
        (5, i, r + 1) for r, i in enumerate(order)
    ]
    np.testing.assert_allclose(found["score"], vectors[order] @ vectors[5], atol=1e-5)


@pytest.mark.parametrize("keep_users", [True, False])
def test_a_new_rater_is_folded_in(keep_users):
    train, test = planted(noise=0.2)
    fitted = model().fit(train.filter(pl.col("user") > 0))
    own, others = test.filter(user=0), test.filter(user=1)
    folded = fitted.fold_in(train.filter(user=0)[:25], keep_users=keep_users)
    assert rmse(folded, own) < 0.75 * rmse(fitted, own)
    assert folded.item_factors().equals(fitted.item_factors())
    assert not fitted.recommend(0)["known_user"].any()
    assert folded.recommend(1)["known_user"].all() == keep_users
    if keep_users:
        assert folded.predict(others) == pytest.approx(fitted.predict(others), abs=1e-5)


def test_a_new_buyer_is_folded_in():
    rows = clubs()
    fitted = model(implicit=True).fit(rows)
    with pytest.warns(SkippedRowsWarning, match="1 rows with a null or unknown id"):
        folded = fitted.fold_in({"user": ["new"] * 4, "item": [1, 3, 5, 999]})
    found = folded.recommend("new", 5)["item"]
    assert (found % 2 == 1).all()
    assert not {1, 3, 5} & set(found)
    twin = fitted.fold_in(rows.filter(user="u7"), keep_users=False)
    assert twin.user_factors_[0] == pytest.approx(fitted.user_factors_[7], abs=1e-3)


def test_a_warm_start_adds_ids_and_keeps_what_it_knew():
    train, test = planted(noise=0.3)
    is_new = (pl.col("user") >= 280) | (pl.col("item") >= 195)
    fitted = model(warm_start=True).fit(train.filter(~is_new))
    old, new = rmse(fitted, test.filter(~is_new)), rmse(fitted, test.filter(is_new))
    fitted.fit(train.filter(is_new))
    assert rmse(fitted, test.filter(~is_new)) < 1.1 * old
    assert rmse(fitted, test.filter(is_new)) < 0.6 * new
    assert fitted.recommend(k=200).join(train, ["user", "item"]).is_empty()
    with pytest.raises(ParameterError, match="cannot change"):
        fitted.set_params(n_components=3).fit(train)


@pytest.mark.parametrize("again", [True, False])
def test_an_implicit_warm_start_counts_each_pair_once(again):
    rows = clubs()
    warm = model(implicit=True, warm_start=True).fit(rows[:400])
    warm.fit(rows if again else rows[400:])
    cold = model(implicit=True).fit(rows)
    assert warm.predict(rows) == pytest.approx(cold.predict(rows), abs=0.05)


@BOTH
def test_bad_rows_are_skipped_and_counted(implicit):
    rows = {
        "user": ["a", None, "b", "c", "d", "e", "a"],
        "item": [0.0, 1.0, np.nan, 2.0, 2.0, 2.0, 1.0],
        "y": [1.0, 1.0, 1.0, np.nan, np.inf, None, 2.0],
    }
    step = model(implicit=implicit, label="y")
    with pytest.warns(SkippedRowsWarning, match="skipped 5 rows"):
        step.fit(rows)
    assert (step.n_skipped_, len(step.users_), len(step.items_)) == (5, 1, 2)
    with pytest.raises(DataError, match="no rows to learn from: all 5"):
        step.fit(pl.DataFrame(rows)[1:6])


def test_an_id_of_another_type_is_a_schema_error():
    fitted, rows = fitted_on_ratings(False)
    texts = rows.with_columns(pl.col("user").cast(str))
    for attempt in (fitted.transform, fitted.recommend, fitted.fold_in):
        with pytest.raises(SchemaError, match=r"'user' as int64.* text"):
            attempt(texts)
    with pytest.raises(SchemaError, match=r"validation data.*'user' as int64.* text"):
        model().fit(rows, validation=texts)


def test_odd_ids_and_names_are_ordinary():
    days = [date(2020, 1, 1) + timedelta(i) for i in range(3)]
    rows = pl.DataFrame({"": [0, 2**64 - 1, 0], "day": days}, {"": pl.UInt64, "day": pl.Date})
    found = model(user="", item="day", implicit=True).fit(rows).recommend(0)
    assert found.rows()[0][:2] == (0, days[1])
    clash = model(user="rank", item="day", implicit=True).fit(rows.rename({"": "rank"}))
    with pytest.raises(SchemaError, match="Rename"):
        clash.recommend()


def test_keys_come_back_as_the_values_they_stand_for(tmp_path):
    class Keys(rv.Step):
        needs_fit, columns = False, "user"

        def suits(self, type):
            return True

        def adds(self, inputs):
            return [rv.Column("user", rv.Key(3), list_keys=lambda: pa.array(["x", "y", "z"]))]

        def apply(self, batch):
            return {"user": batch.arrow("user").cast(pa.int32())}

    keyed = Keys().transform(rv.view({"user": [2, 0, None], "item": [7, 8, 9]}))
    with pytest.warns(SkippedRowsWarning):
        model(implicit=True).fit(keyed).save(tmp_path / "model.rv")
    fitted = rv.load(tmp_path / "model.rv")
    assert fitted.recommend()["user", "item"].rows() == [("z", 8), ("x", 7)]
    assert fitted.recommend(["y", "x"], 1)["known_user"].to_list() == [False, True]
    assert fitted.recommend(keyed, 1)["user"].to_list() == ["z", "x", None]
    assert fitted.transform(keyed).to_polars()["known_user"].to_list() == [True, True, False]


def test_a_search_finds_the_better_rank():
    train, _ = planted()
    search = GridSearchCV(
        model(), {"n_components": [1, 8]}, cv=KFold(2, shuffle=True, random_state=0)
    )
    assert search.fit(train.drop("label"), train["label"]).best_params_ == {"n_components": 8}


@pytest.mark.parametrize(
    "options",
    [
        {"item": "user"},
        {"n_components": 0},
        {"alpha": -1},
        {"implicit": True, "non_negative": True},
    ],
)
def test_bad_parameters(options):
    with pytest.raises(ParameterError):
        model(**options).fit(planted(9, 9)[0])


def test_a_model_too_large_is_refused(monkeypatch):
    monkeypatch.setattr("rowview.compute.settings.machine_memory", lambda: 10**6)
    with pytest.raises(TooLargeError, match="bytes"):
        model(n_components=4000).fit(planted()[0])


@pytest.mark.parametrize("name", ["seen_items_", "seen_offsets_", "item_factors_", "item_priors_"])
def test_a_damaged_model_file_is_refused(name, tmp_path):
    fitted, _ = fitted_on_ratings(True, max_iter=1)
    array = getattr(fitted, name)
    setattr(fitted, name, array + 1000 if array.dtype.kind == "i" else array[1:])
    fitted.save(tmp_path / "model.rv")
    with pytest.raises(ModelFileError):
        rv.load(tmp_path / "model.rv")


def test_the_purchases_example_beats_popularity(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "purchases.py", run_name="__main__")
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    new, everything = ([*map(float, line[1:])] for line in lines if line[:1] == ["ndcg"])
    assert new[0] > 0.08 > new[1]
    assert everything[2] > everything[0] > 0.3 > everything[1]


@pytest.mark.parametrize("memory", [10**9, 1])
def test_ratings_sorted_by_value_train_as_well_as_shuffled_ones(memory, monkeypatch):
    monkeypatch.setattr(mf_pairs, "BLOCK_ROWS", 4000)
    train, test = planted(noise=1.0)
    train = train.with_columns(weight=1 + pl.col("user") % 2)
    with rv.using(memory=memory):
        shuffled, ordered = (
            model(weight="weight", max_iter=10).fit(rows)
            for rows in (train.sample(fraction=1, shuffle=True, seed=0), train.sort("label"))
        )
    assert rmse(ordered, test) < 1.03 * rmse(shuffled, test)
    assert len(ordered.seen_items_) == len(train)


def test_a_user_whose_items_are_all_unknown_still_gets_popular_ones():
    fitted = model(implicit=True).fit(clubs())
    with pytest.warns(SkippedRowsWarning, match="1 rows"):
        folded = fitted.fold_in({"user": ["lost", "new"], "item": [999, 2]})
    assert folded.recommend("lost").equals(fitted.recommend("lost"))
    assert folded.recommend("new")["known_user"].all()


def test_an_implicit_fit_refuses_validation_data_that_it_would_not_use():
    with pytest.raises(ParameterError, match=r"metrics\.ranking"):
        model(implicit=True).fit(clubs(), validation=clubs())


@BOTH
def test_folding_in_refuses_a_changed_kind_of_feedback(implicit):
    fitted, rows = fitted_on_ratings(implicit)
    with pytest.raises(ParameterError, match="implicit has changed"):
        fitted.set_params(implicit=not implicit, label=None).fold_in(rows)


@pytest.mark.parametrize(
    "damage",
    [
        lambda m: {"item_factors_": m.item_factors_ * np.nan},
        lambda m: {name: getattr(m, name)[:, :0] for name in ("user_factors_", "item_factors_")},
        lambda m: {"scale_": 0.0},
    ],
)
def test_a_file_with_numbers_that_no_fit_gives_is_refused(damage, tmp_path):
    fitted = model(implicit=True).fit(clubs())
    vars(fitted).update(damage(fitted))
    fitted.save(tmp_path / "model.rv")
    with pytest.raises(ModelFileError):
        rv.load(tmp_path / "model.rv")
