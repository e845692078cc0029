import json
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import rowview as rv
from rowview.errors import DataError, SchemaError

# What ML.NET 1.5 gave for these inputs.
MLNET = {
    c["name"]: c for c in json.loads(Path(__file__).with_name("mlnet_multiclass.json").read_text())
}
BENT = {"unnormalised_scores", "label_out_of_range"}


def measure(case):
    data = {"label": case["labels"], "probability": np.array(case["scores"], float)}
    data["w"] = case["weights"] or [1] * len(case["labels"])
    with rv.using(batch_rows=3):
        return rv.metrics.multiclass(data, weight="w", top_k=case["top_k"], classes=[0, 1, 2])


@pytest.mark.parametrize("name", sorted(MLNET.keys() - BENT))
def test_multiclass_equals_mlnet(name):
    case = MLNET[name]
    found, expected = measure(case), case["overall_metrics"][-1]
    reduction = expected["Log-loss reduction"]
    assert found.log_loss_reduction == (
        None if reduction == "inf" else pytest.approx(reduction, 1e-6)
    )
    assert found.micro_accuracy == pytest.approx(expected["Accuracy(micro-avg)"])
    assert found.macro_accuracy == pytest.approx(expected["Accuracy(macro-avg)"])
    assert found.top_k_accuracy == pytest.approx(expected["Top K accuracy"])
    assert found.log_loss == pytest.approx(expected["Log-loss"])
    assert found.skipped == name.startswith("missing")
    for label, loss in found.per_class.select("label", "log_loss").rows():
        assert loss == pytest.approx(expected[f"Per class log-loss.(class s{label})"])
    unit = "Weight" if case["weights"] else "Count"
    for label, *row in found.confusion.rows():
        assert row == [case["confusion_matrix"][label][f"{unit}.s{i}"] for i in range(3)]


def test_what_mlnet_bends_is_refused_or_counted():
    with pytest.raises(DataError, match="no probability"):
        measure(MLNET["unnormalised_scores"])
    found = measure(MLNET["label_out_of_range"])
    assert (found.unseen, found.micro_accuracy, found.macro_accuracy) == (1, 0.5, 0.5)
    assert found.log_loss == pytest.approx(4.95585)
    assert found.confusion.row(-1) == (5, 0, 1, 0)


@pytest.mark.parametrize("decimals", [1, 12], ids=["ties", "distinct"])
@pytest.mark.parametrize("memory", [10**9, 20_000], ids=["in memory", "spilled"])
def test_binary_equals_scikit_learn(decimals, memory):
    rng = np.random.default_rng(0)
    p, w = rng.uniform(0.06, 0.94, 3000).round(decimals), rng.integers(0, 4, 3000)
    y = rng.random(3000) < p
    with rv.using(batch_rows=200, memory=memory):
        data = {"label": np.where(y, "yes", "no"), "probability": p, "w": w}
        found = rv.metrics.binary(data, weight="w").figures()
    ranked = {
        "auc": sk.roc_auc_score,
        "average_precision": sk.average_precision_score,
        "log_loss": sk.log_loss,
    }
    expected = {name: metric(y, p, sample_weight=w) for name, metric in ranked.items()}
    for name in ("accuracy", "precision", "recall", "f1"):
        expected[name] = getattr(sk, f"{name}_score")(y, p > 0.5, sample_weight=w)
    assert found == pytest.approx(expected | {"rows": 3000, "skipped": 0})


def test_regression_equals_scikit_learn_far_from_zero():
    rng = np.random.default_rng(0)
    y, w = 1e9 + np.sort(rng.normal(size=500)), rng.random(500)
    guess = y + rng.normal(size=500) / 2
    with rv.using(batch_rows=7):
        data = {"label": [None, *y], "prediction": [0, *guess], "w": [None, *w]}
        found = rv.metrics.regression(data, weight="w")
    twins = (sk.mean_absolute_error, sk.root_mean_squared_error, sk.r2_score)
    assert [found.mae, found.rmse, found.r2] == pytest.approx(
        [m(y, guess, sample_weight=w) for m in twins]
    )
    assert (found.rows, found.skipped) == (500, 1)


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC()])
def test_a_models_view_knows_its_classes_even_if_the_rows_hold_one(estimator):
    rows = rv.view({"x": [-2, -1, 1, 2], "label": list("bbaa")})
    scored = rv.Learner(estimator).fit_transform(rows)
    whole, half = rv.metrics.binary(scored), rv.metrics.binary(scored.head(2))
    assert (whole.auc, whole.accuracy, half.auc, half.recall) == (1, 1, None, 1)
    assert (whole.log_loss is None) == isinstance(estimator, LinearSVC)
    assert rv.metrics.multiclass(scored).confusion.rows() == [("a", 2, 0), ("b", 0, 2)]


def test_a_report_prints_as_a_table():
    report = rv.metrics.regression({"label": [0.1] * 3, "prediction": [0.1, 0.1, 3.1]})
    assert str(report).splitlines() == [
        "mae         1.0000",
        "mse         3.0000",
        "rmse        1.7321",
        "r2       undefined",
        "rows             3",
        "skipped          0",
    ]


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        ({"label": ["a", "a"]}, {}, DataError, "classes="),
        ({"label": [0, 2]}, {"classes": [0, 1]}, DataError, "label 2 is neither"),
        ({}, {"classes": ["0", "1"]}, SchemaError, "classes are text"),
        ({"w": [1, -1]}, {"weight": "w"}, DataError, "not negative"),
        ({"probability": np.full(2, np.nan)}, {}, DataError, "No row"),
        ({"probability": np.eye(2, 3)}, {"classes": [0, 1, 2]}, SchemaError, "multiclass"),
    ],
)
def test_bad_input_gets_a_clear_error(change, options, error, message):
    with pytest.raises(error, match=message):
        rv.metrics.binary({"label": [0, 1], "probability": [0.2, 0.9]} | change, **options)


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC()])
def test_listing_a_models_classes_in_another_order_does_not_swap_their_scores(estimator):
    x = np.random.default_rng(0).normal(size=(90, 3))
    three = np.array(["a", "b", "c"])[x.argmax(axis=1)]
    two = np.where(three == "a", "fraud", "ok")
    scored = rv.Learner(estimator).fit_transform(rv.view({"x": x[:, :2], "label": two}))
    usual, swapped = rv.metrics.binary(scored), rv.metrics.binary(scored, classes=["ok", "fraud"])
    assert (swapped.auc, swapped.log_loss) == pytest.approx((usual.auc, usual.log_loss))
    assert swapped.recall == sk.recall_score(two, scored.to_numpy("prediction"), pos_label="fraud")
    scored = rv.Learner(estimator).fit_transform(rv.view({"x": x, "label": three}))
    usual, moved = (rv.metrics.multiclass(scored, classes=c) for c in (None, ["c", "a", "b"]))
    assert moved.micro_accuracy == usual.micro_accuracy
