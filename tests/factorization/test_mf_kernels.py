import itertools

import numpy as np
import pytest
import scipy.sparse as sp

from rowview.compute.kernels import frozen
from rowview.compute.threads import Team
from rowview.factorization import mf_als, mf_sgd, mf_sgd_kernel
from rowview.factorization.mf_factors import Factors, padded
from rowview.factorization.mf_pairs_kernel import CELL_OF, LEVELS, STRIPES, order_by_cell
from rowview.factorization.mf_rows import Rows


@pytest.mark.parametrize("rank", [3, 16, 37])
def test_a_half_step_equals_an_exact_solve(rank):
    rng = np.random.default_rng(0)
    extra = rng.uniform(1, 9, (30, 150)) * (
        rng.random((30, 150)) < np.linspace(0, 0.5, 30)[:, None]
    )
    matrix = sp.csr_array(extra)
    rows = Rows(matrix.indptr.astype(np.int64), matrix.indices, matrix.data.astype(np.float32))
    y, start = rng.normal(size=(150, rank)), rng.normal(size=(30, rank))
    solved = padded(start)
    with Team() as team:
        loss = mf_als.half_step(team, padded(y), rows, solved, 2.0, mf_als.EXACT)
    c, t = 1 + extra, extra > 0
    for u in range(30):
        exact = np.linalg.solve((y.T * c[u]) @ y + 2 * np.eye(rank), (c[u] * t[u]) @ y)
        np.testing.assert_allclose(solved[u, :rank], exact, atol=1e-4)
    assert not solved[:, rank:].any()
    assert loss == pytest.approx((c * (t - start @ y.T) ** 2).sum() + 2 * (start**2).sum(), 1e-4)


def test_descent_equals_its_equations():
    rng = np.random.default_rng(0)
    users, items = (rng.integers(0, 40, 200, np.int32) for _ in range(2))
    ratings, weights = rng.uniform(0.1, 3, (2, 200)).astype(np.float32)
    vectors, biases = rng.normal(0, 0.3, (2, 40, 20)), rng.normal(0, 0.3, (2, 40))
    count, losses = np.full(40, 600.0), np.zeros(1)
    p, q = (
        mf_sgd.Side(Factors(*f), count, 0 * count, 0.1, 1)
        for f in zip(vectors, biases, strict=True)
    )
    mf_sgd_kernel.descend(
        np.array([0, 200]), losses, *map(frozen, (users, items, ratings, weights)),
        p.vectors, p.extras, q.vectors, q.extras, *np.float32([0, 1, 1, 0.2, 1, -np.inf]),
    )  # fmt: skip

    rate, pace = 0.2 / np.sqrt(1 + 600 / mf_sgd.BUSY), float(mf_sgd_kernel.BIAS_PACE)
    penalty, loss = 0.1 * (1 + mf_sgd.PRIOR_RATINGS / 600), 0
    for u, i, rating, weight in zip(users, items, ratings, weights, strict=True):
        at = [0, 1], [u, i]
        both = vectors[at]
        error = rating - biases[at].sum() - both[0] @ both[1]
        w = weight / (1 + weight * rate * ((both**2).sum() + 2 * pace + 2 * penalty))
        vectors[at] += rate * w * (error * both[::-1] - penalty * both)
        biases[at] += pace * rate * w * (error - mf_sgd.BIAS_PRIOR / 600 * biases[at])
        loss += weight * error**2
    for side, *expected in zip((p, q), vectors, biases, strict=True):
        for found, wanted in zip(side.factors(), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-4)
    assert losses[0] == pytest.approx(loss, 1e-4)


@pytest.mark.parametrize("levels", range(LEVELS + 1))
def test_a_round_shares_no_stripe_and_every_stripe_keeps_its_order(levels):
    stripes = {
        cell: {("user", at // STRIPES), ("item", at % STRIPES)} for at, cell in enumerate(CELL_OF)
    }
    met = {}
    for runs in mf_sgd.rounds(levels):
        touched = [set().union(*(stripes[cell] for cell in run)) for run in runs]
        assert sum(map(len, touched)) == len(set().union(*touched))
        for cell in itertools.chain(*runs):
            for stripe in stripes[cell]:
                met.setdefault(stripe, []).append(cell)
    assert all(cells == sorted(set(cells)) and len(cells) == STRIPES for cells in met.values())


def test_pairs_are_sorted_by_cell_and_shuffled_within():
    users, items = np.indices((100, 100), np.int32).reshape(2, -1)
    starts, order = np.zeros(STRIPES**2 + 1, np.int64), np.empty(10000, np.uint32)
    order_by_cell(frozen(users), frozen(items), np.uint64(0), starts, order)
    cells = CELL_OF[users % STRIPES * STRIPES + items % STRIPES]
    assert sorted(order) == list(range(10000))
    assert (cells[order] == np.arange(STRIPES**2).repeat(np.diff(starts))).all()
    assert 0.45 < (np.diff(order.astype(int)) > 0).mean() < 0.55
