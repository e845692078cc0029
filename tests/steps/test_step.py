import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import rowview as rv
from rowview.errors import ColumnNotFoundError, DataError, ParameterError, SchemaError
from rowview.steps.estimator import NotFittedError
from rowview.steps.step import derived
from tests.support import Centre, Nearest, Spy, assert_sklearn_accepts

FRAME = pl.DataFrame(
    {
        "a": [0.0, 1, 2, 9, 10, 11] * 3,
        "b": [1, 2, 3] * 6,
        "name": list("uvwxyz") * 3,
        "label": [0, 0, 0, 1, 1, 1] * 3,
    }
)
CUSTOM = {"Centre": Centre, "Nearest": Nearest}


@pytest.mark.parametrize(
    "step",
    [Centre(["b", "a"]), Nearest(), Nearest(label="name"), rv.chain(Centre(), rv.chain(Nearest()))],
    ids=str,
)
def test_steps_keep_the_promises(step):
    rv.testing.check_step(step, FRAME, custom=CUSTOM)


def test_scikit_learn_accepts_a_model():
    assert_sklearn_accepts(Nearest(), check_all_zero_sample_weights_error="It is only a sample.")


def test_a_view_gives_a_view_and_anything_else_a_matrix():
    step = Centre(["a", "b"]).fit(FRAME)
    result = step.transform(rv.view(FRAME))
    assert result.schema.names == FRAME.columns
    expected = FRAME.select("a", "b").to_numpy() - [5.5, 2]
    np.testing.assert_equal(result.select("a", "b").to_polars().to_numpy(), expected)
    bare = FRAME.select("a", "b").to_numpy()
    for data in (FRAME, FRAME.lazy(), FRAME.to_pandas(), FRAME.to_arrow(), FRAME.to_dicts(), bare):
        np.testing.assert_equal(step.transform(data), expected)
        np.testing.assert_equal(clone(step).fit_transform(data), expected)


def test_set_output_shapes_matrices_and_leaves_views_alone():
    step = clone(Centre("a").set_output(transform="pandas")).fit(FRAME)
    frame = step.transform(pd.Series([5.5, 6.5], index=[7, 8]))
    assert frame.to_dict() == {"a": {7: 0, 8: 1}}
    assert isinstance(step.transform(rv.view(FRAME)), rv.View)
    assert step.set_output(transform="polars").transform([6.5]).to_dicts() == [{"a": 1}]


@pytest.mark.parametrize("classes", [(0, 1), (-1, 1), (False, True), ("no", "yes"), (0.0, 1.0)])
def test_labels_come_back_as_the_user_wrote_them(classes):
    y = [classes[i] for i in FRAME["label"]]
    model = Nearest().fit(FRAME, y)
    assert model.predict(FRAME.drop("label")).tolist() == y
    assert model.classes_.tolist() == list(classes)
    np.testing.assert_equal(model.predict_proba(FRAME), Nearest().fit(FRAME).predict_proba(FRAME))
    assert model.score(FRAME, y) == 1


def test_probabilities_are_named_by_class():
    scored = Nearest(["a"], label="name").fit_transform(rv.view(FRAME))
    assert scored.schema["probability"].slot_names == list("uvwxyz")
    np.testing.assert_allclose(scored.to_numpy("probability").sum(axis=1), 1)


def test_no_step_of_a_chain_takes_the_label_or_the_weight_for_a_feature():
    model = rv.chain(Centre(), Nearest(weight="b")).fit(FRAME)
    assert model[0].inputs_.names == model[-1].inputs_.names == model.inputs_.names == ["a"]
    with pytest.raises(SchemaError, match="both an input and the label"):
        Nearest(["a", "label"]).fit(FRAME)


def test_y_stays_with_its_rows_in_a_lazy_view():
    rows = rv.view(FRAME).filter(pl.col("b") > 1)
    with rv.using(batch_rows=2):
        assert Nearest("a").fit(rows, ["low", "low", "high", "high"] * 3).predict([0]) == ["low"]
    with pytest.raises(DataError, match="y has 18 values for 12 rows"):
        Nearest("a").fit(rows, FRAME["label"])


def test_a_chain_checks_every_step_before_it_reads_a_row():
    log = []
    model = rv.chain(Spy("a", log), Centre("seen"), Nearest(["seen", "name"]))
    with pytest.raises(
        SchemaError, match=r"Step 3 .* Nearest: It needs numbers, but 'name' is text"
    ):
        model.fit(rv.view(FRAME))
    with pytest.raises(ColumnNotFoundError, match="Did you mean 'label'"):
        model.set_params(nearest__features="seen", nearest__label="lable").fit(FRAME)
    assert not log


def test_a_failed_fit_changes_nothing():
    model = rv.chain(Centre("a"), Nearest()).fit(FRAME)
    with pytest.raises(DataError, match="1 class"):
        model.fit(FRAME.head(3))
    assert model[0].means_ == {"a": 5.5}
    assert model.score(FRAME) == 1


def test_a_fitted_step_checks_types_and_takes_a_column_of_nulls():
    step = Centre("a").fit(FRAME)
    with pytest.raises(SchemaError, match="fitted on 'a' as float64, but here that is text"):
        step.transform({"a": ["2"]})
    assert step.transform(rv.view({"a": [None]})).to_arrow()["a"].to_pylist() == [None]
    with pytest.raises(NotFittedError, match="Call fit"):
        rv.chain(Nearest()).predict(FRAME)


