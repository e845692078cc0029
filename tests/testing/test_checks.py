"""`check_step` catches steps that break a promise."""

import numpy as np
import pytest

import rowview as rv
from rowview.compute.settings import settings
from rowview.schema import Dense
from tests.support import Centre


class CentresEachBatch(Centre):
    def apply(self, batch):
        return {"x": Dense(batch["x"].values - batch["x"].values.mean())}


class FitsByThreads(Centre):
    def learn(self, data):
        self.means_ = {"x": float(settings().threads)}


class LeaksNaN(Centre):
    def apply(self, batch):
        return {"x": Dense(batch["x"].values)}


class HidesState(Centre):
    shift = 0

    def learn(self, data):
        self.shift = 1

    def apply(self, batch):
        return {"x": Dense(batch["x"].values + self.shift, batch["x"].valid)}


@pytest.mark.parametrize(
    ("kind", "promise"),
    [
        (CentresEachBatch, "batches and threads change nothing"),
        (FitsByThreads, "the same on any threads"),
        (LeaksNaN, "nulls give a result"),
        (HidesState, "survives saving"),
    ],
)
def test_a_broken_promise_is_named(kind, promise):
    with pytest.raises(AssertionError, match=promise):
        rv.testing.check_step(kind("x"), {"x": np.arange(9.0)}, custom={kind.__name__: kind})
