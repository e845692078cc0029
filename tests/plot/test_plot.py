import io
import sys
from datetime import datetime, timedelta

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import confusion_matrix, roc_curve

import rowview as rv
from rowview.errors import DataError, MissingExtraError, ParameterError, SchemaError

FORMULA = r"$\nonsense$"  # matplotlib raises on this if it reads it as a formula


@pytest.fixture(autouse=True)
def offscreen():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def drawn(ax):
    """The figure's texts, as SVG holds them once they have been rendered."""
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    return svg.getvalue()


def lines(ax):
    return {line.get_label(): line for line in ax.lines}


@pytest.mark.parametrize(("rows", "memory"), [(40, None), (50_000, None), (50_000, 1 << 20)])
def test_roc_follows_scikit_learns_curve(rows, memory):
    random = np.random.default_rng(0)
    label, weight = random.random(rows) < 0.2, random.random(rows) + 0.1
    probability = np.round((random.random(rows) + 0.3 * label) / 1.3, 1 if rows < 100 else 5)
    data = {"label": label, "probability": probability, "w": weight}
    with rv.using(memory=memory):
        points = rv.metrics.binary(data, weight="w").roc
        x, y = rv.plot.roc(data, weight="w").lines[0].get_data()
    fpr, tpr, thresholds = roc_curve(
        label, probability, sample_weight=weight, drop_intermediate=False
    )
    kept = np.isin(thresholds, points["threshold"])
    np.testing.assert_allclose([x, y], [fpr[kept], tpr[kept]], atol=1e-9)
    assert np.abs(np.interp(fpr + tpr, x + y, y) - tpr).max() <= 0.002
    assert len(x) < 10_000


def test_roc_curves_share_axes_and_keep_their_names():
    data = {"label": [0, 1, 0, 1], "probability": [0.1, 0.9, 0.6, 0.4]}
    ax = rv.plot.roc(data, name=FORMULA)
    assert rv.plot.roc(data, name="_hidden", ax=ax) is ax
    assert len(ax.lines) == 3
    assert f"{FORMULA} (AUC = 0.75)" in drawn(ax)
    assert "_hidden (AUC = 0.75)" in drawn(ax)
    with pytest.raises(DataError, match="both classes"):
        rv.plot.roc({"label": [1, 1], "probability": [0.1, 0.2]})


@pytest.mark.parametrize("normalize", [False, True])
def test_confusion_agrees_with_scikit_learn(normalize):
    truth, guess, weight = ["a", "a", FORMULA, "a"], ["a", "z", FORMULA, FORMULA], [1, 2, 3, 0.5]
    data = {"label": [*truth, None], "prediction": [*guess, "a"], "w": [*weight, 9]}
    keyed = rv.ToKey("label").fit_transform(rv.view(data))
    with rv.using(batch_rows=2):
        ax = rv.plot.confusion(keyed, weight="w", normalize=normalize)
    expected = confusion_matrix(
        truth, guess, sample_weight=weight, normalize="true" if normalize else None
    )
    np.testing.assert_allclose(ax.images[0].get_array(), expected)
    assert FORMULA in drawn(ax)


def test_confusion_refuses_what_is_not_classes():
    with pytest.raises(SchemaError, match="classes of one type"):
        rv.plot.confusion({"label": ["1"], "prediction": [1]})
    with pytest.raises(SchemaError, match="Did you mean 'label'"):
        rv.plot.confusion({"label": [1], "prediction": [1]}, "lable")
    with pytest.raises(DataError, match="Over 200 classes"):
        rv.plot.confusion({"label": np.arange(300), "prediction": np.arange(300) + 0.5})
    with pytest.raises(DataError, match="No row has a label"):
        rv.plot.confusion({"label": [1, None], "prediction": [None, 1]})


