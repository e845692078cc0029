"""What iterative models share: the automatic hold-out, the loss history and early stopping.

    stopping = Stopping(max_iter=20, patience=2)
    while not stopping.done:
        if stopping.record(train_one_pass(), validation_loss()):
            best = copy_of_the_weights()
    self.history_, self.n_iter_ = stopping.history, stopping.best_pass

Rows that `held_out` chose must still reach the final model: once the number of passes is known,
train on them too.
"""

import math

import numpy as np
import polars as pl

from rowview.compute.kernels import Array
from rowview.errors import DataError
from rowview.views.split import uniform

# Its own, or the training part of `split(seed=s)` would hold none of the rows drawn with seed s.
_SALT = 0x5709_91A6 << 32
_HISTORY = pl.Schema({"pass": pl.Int64, "training_loss": pl.Float64, "validation_loss": pl.Float64})


def held_out(row_ids: Array, fraction: float, seed: int, classes: Array | None = None) -> Array:
    """Whether each row belongs to the automatic hold-out, by a hash of its id.

    With `classes`, a key from 0 for each row, every class gives `fraction` of these rows to within
    one row, and keeps at least one for training.
    """
    draws = uniform(row_ids, _SALT + seed)
    if classes is None:
        return draws < fraction
    order = np.argsort(classes + draws)
    counts = np.bincount(classes)
    # Rounding at random keeps the share right for a class that has only a few rows in each batch.
    rounding = uniform(row_ids.sum() + np.arange(len(counts), dtype=np.uint64), _SALT + seed)
    quotas = np.minimum((counts * fraction + rounding).astype(np.int64), counts - 1)
    held = np.empty(len(order), bool)
    held[order] = np.arange(len(order)) < np.repeat(counts.cumsum() - counts + quotas, counts)
    return held


class Stopping:
    """The losses of each pass, and whether to make another.

    Args:
        max_iter: The most passes.
        patience: Stop after this many passes in a row that fail to improve the validation loss.
            With None, or with no validation loss, all passes are made and the last is the best.
        tol: The share of the best loss that a pass must gain to count as an improvement.
    """

    def __init__(self, max_iter: int, patience: int | None = None, tol: float = 0.0) -> None:
        self._max_iter, self._patience, self._tol = max_iter, patience, tol
        self._losses: list[tuple[int, float, float | None]] = []
        self._least = math.inf
        self._stalled = 0
        self.best_pass = 0
        """The pass to keep, counting from 1."""

    @property
    def passes(self) -> int:
        return len(self._losses)

    @property
    def done(self) -> bool:
        return self.passes >= self._max_iter or self._stalled == self._patience

    @property
    def history(self) -> pl.DataFrame:
        """A model's `history_`. `validation_loss` is null where there was none."""
        return pl.DataFrame(self._losses, _HISTORY, orient="row")

    def record(self, training_loss: float, validation_loss: float | None = None) -> bool:
        """Note a pass, and say whether it is the best so far. A loss that is not finite raises."""
        if not math.isfinite(training_loss + (validation_loss or 0)):
            raise diverged(self.passes + 1)
        self._losses.append((self.passes + 1, training_loss, validation_loss))
        if validation_loss is not None and self._patience is not None:
            gain = self._least - validation_loss
            self._stalled = 0 if gain > self._tol * abs(validation_loss) else self._stalled + 1
            if gain <= 0:
                return False
            self._least = validation_loss
        self.best_pass = self.passes
        return True


def diverged(number: int) -> DataError:
    """The error for a pass that left the loss or the weights not finite."""
    return DataError(
        f"Training diverged in pass {number}. Lower learning_rate, or scale the inputs."
    )
