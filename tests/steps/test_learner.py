import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

import rowview as rv
from rowview.errors import DataError, ParameterError, SchemaError, SkippedRowsWarning
from tests.support import assert_sklearn_accepts

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4))
NAMES = np.array(["c", "a", "b"])[X[:, :3].argmax(axis=1)]
ROWS = rv.view({"x": X[:, 0], "rest": sp.csr_array(X[:, 1:]), "label": NAMES, "w": RNG.random(60)})


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC(), KNeighborsClassifier()])
def test_a_classifier_gives_what_it_would_alone(estimator):
    model = rv.Learner(estimator, ["x", "rest"]).fit(ROWS)
    assert not hasattr(estimator, "classes_")
    estimator.fit(sp.csr_array(X), NAMES)
    assert model.predict(ROWS).tolist() == estimator.predict(X).tolist()
    assert hasattr(model, "predict_proba") == hasattr(estimator, "predict_proba")
    for method in ("predict_proba", "decision_function"):
        if hasattr(estimator, method):
            np.testing.assert_allclose(
                getattr(model, method)(ROWS), getattr(estimator, method)(X), atol=1e-4
            )


def test_weights_and_class_weights_reach_the_estimator():
    estimator = LogisticRegression(class_weight={"c": 9})
    model = rv.Learner(estimator, weight="w").fit(ROWS)
    estimator.fit(sp.csr_array(X), NAMES, ROWS.to_numpy("w"))
    np.testing.assert_allclose(model.estimator_.coef_, estimator.coef_)


def test_transformers_and_clusterers_add_their_own_columns():
    np.testing.assert_allclose(
        rv.Learner(PCA(2)).fit_transform(X), PCA(2).fit_transform(X), atol=1e-9
    )
    model = rv.chain(
        rv.Learner(SelectKBest(k=3), ["x", "rest"], output="best"),
        rv.Learner(KMeans(2, random_state=0), "best"),
    )
    result = model.fit_transform(ROWS)
    np.testing.assert_equal(result.to_scipy("best").toarray(), X[:, :3])
    assert set(result.to_numpy("prediction")) == {0, 1}
    assert not hasattr(model[0], "predict")


def test_rows_without_a_label_are_skipped_and_counted():
    with pytest.warns(SkippedRowsWarning, match="skipped 2 rows"):
        model = rv.Learner(Ridge(alpha=1e-9)).fit(
            {"x": [1, 2, 3, 4], "label": [2, None, 6, np.inf]}
        )
    assert (model.n_skipped_, model.predict([5])) == (2, pytest.approx([10]))
    with pytest.raises(DataError, match="all 1 have a missing"):
        rv.Learner(Ridge()).fit({"x": [1], "label": np.array([np.nan])})


def test_streaming_never_hands_over_the_whole_matrix(monkeypatch):
    x = np.random.default_rng(0).normal(size=30_000)
    rows = rv.view(pl.DataFrame({"x": x, "label": x > 0}))
    sizes, partial_fit = [], SGDClassifier.partial_fit
    monkeypatch.setattr(
        SGDClassifier,
        "partial_fit",
        lambda self, X, y, **k: sizes.append(len(X)) or partial_fit(self, X, y, **k),
    )
    with rv.using(memory=10_000):
        model = rv.Learner(SGDClassifier(random_state=0), passes=2).fit(rows)
    assert (sum(sizes), max(sizes)) == (60_000, 8192)
    assert model.score(rows) > 0.98


def test_each_pass_gets_a_fresh_shuffle_of_rows_sorted_by_label(monkeypatch):
    label = np.arange(40_000) // 20_000
    rows = rv.view({"x": np.random.default_rng(0).normal(4 * label), "label": label})
    seen, partial_fit = [], SGDClassifier.partial_fit
    monkeypatch.setattr(
        SGDClassifier,
        "partial_fit",
        lambda self, X, y, **k: seen.append(y) or partial_fit(self, X, y, **k),
    )
    for seed in (0, 0, 1):
        model = rv.Learner(SGDClassifier(random_state=0), passes=2, random_state=seed).fit(rows)
    assert model.score(rows) > 0.96
    assert all(0.45 < y.mean() < 0.55 for y in seen)
    passes = [tuple(labels) for labels in np.concatenate(seen).reshape(6, -1)]
    assert passes[:2] == passes[2:4]
    assert len(set(passes)) == 4


def test_mistakes_fail_before_any_work():
    with pytest.raises(SchemaError, match=r"'label' is text. Turn text into vectors with NGrams"):
        rv.Learner(Ridge(), "label", label="x").fit(ROWS)
    with pytest.raises(SchemaError, match="one number a row, but 'label' is text"):
        rv.Learner(Ridge()).fit(ROWS)
    with pytest.raises(ParameterError, match="partial_fit"):
        rv.Learner(LinearSVC(), passes=1).fit(ROWS)
    with pytest.raises(ParameterError, match="estimator must be an object"):
        rv.Learner(Ridge).fit(ROWS)


def test_it_keeps_the_promises():
    step = rv.Learner(SGDClassifier("log_loss", random_state=0), "rest", passes=3)
    rv.testing.check_step(step, ROWS, tolerance=1e-12)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [LogisticRegression(tol=1e-9), Ridge(tol=1e-12)])
def test_scikit_learn_accepts_it(estimator):
    assert_sklearn_accepts(rv.Learner(estimator))


def test_another_estimator_changes_nothing_until_the_next_fit():
    model = rv.Learner(LogisticRegression()).fit(X, NAMES)
    before = model.predict(X).tolist()
    assert model.set_params(estimator=Ridge()).predict(X).tolist() == before
    assert model.fit(X, X[:, 0]).score(X, X[:, 0]) > 0.99
