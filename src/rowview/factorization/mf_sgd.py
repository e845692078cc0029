"""Fitting ratings by SGD on a grid, with the same result for any number of threads.

Ratings are standardized and weights divided by their mean, so one set of defaults suits any scale.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rowview.compute.kernels import Array, aligned_zeros
from rowview.compute.progress import Progress
from rowview.compute.threads import Team
from rowview.factorization import mf_sgd_kernel as kernels
from rowview.factorization.mf_factors import Factors, padded_width
from rowview.factorization.mf_pairs import Block, Pairs
from rowview.factorization.mf_pairs_kernel import LEVELS, STRIPES
from rowview.steps.stopping import Stopping

ALPHA = 0.025
START = 0.01
"""The deviation of new factors, for ratings whose own is 1."""
PRIOR_RATINGS = 280
"""A vector is penalized as if it had this many more ratings, so that sparse ones stay small."""
BIAS_PRIOR = 4
"""A bias is shrunk as if by this many more ratings at the mean."""
BUSY = 200
"""Past about this many ratings, a vector's rate falls with their square root, as in AdaGrad."""
NOISY = 0.6
"""The standardized training error below which the penalties shrink. People's ratings stay above."""
_LEAST_TASK = 1 << 14
_DRIFT = 0.1


def enough_passes(ratings: int) -> int:
    """Few ratings need more passes to take as many steps, and those cost little."""
    return min(max(20, 2_000_000 // ratings), 200)


def default_rate(passes: int) -> float:
    return max(0.6 / math.sqrt(passes), 0.15)


@dataclass(frozen=True)
class Scale:
    """The weighted mean and deviation of the stored values, and the mean weight."""

    mean: float
    deviation: float
    weight: float

    @staticmethod
    def of(pairs: Pairs) -> "Scale":
        def averages(centre: float) -> tuple[float, float, float]:
            sums = (kernels.moments(b["value"], b["weight"], centre) for b in pairs.blocks)
            mass, first, second = map(math.fsum, zip(*sums, strict=True))
            return mass, first / mass, second / mass

        mass, mean, _ = averages(0.0)
        return Scale(mean, math.sqrt(averages(mean)[2]) or 1.0, mass / len(pairs))


def is_sorted(pairs: Pairs) -> bool:
    """Whether the blocks' mean ratings differ, so that SGD would favour whichever came last."""
    if len(pairs.blocks) < 2:
        return False
    whole = Scale.of(pairs)
    sums = (kernels.moments(b["value"], b["weight"], whole.mean) for b in pairs.blocks)
    between = math.fsum(first**2 / mass for mass, first, _ in sums if mass)
    return between > (_DRIFT * whole.deviation) ** 2 * whole.weight * len(pairs)


class Side:
    """Users or items in the kernel's layout. One spare row of zeros stands for any unknown key.

    Args:
        ratings: The weight of each one's ratings in a pass.
        earlier: The number of ratings that each had in earlier fits and lacks in this one. They
            slow it down, so that a few new ratings do not undo many old ones.
    """

    def __init__(
        self, factors: Factors, ratings: Array, earlier: Array, alpha: float, deviation: float
    ) -> None:
        self._count, self._rank = factors.vectors.shape
        self._deviation = deviation
        depth = self._count // STRIPES + 1
        keys = np.arange(self._count)
        self._rows = keys % STRIPES * depth + keys // STRIPES
        self.vectors = aligned_zeros(STRIPES * depth * padded_width(self._rank))
        self.extras = aligned_zeros(STRIPES * depth * kernels.EXTRAS)
        self._table[self._rows] = factors.vectors / np.float32(math.sqrt(deviation))

        everything = np.maximum(ratings + earlier, 1e-6)
        extras = self.extras.reshape(-1, kernels.EXTRAS)
        extras[self._rows, kernels.BIAS] = factors.biases / deviation
        extras[self._rows, kernels.RATE] = ratings / everything / np.sqrt(1 + everything / BUSY)
        extras[self._rows, kernels.PENALTY] = alpha * (1 + PRIOR_RATINGS / everything)
        extras[self._rows, kernels.BIAS_PENALTY] = BIAS_PRIOR / np.maximum(everything, 1)

    @property
    def _table(self) -> Array:
        return self.vectors.reshape(-1, padded_width(self._rank))[:, : self._rank]

    def factors(self) -> Factors:
        """A copy, in the ratings' own units."""
        vectors = self._table[self._rows]
        vectors *= math.sqrt(self._deviation)
        biases = self.extras[kernels.BIAS :: kernels.EXTRAS][self._rows]
        return Factors(vectors, biases * np.float32(self._deviation))


@dataclass
class Descent:
    """Passes over ratings that change `users` and `items` in place.

    Penalties are multiplied by `noise`. If `adapts`, that follows the training error, as in the
    square-root lasso, so that clean ratings are fitted closely and noisy ones are not.
    """

    users: Side
    items: Side
    scale: Scale
    learning_rate: float
    non_negative: bool
    noise: float = 1.0
    adapts: bool = True

    def run(
        self,
        pairs: Pairs,
        validation: Pairs,
        passes: int,
        stopping: Stopping,
        rng: np.random.Generator,
    ) -> tuple[Factors, Factors]:
        """The factors after the best pass. The rate falls in a straight line to 0 at `passes`."""
        best = None
        with Team() as team, Progress("Factorizing", passes, "passes") as progress:
            while not stopping.done:
                loss = 0.0
                for done, at in enumerate(rng.permutation(len(pairs.blocks))):
                    elapsed = (stopping.passes + (done + 0.5) / len(pairs.blocks)) / passes
                    loss += self._sweep(team, pairs.blocks[at], self.learning_rate * (1 - elapsed))
                if self.adapts:
                    self.noise = min(max(math.sqrt(loss / len(pairs)) / NOISY, 0.02), 1)
                held = self._loss(team, validation) if len(validation) else None
                is_best = stopping.record(loss * self.scale.deviation**2 / len(pairs), held)
                if is_best and (held is not None or stopping.done):
                    best = self._factors()
                progress.advance()
        assert best is not None
        return best

    def _factors(self) -> tuple[Factors, Factors]:
        return self.users.factors(), self.items.factors()

    def _side_arrays(self) -> list[Array]:
        return [self.users.vectors, self.users.extras, self.items.vectors, self.items.extras]

    def _numbers(self, rate: float) -> Array:
        """The last arguments of the kernel."""
        scale, floor = self.scale, 0 if self.non_negative else -np.inf
        units = scale.mean, 1 / scale.deviation, 1 / scale.weight
        return np.array([*units, rate, self.noise, floor], np.float32)

    def _loss(self, team: Team, pairs: Pairs) -> float:
        loss = sum(self._sweep(team, block, 0.0) for block in pairs.blocks)
        mass = sum(kernels.moments(b["value"], b["weight"], 0.0)[0] for b in pairs.blocks)
        return loss * self.scale.deviation**2 * self.scale.weight / mass

    def _sweep(self, team: Team, block: Block, rate: float) -> float:
        """Learn one block, and give its standardized, weighted squared error."""
        columns = [block[name] for name in ("user", "item", "value", "weight")]
        arguments: list[Any] = [*columns, *self._side_arrays(), *self._numbers(rate)]
        losses = np.empty(STRIPES**2)

        def learn(cells: range) -> None:
            starts = block.starts[cells.start : cells.stop + 1]
            kernels.descend(starts, losses[cells.start : cells.stop], *arguments)

        worthwhile = int(math.log(max(len(columns[0]) / _LEAST_TASK, 1), 4))
        for cells in rounds(min((team.size - 1).bit_length(), worthwhile, LEVELS)):
            team.map(learn, cells)
        return float(losses.sum())


@functools.cache
def rounds(levels: int) -> list[list[range]]:
    """The cells as 2^levels rounds of as many runs, which share no user or item within a round.

    Every stripe meets its cells in rising order whatever `levels` is, so the result is the same.
    """
    size = STRIPES**2 // 4**levels
    found: dict[int, list[range]] = {}
    for run in range(4**levels):
        diagonals = run & 0xAAAA  # the high bit of each base-4 digit
        found.setdefault(diagonals, []).append(range(run * size, (run + 1) * size))
    return list(found.values())
