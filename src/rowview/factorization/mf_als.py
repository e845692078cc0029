"""Fitting implicit feedback by weighted alternating least squares (Hu, Koren and Volinsky, 2008).

    minimize  Σ_all pairs c (t - p·q)² + alpha (Σ |p|² + Σ |q|²)

A pair that was never seen has target t = 0 and confidence c = 1. `Rows.values` here are `c - 1`.
"""

import math
from functools import partial

import numpy as np

from rowview.compute.kernels import Array, aligned_zeros, frozen
from rowview.compute.progress import Progress
from rowview.compute.threads import Team
from rowview.errors import DataError
from rowview.factorization import mf_als_kernel as kernels
from rowview.factorization.mf_pairs import Pairs
from rowview.factorization.mf_rows import Rows, spans
from rowview.steps.stopping import Stopping

DAMPING = 0.75
"""Confidence grows more slowly than a count, so that a few huge ones do not drown the rest."""
PASSES = 15
START = 0.01
"""The deviation of new factors."""
STEPS = 3
"""Conjugate-gradient steps for each row. It starts from the last pass's answer, so few will do."""
_GRAM_ROWS = 1 << 13
_TASK_WORK = 1 << 23


def solve_block(fixed: Array, gram: Array, rows: Rows, solved: Array, steps: int) -> float:
    """A half-step for a block of rows, which depends on nothing but its arguments.

    Args:
        fixed: The other side's factors, `padded`.
        gram: `gram_matrix` of those.
        rows: The block's entries.
        solved: The block's own factors, `padded`, which are improved in place.
        steps: Conjugate-gradient steps. As many as the rank solve exactly.

    Returns:
        The block's share of the loss before the step, with its own penalty.
    """
    width = fixed.shape[1]
    offsets, columns, extras = map(frozen, (rows.offsets, rows.columns, rows.values))
    scratch = aligned_zeros(kernels.SCRATCH * width)
    return kernels.solve_rows(
        frozen(fixed.ravel()),
        frozen(gram),
        offsets,
        columns,
        extras,
        width,
        scratch,
        solved.reshape(-1),
        steps,
    )


def gram_matrix(team: Team, fixed: Array, alpha: float) -> Array:
    """`fixedᵀ fixed + alpha I`, flat, summed in the same order on any number of threads."""
    width = fixed.shape[1]

    def part(start: int) -> Array:
        gram = aligned_zeros(width * width)
        kernels.add_gram(frozen(fixed[start : start + _GRAM_ROWS].ravel()), width, gram)
        return gram

    upper = np.zeros((width, width))
    for gram in team.map(part, range(0, len(fixed), _GRAM_ROWS)):
        upper += gram.reshape(width, width)
    gram = aligned_zeros(width * width)
    gram[:] = (np.triu(upper) + np.triu(upper, 1).T + alpha * np.eye(width)).ravel()
    return gram


def half_step(
    team: Team, fixed: Array, rows: Rows, solved: Array, alpha: float, steps: int = STEPS
) -> float:
    """Improve every row of `solved`, given `fixed`. Returns the loss before the step."""
    width = fixed.shape[1]
    solve = partial(solve_block, fixed, gram_matrix(team, fixed, alpha))
    work = rows.offsets + np.arange(len(rows) + 1) * (width // 2)
    blocks = spans(work, max(1, _TASK_WORK // (width * steps) * STEPS))
    return sum(team.map(lambda span: solve(rows.slice(*span), solved[slice(*span)], steps), blocks))


def alternate(
    by_user: Rows, by_item: Rows, p: Array, q: Array, alpha: float, stopping: Stopping
) -> None:
    """Fit `p` and `q` in place. The users come last, so that folding one in changes nothing."""
    with Team() as team, Progress("Factorizing", unit="passes") as progress:
        while not stopping.done:
            half_step(team, p, by_item, q, alpha)
            loss = half_step(team, q, by_user, p, alpha)
            stopping.record(
                (loss + alpha * kernels.sum_of_squares(q.ravel())) / len(by_user.columns)
            )
            progress.advance()


def default_alpha(by_user: Rows, items: int) -> float:
    """A penalty in step with the largest singular value that chance would give such a matrix."""
    pairs = len(by_user.columns)
    chance = math.sqrt(pairs / len(by_user)) + math.sqrt(pairs / items)
    return 1.3 * chance * float(by_user.values.mean(dtype=np.float64))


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
