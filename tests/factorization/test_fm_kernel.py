import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

from rowview.compute.kernels import frozen
from rowview.factorization.fm_encoding_kernel import ENTRY
from rowview.factorization.fm_kernel import Rates, score_rows, visit_rows
from rowview.factorization.fm_layout import (
    LATENT_SUM,
    LINEAR,
    LINEAR_SUM,
    new_scratch,
    new_table,
    shape_of,
)

SLOTS = 9
# Field 0 has three entries, apart from each other, and field 2 has none.
ROW = [(3, 0, 0.5), (1, 1, -1.2), (7, 0, 0.8), (4, 3, 1.0), (8, 0, -0.3), (2, 4, 0.4)]
SHORT_ROW = sorted(ROW[:2] + ROW[3::2], key=lambda entry: entry[1])
SHAPES = [(1, 1, 0), (1, 1, 3), (3, 1, 20), (1, 5, 4), (3, 5, 6), (1, 5, 16)]


def random_table(shape, components):
    rng, table = np.random.default_rng(0), new_table(SLOTS, shape)
    vectors(table, shape)[1:, ..., :components] = rng.normal(
        0, 0.3, (SLOTS - 1, shape.outputs, shape.fields, components)
    )
    table[..., LINEAR] = rng.normal(size=table.shape[:2])
    table[..., LINEAR_SUM] = table[..., LATENT_SUM] = 2
    return table


def vectors(table, shape):
    floats = shape.fields * shape.rank
    return table[..., :floats].reshape(*table.shape[:2], shape.fields, shape.rank)


def naive_scores(table, shape, row):
    w, v = table[..., LINEAR].astype(float), vectors(table, shape).astype(float)
    scores = w[0] + sum(x * w[i] for i, _, x in row)
    for (i, f, x), (j, g, z) in itertools.combinations(row, 2):
        scores += x * z * (v[i, :, g % shape.fields] * v[j, :, f % shape.fields]).sum(axis=1)
    return scores


def naive_loss(table, shape, row, target, classifies):
    scores = naive_scores(table, shape, row)
    if not classifies:
        return (scores[0] - target) ** 2
    scores = np.r_[0, scores] if len(scores) == 1 else scores
    return logsumexp(scores) - scores[target]


def as_rows(*rows):
    offsets = np.cumsum([0, *map(len, rows)])
    return frozen(offsets), frozen(np.array([entry for row in rows for entry in row], ENTRY))


@pytest.mark.parametrize(("outputs", "fields", "components"), SHAPES)
def test_scores_equal_a_naive_sum(outputs, fields, components):
    shape = shape_of(outputs, fields, components)
    table, rows = random_table(shape, components), [ROW, [], ROW[1:2], ROW[::-2], SHORT_ROW, ROW]
    found = score_rows(*as_rows(*rows), frozen(table.ravel()), shape, new_scratch(shape))
    expected = [naive_scores(table, shape, row) for row in rows]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("outputs", "fields", "components", "target", "classifies"),
    [*((*shape, 1, True) for shape in SHAPES), (1, 5, 4, 0, True), (1, 5, 4, 0.7, False)],
)
@pytest.mark.parametrize("row", [ROW, SHORT_ROW])
def test_a_step_follows_finite_differences(row, outputs, fields, components, target, classifies):
    shape = shape_of(outputs, fields, components)
    table = random_table(shape, components)
    before, weight = table.astype(float), 1.5
    rates = Rates(*np.float32([0.1, 0.2, 0.03, 0.05]))
    loss = visit_rows(
        np.zeros(1, np.int32), *as_rows(row), frozen(np.float32([target, weight])), classifies,
        True, table.ravel(), frozen(np.zeros(0, np.int32)), shape, rates, new_scratch(shape),
    )  # fmt: skip
    assert loss == pytest.approx(
        weight * naive_loss(before, shape, row, target, classifies), rel=1e-4
    )

    slopes = np.zeros_like(before)
    for at in np.argwhere(before).tolist():
        at = tuple(at)
        nudge = np.zeros_like(before)
        nudge[at] = 1e-5
        up, down = (naive_loss(before + d, shape, row, target, classifies) for d in (nudge, -nudge))
        slopes[at] = (up - down) / 2e-5 * (1 if classifies else 0.5)
    present = np.isin(np.arange(SLOTS), [slot for slot, _, _ in row])[:, None]

    linear = weight * (slopes[..., LINEAR] + rates.linear_penalty * before[..., LINEAR] * present)
    np.testing.assert_allclose(table[..., LINEAR_SUM], 2 + linear**2, rtol=1e-4)
    expected = before[..., LINEAR] - rates.linear * linear / np.sqrt(2 + linear**2)
    np.testing.assert_allclose(table[..., LINEAR], expected, atol=1e-4)

    old = vectors(before, shape)
    penalized = np.broadcast_to(present, (SLOTS, fields)).copy()
    if row is SHORT_ROW and fields > 1:  # only the vectors that face another entry
        for slot, own, _ in row:
            penalized[slot] = np.isin(range(fields), [f for _, f, _ in row if f != own])
    latent = weight * (
        vectors(slopes, shape) + rates.latent_penalty * old * penalized[:, None, :, None]
    )
    expected = old - rates.latent * latent / np.sqrt(table[..., LATENT_SUM, None, None])
    np.testing.assert_allclose(vectors(table, shape), expected, atol=1e-4)
    assert ((table[..., LATENT_SUM] > 2) == (present & (components > 0))).all()
