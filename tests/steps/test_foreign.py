"""Other libraries' models in our chains, and our chains in scikit-learn's tools."""

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier, XGBRegressor

import rowview as rv
from rowview.errors import ModelFileError

WORDS = {"ant": "small", "bee": "buzz", "cow": "moo", "dog": "bark"}
FRAME = pl.DataFrame(
    [
        {"text": f"it goes {word}", "n": i, "label": name}
        for i in range(30)
        for name, word in WORDS.items()
    ]
)
FRAMES = pytest.mark.parametrize("frame", [FRAME, FRAME.to_pandas()], ids=["polars", "pandas"])
SMALL = {"n_estimators": 10, "n_jobs": 1}


def text_model(estimator, **options):
    return rv.chain(rv.NGrams("text"), rv.Learner(estimator, **options))


@pytest.mark.parametrize(
    "estimator",
    [
        XGBClassifier(**SMALL),
        LGBMClassifier(**SMALL, verbose=-1),
        CalibratedClassifierCV(LinearSVC()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_classes_keep_their_names_when_training_saw_only_some(estimator, tmp_path):
    keyed = rv.ToKey("label").fit_transform(rv.view(FRAME))
    some = keyed.filter(pl.col("label") != 1)
    text_model(estimator).fit(some).save(tmp_path / "model.rv")
    result = rv.load(tmp_path / "model.rv").predictor()({"text": "bark", "n": 0})
    assert result["prediction"] == "dog"
    assert sorted(result["probability"]) == ["ant", "cow", "dog"]


@pytest.mark.parametrize(
    "estimator",
    [XGBRegressor(**SMALL), LGBMRegressor(**SMALL, verbose=-1)],
    ids=["xgboost", "lightgbm"],
)
def test_boosters_keep_the_promises(estimator):
    data = FRAME.with_columns(label=pl.col("n") + pl.col("text").str.len_chars())
    rv.testing.check_step(text_model(estimator), data.head(60), tolerance=1e-6)


def test_types_that_are_not_known_to_be_safe_must_be_named(tmp_path):
    text_model(RandomForestClassifier(3, random_state=0), features="ngrams").fit(FRAME).save(
        path := tmp_path / "m.rv"
    )
    with pytest.raises(ModelFileError, match=r"fromkeys\(\['sklearn.tree._tree.Tree'\]"):
        rv.load(path)
    assert rv.load(path, custom=dict.fromkeys(["sklearn.tree._tree.Tree"])).score(FRAME) == 1


@FRAMES
def test_a_search_in_two_processes(frame):
    grid = {"ngrams__max_features": [2, None]}
    search = GridSearchCV(
        text_model(LogisticRegression(), features="ngrams"),
        grid,
        cv=2,
        n_jobs=2,
        error_score="raise",
    )
    search.fit(frame, frame["label"], sample_weight=np.ones(len(frame)))
    assert (search.best_params_, search.best_score_) == ({"ngrams__max_features": None}, 1)


@FRAMES
def test_cross_validation_and_calibration(frame):
    model, y = text_model(LinearSVC(), features="ngrams"), frame["label"]
    assert cross_val_score(model, frame, y, cv=2).tolist() == [1, 1]
    calibrated = CalibratedClassifierCV(model, cv=2).fit(frame, y, sample_weight=np.ones(len(y)))
    assert calibrated.predict(frame).tolist() == list(y)


@FRAMES
def test_column_transformers_and_pipelines(frame):
    columns = make_column_transformer((rv.chain(rv.NGrams()), "text"), (rv.Scale(), ["n"]))
    pipeline = make_pipeline(columns, LogisticRegression()).fit(frame, frame["label"])
    assert pipeline.score(frame, frame["label"]) == 1
    assert pipeline[0].get_feature_names_out()[[0, -1]].tolist() == ["chain__it", "scale__n"]


@FRAMES
def test_sample_weights_reach_the_model_through_a_pipeline(frame):
    pipeline = Pipeline([("model", text_model(LogisticRegression(), features="ngrams"))])
    weights = np.where(FRAME["label"] == "cow", 1000.0, 0.001)
    pipeline.fit(frame, frame["label"], model__sample_weight=weights)
    assert set(pipeline.predict(frame)) == {"cow"}


@pytest.mark.parametrize("fitted_on", [np.array, sp.csr_array])
def test_a_zero_means_the_same_in_dense_and_sparse_rows(fitted_on):
    x = np.array([[-1.0], [0], [1], [np.nan]] * 20)
    model = rv.Learner(XGBRegressor(**SMALL)).fit(fitted_on(x), [1, 9, 3, 20] * 20)
    np.testing.assert_array_equal(model.predict(x), model.predict(sp.csr_array(x)))
