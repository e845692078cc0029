import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import digamma

from rowview.compute.threads import Team
from rowview.schema.matrices import from_csr
from rowview.text.lda_model import Block, Effort, Model, proportions, statistics
from rowview.text.topic_merging import merge_closest


def problem(topics, documents=30, words=60):
    rng = np.random.default_rng(topics)
    counts = rng.choice([0.4, 1, 1, 5], (documents, words))
    counts *= rng.random((documents, words)) < rng.random((documents, 1))
    counts[:, 0] = 1
    components = rng.gamma(0.5, size=(topics, words)) + 0.05
    prior = rng.uniform(0.3, 1, topics)
    return counts.astype(np.float32), components, prior, rng.uniform(1, 2, documents).astype("f")


def sparse(counts):
    return from_csr(sp.csr_array(counts))


def reference(counts, components, prior, echo=1):
    """CVB0 for one document: theta, each word's gamma, and each word's likelihood."""
    phi = (components / components.sum(axis=1, keepdims=True)).T
    gamma = np.full(phi.shape, 1 / len(prior))
    for _ in range(500):
        others = prior + np.maximum(
            counts @ gamma - echo * np.minimum(counts, 1)[:, None] * gamma, 0
        )
        likelihood = (others * phi).sum(axis=1) / others.sum(axis=1)
        gamma = (gamma + others * phi / (others * phi).sum(axis=1, keepdims=True)) / 2
    return prior + counts @ gamma, gamma, likelihood


@pytest.mark.parametrize("topics", [1, 5, 16, 37])
def test_the_kernels_equal_float64_numpy(topics):
    counts, components, prior, weights = problem(topics)
    thetas, gammas, likelihoods = map(
        np.array, zip(*(reference(row, components, prior) for row in counts), strict=True)
    )
    model = Model.of(components, prior)
    shares = thetas / thetas.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(proportions(model, sparse(counts)), shares, atol=4e-3)

    with Team() as team:
        found = statistics(model, Block(sparse(counts), weights), Effort(300, 0.0), team)
    weighted = weights[:, None] * counts
    expected = np.einsum("dw,dwk->wk", weighted, gammas)
    np.testing.assert_allclose(found.expected[:, :topics], expected, rtol=1e-3)
    assert not found.expected[:, topics:].any()
    assert found.tokens == pytest.approx(weighted.sum())
    assert found.log_likelihood == pytest.approx((weighted * np.log(likelihoods)).sum(), rel=3e-3)
    chances = digamma(thetas.sum(axis=1)) - digamma(prior.sum())
    assert found.chances == pytest.approx(weights @ chances, rel=1e-4)
    used = -np.expm1(prior - thetas)
    draws = prior * used * (digamma(prior + (thetas - prior) / used) - digamma(prior))
    np.testing.assert_allclose(found.draws, weights @ draws, rtol=0.02)


def test_an_echo_takes_more_of_a_word_out_of_its_document():
    counts, components, prior, weights = problem(5)
    echoes = np.minimum(2, 1 + 0.2 * ((counts > 0).sum(axis=1) - 1))
    gammas = [
        reference(c, components, prior, echo)[1] for c, echo in zip(counts, echoes, strict=True)
    ]
    with Team() as team:
        found = statistics(
            Model.of(components, prior), Block(sparse(counts), weights), Effort(300, 0, 2), team
        )
    expected = np.einsum("d,dw,dwk->wk", weights, counts, gammas)
    np.testing.assert_allclose(found.expected[:, :5], expected, rtol=1e-3)


def test_twins_are_merged_before_distinct_topics():
    counts = np.array([[9, 0, 8, 0, 0], [1, 0, 2, 0, 5], [0, 9, 0, 0, 0], [0, 0, 0, 3, 1]], "f")
    prior = np.ones(5)
    kept = merge_closest(counts, prior, 4)
    assert counts[:, kept].T.tolist() == [[17, 3, 0, 0], [0, 0, 9, 0], [0, 0, 0, 3], [0, 5, 0, 1]]
    assert prior[kept].tolist() == [2, 1, 1, 1]


def test_statistics_are_a_sum_over_blocks():
    counts, components, prior, weights = problem(7)
    with Team() as team:
        whole, first, rest = (
            statistics(
                Model.of(components, prior),
                Block(sparse(counts[rows]), weights[rows]),
                Effort(300, 0.0),
                team,
            )
            for rows in (slice(None), slice(11), slice(11, None))
        )
    for name, value in vars(whole).items():
        np.testing.assert_allclose(value, getattr(first, name) + getattr(rest, name), rtol=1e-4)
