"""Fitting implicit feedback by weighted alternating least squares (Hu, Koren and Volinsky, 2008).

    minimize  Σ_all pairs c (t - p·q)² + alpha (Σ |p|² + Σ |q|²)

A pair that was never seen has target t = 0 and confidence c = 1. `Rows.values` here are `c - 1`.
"""

import math
from typing import NamedTuple

import numpy as np

from rowview.compute.kernels import Array, aligned_zeros, frozen
from rowview.compute.progress import Progress
from rowview.compute.threads import Team
from rowview.errors import DataError
from rowview.factorization import mf_als_kernel as kernels
from rowview.factorization.mf_factors import padded
from rowview.factorization.mf_pairs import Pairs
from rowview.factorization.mf_rows import Rows, spans
from rowview.steps.stopping import Stopping

DAMPING = 0.75
"""Confidence grows more slowly than a count, so that a few huge ones do not drown the rest."""
PASSES = 15
START = 0.01
"""The deviation of new factors."""


class Effort(NamedTuple):
    """The most conjugate-gradient steps for a row, and the fall in its gradient that will do."""

    steps: int
    tolerance: float


ROUGH = Effort(3, 0.3)
"""Enough within a fit, where each row starts from its last answer and the target keeps moving."""
EXACT = Effort(200, 1e-6)
_GRAM_ROWS = 1 << 13
_TASK_WORK = 1 << 23


def solve_block(fixed: Array, grams: Array, rows: Rows, solved: Array, effort: Effort) -> float:
    """A half-step for a block of rows, which depends on nothing but its arguments.

    Args:
        fixed: The other side's factors, `padded`.
        grams: `gram_matrices` of those.
        rows: The block's entries.
        solved: The block's own factors, `padded`, which are improved in place.

    Returns:
        The block's share of the loss before the step, with its own penalty.
    """
    width = fixed.shape[1]
    gram, inverse = frozen(grams)
    offsets, columns, extras = map(frozen, (rows.offsets, rows.columns, rows.values))
    scratch = aligned_zeros(kernels.SCRATCH * width)
    return kernels.solve_rows(
        frozen(fixed.ravel()), gram, inverse, offsets, columns, extras,
        width, scratch, solved.reshape(-1), effort.steps, np.float32(effort.tolerance),
    )  # fmt: skip


def gram_matrices(team: Team, fixed: Array, alpha: float) -> Array:
    """`fixedᵀ fixed + alpha I` and its inverse, each flat, the same on any number of threads."""
    width = fixed.shape[1]

    def part(start: int) -> Array:
        gram = aligned_zeros(width * width)
        kernels.add_gram(frozen(fixed[start : start + _GRAM_ROWS].ravel()), width, gram)
        return gram

    upper = np.zeros((width, width))
    for gram in team.map(part, range(0, len(fixed), _GRAM_ROWS)):
        upper += gram.reshape(width, width)
    return with_inverse(upper, alpha)


def with_inverse(upper: Array, alpha: float) -> Array:
    """`gram_matrices`, from the upper triangle of `fixedᵀ fixed`."""
    ridge = max(alpha, 1e-6 * np.trace(upper), 1e-12)  # any less is lost in float32's rounding
    gram = np.triu(upper) + np.triu(upper, 1).T + ridge * np.eye(len(upper))
    return padded(np.stack([gram.ravel(), np.linalg.inv(gram).ravel()]))


def half_step(
    team: Team, fixed: Array, rows: Rows, solved: Array, alpha: float, effort: Effort
) -> float:
    """Improve every row of `solved`, given `fixed`. Returns the loss before the step."""
    width, grams = fixed.shape[1], gram_matrices(team, fixed, alpha)

    def solve(span: tuple[int, int]) -> float:
        return solve_block(fixed, grams, rows.slice(*span), solved[slice(*span)], effort)

    work = rows.offsets + np.arange(len(rows) + 1) * (width // 2)
    return sum(team.map(solve, spans(work, _TASK_WORK // width)))


def alternate(
    by_user: Rows, by_item: Rows, p: Array, q: Array, alpha: float, stopping: Stopping
) -> None:
    """Fit `p` and `q` in place. The users come last, and so agree with `fold_in`."""
    with Team() as team, Progress("Factorizing", unit="passes") as progress:
        while not stopping.done:
            half_step(team, p, by_item, q, alpha, ROUGH)
            loss = half_step(team, q, by_user, p, alpha, ROUGH)
            stopping.record(
                (loss + alpha * kernels.sum_of_squares(q.ravel())) / len(by_user.columns)
            )
            progress.advance()


def default_alpha(by_user: Rows, by_item: Rows) -> float:
    """A penalty in step with the largest singular value that chance would give such a matrix.

    It stays below the least that the largest can be, or tiny data would be shrunk to nothing.
    """
    sizes = by_user.sizes, by_item.sizes
    chance = sum(math.sqrt(side.mean()) for side in sizes)
    least = max(math.sqrt(side.max()) for side in sizes)
    extra = float(by_user.values.mean(dtype=np.float64))
    return min(1.4 * chance, 0.75 * least) * min(extra, math.sqrt(extra))


def typical_strength(pairs: Pairs) -> float:
    """The geometric mean of the positive values, which counts as one interaction."""
    logs = count = 0.0
    for block in pairs.blocks:
        positive = (values := block["value"])[values > 0]
        logs, count = logs + np.log(positive).sum(dtype=np.float64), count + len(positive)
    if not count:
        raise DataError("Implicit feedback needs some labels above zero, and all are zero.")
    return math.exp(logs / count)


def to_confidence(strengths: Array, unit: float, confidence: float) -> None:
    """Turn strengths into `c - 1 = confidence * (strength / unit) ** DAMPING`, in place."""
    np.power(strengths, DAMPING, out=strengths)
    strengths *= confidence / unit**DAMPING
