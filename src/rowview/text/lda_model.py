"""Topics as the kernels read them, and the two things computed from them for some documents."""

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import digamma

from rowview.compute.kernels import Array, aligned_zeros, frozen
from rowview.compute.lanes import WIDTH
from rowview.compute.threads import Team
from rowview.schema import Sparse
from rowview.text import lda_kernel

_ECHO_PER_WORD = 0.2
_PIECE = 1 << 21  # entries times topics in one call of a kernel: about a millisecond


@dataclass(frozen=True)
class Effort:
    """How far inference goes in a document: see `lda_kernel.infer_document`."""

    sweeps: int
    tolerance: float
    echo: float = 1.0


THOROUGH = Effort(50, 2e-3)


@dataclass
class Model:
    """See `lda_kernel` for the layout. `table` is (words, width)."""

    topics: int
    table: Array
    inverse: Array
    prior: Array

    @classmethod
    def of(cls, components: Array, prior: Array) -> Self:
        """A model with its own copy of `components`, which is (topics, words)."""
        topics, words = components.shape
        width = padded(topics)
        model = cls(topics, blank_table(words, width), aligned_zeros(width), aligned_zeros(width))
        model.table[:, :topics] = components.T
        model.inverse[:topics] = 1 / model.table.sum(axis=0, dtype=np.float64)[:topics]
        model.prior[:topics] = prior
        return model

    @property
    def width(self) -> int:
        return len(self.prior)


@dataclass(frozen=True)
class Block:
    """Documents to learn from, as float32 counts, and the float32 weight of each."""

    documents: Sparse
    weights: Array


@dataclass(frozen=True)
class Statistics:
    """All that training needs from some documents. Every field is a plain sum over them.

    Attributes:
        expected: Each word's expected count in each topic, laid out as `Model.table`.
        draws: For each topic, the expected count of words that took it from the document prior,
            and not from an earlier word. Over `chances` it is a better prior (Minka 2000).
        tokens: The count of words.
        log_likelihood: That of each word, given the other words of its document.
    """

    expected: Array
    draws: Array
    chances: float
    tokens: float
    log_likelihood: float


def proportions(model: Model, documents: Sparse) -> Array:
    """Each document's share of each topic, as (documents, topics)."""
    thetas, scales = _outputs(model, documents)
    echoes = np.ones(len(documents), np.float32)
    for piece in _pieces(documents.offsets, model.width):
        _infer(model, documents, THOROUGH, echoes, thetas, scales, piece)
    thetas = thetas.reshape(-1, model.width)[:, : model.topics]
    return thetas / thetas.sum(axis=1, keepdims=True)


def statistics(
    model: Model, block: Block, effort: Effort, team: Team, out: Array | None = None
) -> Statistics:
    """What a block says of the topics. It is the same for any size of team, and changes nothing.

    `out` is a table to overwrite with the expected counts.
    """
    documents, weights = block.documents, frozen(block.weights)
    offsets, words, counts = _arrays(documents)
    thetas, scales = _outputs(model, documents)
    echoes = echoes_of(documents, effort)

    def infer(piece: tuple[int, int]) -> tuple[Array, float, float, float]:
        _infer(model, documents, effort, echoes, thetas, scales, piece)
        return document_sums(model, block, thetas, scales, *piece)

    jobs: list[Callable[[], Any]] = [partial(infer, p) for p in _pieces(offsets, model.width)]
    jobs.insert(0, partial(lda_kernel.group_by_word, offsets, words, documents.size))
    (starts, owners, entries), *sums = team.map(operator.call, jobs)

    expected = blank_table(*model.table.shape) if out is None else out
    arrays = (counts, weights, scales, thetas, *_topic_arrays(model))
    rest = echoes, expected.reshape(-1)
    team.map(
        lambda piece: lda_kernel.count_words(*piece, starts, owners, entries, *arrays, *rest),
        _pieces(starts, model.width),
    )
    totals: list[Any] = [sum(terms) for terms in zip(*sums, strict=True)]
    return Statistics(expected, *totals)


def echoes_of(documents: Sparse, effort: Effort) -> Array:
    """A word's echo comes back from the document's other words, so few words give little."""
    others = np.diff(documents.offsets) - 1
    return np.minimum(effort.echo, 1 + _ECHO_PER_WORD * others, dtype=np.float32)


def document_sums(
    model: Model, block: Block, thetas: Array, scales: Array, first: int, last: int
) -> tuple[Array, float, float, float]:
    """The fields of `Statistics` after the first, for some documents that have been inferred."""
    offsets, weights = block.documents.offsets[first : last + 1], block.weights[first:last]
    entries, starts = slice(offsets[0], offsets[-1]), offsets[:-1] - offsets[0]
    counts, prior = block.documents.values[entries], model.prior
    lengths = np.add.reduceat(counts, starts).astype(np.float64)
    strength = prior.sum(dtype=np.float64)
    rest = strength + lengths - np.minimum(lengths / np.diff(offsets), 1)
    surprise = np.add.reduceat(counts * np.log(scales[entries]), starts) + lengths * np.log(rest)
    chances = digamma(strength + lengths) - digamma(strength)

    # A topic with n expected words is used at all with probability 1 - exp(-n). Its first word is
    # then drawn from the prior, and its i-th with probability prior / (prior + i - 1).
    n = np.maximum(thetas.reshape(-1, model.width)[first:last] - prior, 1e-20)
    used = -np.expm1(-n)
    draws = used * (1 + prior * np.log((n / used + (prior - 0.5)) / (prior + 0.5)))
    return (
        np.einsum("d,dk->k", weights, draws)[: model.topics],
        (weights * chances).sum(),
        (weights * lengths).sum(),
        -(weights * surprise).sum(),
    )


def padded(topics: int) -> int:
    return -(-topics // WIDTH) * WIDTH


def blank_table(words: int, width: int) -> Array:
    return aligned_zeros(words * width).reshape(words, width)


def _pieces(offsets: Array, width: int) -> list[tuple[int, int]]:
    """Runs of rows that are about equal in work. They depend on nothing but the rows."""
    rows = len(offsets) - 1
    work = int(offsets[-1]) + rows
    count = work * (width + 32) // _PIECE + 1
    if count == 1:
        return [(0, rows)]
    cuts = np.searchsorted(offsets + np.arange(rows + 1), np.arange(count + 1) * work // count)
    return list(itertools.pairwise(np.unique(cuts).tolist()))


def _outputs(model: Model, documents: Sparse) -> tuple[Array, Array]:
    thetas = aligned_zeros(len(documents) * model.width)
    return thetas, np.empty(len(documents.indices), np.float32)


def _infer(
    model: Model,
    documents: Sparse,
    effort: Effort,
    echoes: Array,
    thetas: Array,
    scales: Array,
    piece: tuple[int, int],
) -> None:
    arguments: list[Any] = [*piece, *_arrays(documents), *_topic_arrays(model)]
    arguments += [effort.sweeps, np.float32(effort.tolerance), echoes, thetas, scales]
    lda_kernel.infer_documents(*arguments)


def _arrays(documents: Sparse) -> tuple[Array, Array, Array]:
    return frozen(documents.offsets), frozen(documents.indices), frozen(documents.values)


def _topic_arrays(model: Model) -> tuple[Array, Array, Array]:
    return frozen(model.table.reshape(-1)), frozen(model.inverse), frozen(model.prior)