def test_a_step_that_prepares_the_label_is_not_needed_to_predict():
    model = rv.chain(Centre("label"), Centre("a"), Nearest()).fit(
        FRAME.with_columns(pl.col("label") * 2)
    )
    assert model.predict({"a": [11], "b": [1]}).tolist() == [1]


def test_a_chain_gives_the_new_columns_that_no_later_step_reads():
    model = rv.chain(Centre("b"), Spy("a", []), Centre("seen")).fit(FRAME)
    assert model.get_feature_names_out().tolist() == ["b", "seen"]
    assert model.transform(FRAME)[0].tolist() == [-1, -5.5]


def test_chains_and_steps_work_inside_scikit_learn():
    model = rv.chain(Centre(), Nearest())
    assert is_classifier(model)
    grid = {"nearest__features": ["b", "a"], "centre": ["passthrough", Centre()]}
    search = GridSearchCV(model, grid, cv=3, scoring="roc_auc", error_score="raise")
    assert search.fit(FRAME, FRAME["label"]).best_params_["nearest__features"] == "a"
    pipeline = make_pipeline(Centre("a"), LogisticRegression()).fit(FRAME, FRAME["label"])
    assert pipeline.score(FRAME, FRAME["label"]) == 1
    with pytest.raises(ParameterError, match="Learner"):
        rv.chain(LogisticRegression())


class Online(Nearest):
    incremental = True

    def learn(self, data):
        super().learn(data)
        self.held_out_ = data.validation and data.validation.select("a", data.label).to_arrow()


def test_partial_fit_leaves_earlier_steps_as_they_are():
    model = rv.chain(Centre("a"), Online()).partial_fit(FRAME.head(3), classes=[0, 1])
    model.partial_fit(FRAME)
    assert model[0].means_ == {"a": 1}
    with pytest.raises(DataError, match=r"\[7\] are new"):
        model.partial_fit(FRAME.with_columns(label=7))
    assert not hasattr(rv.chain(Nearest()), "partial_fit")


def test_validation_data_passes_through_the_earlier_steps():
    held_out = FRAME.head(1)
    for validation in (held_out, rv.view(held_out), (held_out.drop("label"), [0])):
        for y in (None, FRAME["label"]):
            model = rv.chain(Centre("a"), Online()).fit(FRAME, y, validation=validation)
            assert model[-1].held_out_.columns == pa.table({"a": [-5.5], "y": [0]}).columns
    with pytest.raises(SchemaError, match="validation"):
        model.fit(FRAME, validation=held_out.with_columns(label=pl.lit("0")))


def test_a_derived_value_is_computed_once_for_all_threads():
    calls = []

    class Slow(Centre):
        @derived
        def table(self):
            calls.append(time.sleep(0.05))
            return object()

    with ThreadPoolExecutor(4) as pool:
        tables = set(pool.map(lambda step: step.table, [Slow()] * 4))
    assert len(tables) == len(calls) == 1


def test_what_the_label_is_made_from_is_no_feature():
    frame = FRAME.drop("label")
    model = rv.chain(rv.Map("a", np.sqrt, output="y"), rv.Scale(), Nearest(label="y"))
    model.fit(frame.with_columns(pl.col("a") ** 2))
    assert model[1].inputs_.names == model[2].inputs_.names == ["b"]
    assert model.predict(frame.drop("a")).tolist() == model.predict(frame).tolist()


@pytest.mark.parametrize("frame", [FRAME, FRAME.to_pandas()])
def test_the_column_given_as_y_is_no_feature(frame):
    assert Nearest().fit(frame, frame["b"]).inputs_.names == ["a"]
    assert Nearest().fit(frame, frame["b"] % 2).inputs_.names == ["a", "b"]


def test_a_step_over_a_feature_and_the_label_does_not_need_the_label():
    model = rv.chain(rv.ToKey(["name", "label"]), rv.OneHot("name"), Nearest("name")).fit(FRAME)
    scored = model.transform(rv.view(FRAME.drop("label")))
    assert "label" not in scored.schema
    assert scored.to_numpy("prediction").tolist() == FRAME["label"].to_list()
    assert model.predictor("prediction")({"name": "z"}) == {"prediction": 1}


def test_a_chain_goes_on_from_columns_whose_types_only_a_fit_can_tell():
    decoded = rv.chain(rv.ToKey("name"), rv.FromKey("name"), rv.OneHot("name"))
    assert decoded.fit_transform(FRAME).shape == (18, 6)
    doubled = rv.chain(rv.OneHot("name"), rv.Map("name", lambda x: x * 2), Nearest("name"))
    assert doubled.fit(FRAME).score(FRAME) == 1
    with pytest.raises(SchemaError, match="OneHot: It needs"):
        rv.chain(Nearest(), rv.OneHot(["prediction", "v"])).fit({"v": sp.eye(2), "label": [0, 1]})


@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_each_column_of_an_output_frame_keeps_its_type(container):
    model = rv.chain(rv.Cast("id", to=int), rv.Scale("a")).set_output(transform=container)
    frame = model.fit_transform({"id": [2**60 + 1, 2], "a": [1, 3]})
    assert (list(frame["id"]), list(frame["a"])) == ([2**60 + 1, 2], [-1, 1])


def test_a_step_can_ask_for_smaller_batches():
    class Hungry(Spy):
        growth = 4

    texts, sizes = [f"{i:>1000}" for i in range(2000)], []
    for rows, largest in [(2000, 500), (10, 10)]:
        sizes.clear()
        seen = Hungry("text", sizes).transform(rv.view({"text": texts[:rows]})).to_polars()["seen"]
        assert (seen.to_list(), max(sizes)) == (texts[:rows], largest)