def test_topics_draws_each_topics_words():
    counts = {FORMULA: [5, 0] * 9, "cat": [3, 0] * 9, "bank": [0, 4] * 9, "loan": [0, 2] * 9}
    model = rv.chain(rv.LDA(n_components=2)).fit(rv.view(counts))
    panels = rv.plot.topics(model, 2)
    widths = [bar.get_width() for ax in panels for bar in ax.patches]
    np.testing.assert_allclose(widths, model[0].topics(2)["weight"])
    assert FORMULA in drawn(panels[0])
    assert [ax.get_title() for ax in rv.plot.topics(model, which=[1])] == ["Topic 1"]
    with pytest.raises(ParameterError, match="from 0 to 1"):
        rv.plot.topics(model, which=[2])
    assert list(lines(rv.plot.loss(model))) == ["training"]


@pytest.fixture(scope="module")
def parity():
    """Rows whose label needs two of their three fields, and a chain that has learnt that."""
    a, b, noise = np.random.default_rng(0).integers(2, size=(3, 2000))
    rows = rv.view({"noise": noise, FORMULA: a.astype(str), "b": b.astype(str), "label": a ^ b})
    model = rv.chain(rv.ToKey("noise"), rv.FMClassifier(random_state=0, max_iter=5))
    return rows, model.fit(rows, validation=rows)


def test_loss_draws_the_history(parity):
    found, history = lines(rv.plot.loss(parity[1])), parity[1][-1].history_
    for part in ("training", "validation"):
        np.testing.assert_allclose(found[part].get_ydata(), history[f"{part}_loss"])


def test_interactions_puts_the_strongest_pair_first(parity):
    rows, model = parity
    ax = rv.plot.interactions(model, rows)
    matrix = ax.images[0].get_array()
    assert ax.get_yticklabels()[2].get_text() == "noise"
    assert matrix[0, 1] == matrix[1, 0] > 10 * matrix[2].max()
    assert FORMULA in drawn(ax)


def test_a_model_of_the_wrong_kind_is_named(parity):
    with pytest.raises(ParameterError, match="needs an LDA, alone or in a chain, not this Chain"):
        rv.plot.topics(parity[1])
    with pytest.raises(ValueError, match="not fitted"):
        rv.plot.loss(rv.LDA())


@pytest.fixture(scope="module")
def sales():
    hours = [datetime(2024, 1, 1) + timedelta(hours=hour) for hour in range(8)]
    units = np.r_[np.arange(8.0), 100 + 10 * np.arange(8.0)]
    table = pl.DataFrame({"shop": [" "] * 8 + [FORMULA] * 8, "at": hours * 2, "units": units})
    table = table.with_columns(pl.col("at").dt.replace_time_zone("Asia/Tokyo"), cost=-units)
    step = rv.Windows(["cost", "units"], series="shop", time="at", history=3, horizon=2)
    return rv.view(table), step.fit(table)


def test_a_window_is_drawn_in_its_own_units_and_times(sales):
    rows, step = sales
    windows = step.transform(rows)
    ax = rv.plot.window(step, windows, 5, prediction=windows.to_numpy("target"), target="units")
    found = lines(ax)
    np.testing.assert_allclose(found["history"].get_ydata(), [110, 120, 130], rtol=1e-5)
    np.testing.assert_allclose(found["horizon"].get_ydata(), [140, 150], rtol=1e-5)
    np.testing.assert_allclose(found["forecast"].get_ydata(), [140, 150], rtol=1e-5)
    assert found["horizon"].get_xdata()[0] == np.datetime64("2024-01-01T04")
    assert f"shop {FORMULA}" in drawn(ax)
    with pytest.raises(ParameterError, match="no window 8: there are 8"):
        rv.plot.window(step, windows, 8)


def test_a_window_that_lies_ahead_has_no_horizon_and_its_padding_is_not_drawn(sales):
    rows, step = sales
    found = lines(rv.plot.window(step, step.forecast_inputs(rows.head(2))))
    assert list(found) == ["history"]
    np.testing.assert_allclose(found["history"].get_ydata(), [np.nan, 0, -1], atol=1e-5)


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(MissingExtraError, match=r"\[plot\]"):
        rv.plot.confusion({"label": [1], "prediction": [1]})
