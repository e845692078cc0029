import numpy as np
import polars as pl
import pytest
import torch

import rowview as rv
from rowview.errors import SchemaError
from rowview.neural import Forecaster
from rowview.views.store import Store
from tests.neural.planted import QUICK

SMALL = QUICK | {"hidden_layer_sizes": [24], "dropout": 0.0, "learning_rate": 0.01}


def shops(steps=240):
    """A wave of 6 steps on a slope. An offer adds 5 in one shop, and takes 5 away in the other."""
    random, time = np.random.default_rng(0), np.tile(np.arange(steps), 2)
    sign, offer = np.repeat([1, -1], steps), random.random(2 * steps) < 0.3
    sales = 100 + 0.05 * time + 3 * np.sin(time * np.pi / 3) + 5 * sign * offer
    shop = np.where(sign > 0, "north", "south")
    return pl.DataFrame(
        {"shop": shop, "kind": shop, "t": time, "offer": np.where(offer, "on", "off"), "y": sales}
    )


def windows(**options):
    roles = {"static": "kind", "known": "offer", "history": 6, "horizon": 2}
    return rv.Windows("y", series="shop", time="t", **roles | options)


def mean_error(forecaster):
    train, test = rv.view(shops()).split(time="t", at=200)
    cut = windows().fit(train)
    scored = forecaster.fit(cut.transform(train)).transform(cut.transform(test, context=train))
    found = cut.to_long("prediction", scored)
    return (found["prediction"] - found["y"]).abs().mean()


@pytest.mark.parametrize("cell", [None, "lstm"])
def test_it_learns_the_season_and_how_covariates_interact_beyond_the_training_range(cell):
    assert mean_error(Forecaster(**SMALL, cell=cell, max_iter=15)) < 0.7


def test_a_linear_forecaster_cannot():
    assert mean_error(Forecaster(**SMALL | {"hidden_layer_sizes": []}, max_iter=8)) > 1.5


def test_it_forecasts_past_the_end_of_the_data():
    history, future = rv.view(shops()).split(time="t", at=238)
    model = rv.chain(windows(), Forecaster(**SMALL, max_iter=15)).fit(history)
    inputs = model[0].forecast_inputs(history, future=future.drop("y"))
    found = model[0].to_long("prediction", model[1].transform(inputs)).sort("shop", "t")
    np.testing.assert_allclose(found["prediction"], future.to_numpy("y"), atol=1.5)


def test_the_hold_out_is_later_than_every_training_horizon():
    rows = windows().fit_transform(rv.view(shops()))
    early, late = (
        np.concatenate([batch["future_time"].values for batch in part.batches()])
        for part in Forecaster().hold_out(rows, "target", 0)
    )
    assert early.max() < late.min()
    assert len(late) == pytest.approx(rows.count() / 10, abs=2)


def test_windows_are_never_stored(monkeypatch):
    put, stored = Store.put, set()

    def spy(store, batch):
        stored.update(batch.columns)
        return put(store, batch)

    monkeypatch.setattr(Store, "put", spy)
    model = Forecaster(random_state=0, max_iter=1).fit(windows().fit_transform(rv.view(shops())))
    assert model.history_["validation_loss"].null_count() == 0
    assert "historical_target" not in stored


def test_replay_returns_to_the_hard_windows_and_never_to_held_out_ones(monkeypatch):
    rows = shops().with_columns(y=pl.col("y") + 40 * pl.col("t").is_in([100, 235]))
    examples, drawn = Forecaster.examples, []

    def spy(step, batch, label=None):
        if torch.is_grad_enabled() and len(batch) <= 16:
            drawn.append(batch["future_time"].values[:, 0])
        return examples(step, batch, label)

    monkeypatch.setattr(Forecaster, "examples", spy)
    cut = windows().fit_transform(rv.view(rows))
    Forecaster(random_state=0, max_iter=3, replay=0.5, batch_size=16).fit(cut)
    counts = np.bincount(np.concatenate(drawn), minlength=240)
    assert counts[100] > 2 * np.median(counts[6:200])
    # The held-out windows come only in the last pass, where only the hard ones come again.
    assert np.median(counts[218:232]) == 2 < counts[6:200].min()


def test_masked_targets_do_not_count():
    rows = shops().with_columns(y=pl.when(pl.col("t") % 5 > 1).then(pl.col("t") % 2 + 10.0))
    cut = windows(gaps="mask", scale=None, known=()).fit_transform(rv.view(rows))
    model = Forecaster(**SMALL, max_iter=8).fit(cut)
    assert model.predict(cut).min() > 8
    assert model.score(cut) > 0.9


def test_it_keeps_the_promises_of_a_step():
    model = rv.chain(windows(), Forecaster(**SMALL, max_iter=1))
    rv.testing.check_step(model, shops(14), tolerance=1e-3, custom={})


def test_it_asks_for_windows():
    with pytest.raises(SchemaError, match="Put Windows before it"):
        Forecaster().fit(shops())
