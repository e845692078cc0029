import itertools

import numpy as np
import pytest
import torch

from rowview.neural.crf import CRF
from rowview.neural.heads import ClassSoftmax, Logistic, NoiseContrastive, Softmax
from rowview.neural.layout import Layout, Pass

CPU = torch.device("cpu")


def randomized(head):
    random = torch.Generator().manual_seed(0)
    for parameter in head.requires_grad_(False).parameters():
        parameter.copy_(torch.randn(parameter.shape, generator=random))
    return head


def hidden_vectors(count):
    return torch.randn(count, 4, generator=torch.Generator().manual_seed(1))


def test_the_crf_equals_brute_force():
    crf, offsets = randomized(CRF(4, 3)), np.array([0, 4, 5, 5, 10, 12])
    hidden, run = hidden_vectors(12), Pass(Layout(offsets, CPU))
    gold = torch.tensor([0, 2, 1, 1, 2, 0, 0, 1, 2, 2, 1, 0])
    emissions, moves, first, last = (
        each.double().numpy() for each in (crf.output(hidden), crf.transitions, crf.first, crf.last)
    )
    losses = run.layout.total(crf.loss(hidden, gold, run))
    best, marginals = crf.best(hidden, run), crf.log_probabilities(hidden, run).exp()
    assert losses[2] == 0
    for row in (0, 1, 3, 4):
        steps = np.arange(offsets[row], offsets[row + 1])
        paths = np.array(list(itertools.product(range(3), repeat=len(steps))))
        scores = emissions[steps, paths].sum(1) + moves[paths[:, :-1], paths[:, 1:]].sum(1)
        odds = np.exp(scores + first[paths[:, 0]] + last[paths[:, -1]])
        chances = odds / odds.sum()
        is_gold = (paths == gold[steps].numpy()).all(axis=1)
        assert losses[row] == pytest.approx(-np.log(chances[is_gold][0]), abs=1e-4)
        assert best[steps].tolist() == paths[chances.argmax()].tolist()
        expected = np.einsum("p,pst->st", chances, paths[:, :, None] == np.arange(3))
        np.testing.assert_allclose(marginals[steps], expected, atol=1e-5)


@pytest.mark.parametrize(
    "head",
    [
        Softmax(4, 7),
        Logistic(4, 7),
        Logistic(4, 2),
        ClassSoftmax(4, np.array([5, 0, 9, 5, 9, 9, 5])),
        NoiseContrastive(4, np.array([9, 5, 3, 1, 1, 0, 4]), 3),
    ],
    ids=lambda head: f"{type(head).__name__}-{head.size}",
)
def test_a_head_sums_to_one_and_its_loss_is_the_log_of_that_distribution(head):
    hidden, run = hidden_vectors(20), Pass(Layout.single_steps(20, CPU))
    target = torch.arange(20) * 3 % head.size
    logs = randomized(head).log_probabilities(hidden, run)
    np.testing.assert_allclose(logs.exp().sum(dim=1), 1, atol=1e-5)
    np.testing.assert_allclose(head.loss(hidden, target, run), -logs[range(20), target], atol=1e-5)


def test_the_class_softmax_is_the_class_times_the_word_within_it():
    head, hidden = randomized(ClassSoftmax(4, np.array([0, 1, 1, 2, 2, 2]))), hidden_vectors(5)
    found = head.log_probabilities(hidden, Pass(Layout.single_steps(5, CPU))).exp()
    words, classes = (np.exp(f(hidden).double().numpy()) for f in (head.output, head.classes))
    expected = classes[:, 2] / classes.sum(axis=1) * words[:, 4] / words[:, 3:].sum(axis=1)
    np.testing.assert_allclose(found[:, 4], expected, rtol=1e-4)
