"""Measures of topics, as sums over batches of documents."""

import numpy as np
import scipy.sparse as sp

from rowview.compute.hashing import combine
from rowview.compute.kernels import Array
from rowview.schema import Sparse
from rowview.schema.matrices import to_csr
from rowview.text.lda_model import Model, proportions

_CELLS = 1 << 20  # words times topics gathered at once


def top_words(components: Array, count: int) -> Array:
    """The slots of each topic's `count` likeliest words, in order. A tie goes to the first."""
    count = min(count, components.shape[1])
    top = np.empty((len(components), count), np.int64)
    for topic, weights in enumerate(components):
        slots = np.flatnonzero(weights >= np.partition(weights, -count)[-count])
        top[topic] = slots[np.argsort(-weights[slots], kind="stable")[:count]]
    return top


def completion(model: Model, documents: Sparse, row_ids: Array, weights: Array) -> Array:
    """The log-likelihood of a random half of each document given the other half, and its words.

    A hash of the row and the word tosses a coin for each occurrence, or 64 coins if there are more.
    """
    rows = np.repeat(np.arange(len(documents)), np.diff(documents.offsets))
    words, counts = documents.indices, documents.values
    tosses = np.clip(np.ceil(counts), 1, 64).astype(np.uint64)
    coins = combine(row_ids[rows], words.astype(np.uint64)) >> (np.uint64(64) - tosses)
    seen = (counts * (np.bitwise_count(coins) / tosses)).astype(np.float32)
    thetas = proportions(model, Sparse(documents.offsets, words, seen, documents.size))
    thetas *= model.inverse[: model.topics]
    hidden, likelihood = (counts - seen) * weights[rows], np.empty(len(words))
    for start in range(0, len(words), size := _CELLS // model.topics + 1):
        run = slice(start, start + size)
        phi = model.table[words[run], : model.topics]
        likelihood[run] = np.einsum("ik,ik->i", thetas[rows[run]], phi)
    return np.array([(hidden * np.log(likelihood)).sum(), hidden.sum()])


def together(documents: Sparse, top: Array) -> Array:
    """For each topic, how many documents hold each pair of its `top` words."""
    present = sp.csc_array(to_csr(documents).copy() > 0, dtype=np.int64)
    return np.array([(some.T @ some).toarray() for some in (present[:, slots] for slots in top)])


def npmi(pairs: Array, documents: int) -> Array:
    """Each topic's mean over pairs of log(p(a, b) / p(a) p(b)) / -log p(a, b) (Bouma 2009).

    Words that never meet score -1, and words that are in every document 1.
    """
    first, second = np.triu_indices(pairs.shape[1], 1)
    shares = pairs / documents
    both, apart = shares[:, first, second], shares[:, first, first] * shares[:, second, second]
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.log(both / apart) / -np.log(both)
    return np.select([both == 0, both == 1], [-1, 1], scores).mean(axis=1)
