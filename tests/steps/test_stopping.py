import numpy as np
import pytest

import rowview as rv
from rowview.steps.stopping import Stopping, held_out
from rowview.views.running import collect


def run(stopping, losses):
    losses, best = iter(losses), []
    while not stopping.done:
        best.append(stopping.record(1.0, next(losses)))
    return best


def test_it_stops_when_patience_runs_out_and_names_the_best_pass():
    stopping = Stopping(max_iter=10, patience=2)
    assert run(stopping, [5.0, 6.0, 4.0, 4.5, 4.0, 1.0]) == [True, False, True, False, False]
    assert stopping.best_pass == 3
    assert stopping.history.columns == ["pass", "training_loss", "validation_loss"]
    assert stopping.history.row(1) == (2, 1.0, 6.0)


def test_a_gain_below_the_tolerance_is_kept_but_uses_up_patience():
    assert run(Stopping(10, patience=1, tol=0.01), [1.0, 0.999, 0.5]) == [True, True]


@pytest.mark.parametrize(("patience", "losses"), [(None, [1.0, 2.0, 3.0]), (1, [None] * 3)])
def test_without_patience_or_validation_every_pass_is_made(patience, losses):
    stopping = Stopping(3, patience)
    assert run(stopping, losses) == [True] * 3
    assert stopping.history["validation_loss"].to_list() == losses


@pytest.mark.parametrize("losses", [(np.nan, None), (1.0, np.inf)])
def test_a_loss_that_is_not_finite_is_an_error(losses):
    with pytest.raises(rv.errors.DataError, match="diverged in pass 1"):
        Stopping(3).record(*losses)


def test_the_hold_out_is_independent_of_a_split_with_the_same_seed():
    train, _ = rv.view({"x": np.arange(20_000)}).split(test=0.2, seed=0)
    held = held_out(collect(train.plan, []).row_ids, 0.1, seed=0)
    assert [half.mean() for half in np.array_split(held, 2)] == pytest.approx([0.1, 0.1], abs=0.01)


def test_each_class_gives_its_share_and_keeps_a_row():
    ids, classes = np.arange(1031, dtype=np.uint64), np.repeat([0, 2, 3], [1000, 30, 1])
    for seed in range(20):
        held = held_out(ids, 0.1, seed, classes)
        assert np.bincount(classes[held], minlength=4).tolist() == [100, 0, 3, 0]
    assert (held != held_out(ids, 0.1, 0, classes)).any()
