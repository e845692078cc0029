"""Fitting topics in steps: infer a block of documents, and blend what it says into the topics."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from rowview.compute.kernels import Array
from rowview.compute.progress import Progress
from rowview.compute.settings import on_gpu, require_memory
from rowview.compute.threads import Team
from rowview.steps.stopping import Stopping
from rowview.text import lda_kernel
from rowview.text.lda_corpus import BLOCKS, Corpus
from rowview.text.lda_model import Block, Effort, Model, Statistics, blank_table, padded, statistics
from rowview.text.topic_merging import merge_closest

Validate = Callable[[Model], float] | None

_SWEEPS = 3
# Plain CVB0 is too sure of a short document's topics, and so learns topics that are too narrow.
# An echo cures that, but would keep the first topics from parting. It is raised over these steps.
_ECHO, _ECHO_STEPS = 2.5, (16, 40)
_NOISE = 1.5
_SPARES_STAY = 48  # steps
_TURNOVER = 3.2  # how many times over a pass replaces the counts that the topics are made of
_PRIOR_WAITS = 24  # steps: until the topics differ, every document seems an even mixture
_FIRST_PRIOR = 5.0  # summed over the topics
_LEARNT_PRIORS = (1e-4, 1e2)
_LEVEL_PASSES = 3
_PIECE = 1 << 18  # cells of the table in one call of a kernel
_NO_TOTALS = np.empty(0, np.float32)


@dataclass(frozen=True)
class Options:
    """`LDA`'s parameters. A prior is None for "auto"."""

    topics: int
    prior: Array | None
    word_prior: float | None
    max_iter: int
    tol: float
    seed: int


@dataclass(frozen=True)
class Topics:
    """What a fit gives, and a later one goes on from. `tokens` counts the words behind it."""

    components: Array
    prior: Array
    word_prior: float
    tokens: float
    history: pl.DataFrame


def require_room(words: int, topics: int) -> None:
    require_memory(
        4 * 4 * words * padded(topics + _spares(topics)),
        f"LDA with {topics:,} topics of {words:,} words",
        "Lower n_components, or prune the vocabulary.",
    )


def train(earlier: Topics | None, corpus: Corpus, options: Options, validate: Validate) -> Topics:
    """Pass over the corpus until the loss levels off.

    Meanwhile the topics follow the latest few blocks, which moves them faster than exact counts
    would, and shakes them out of poor optima. The result is the exact counts of the last pass.
    """
    stopping, losses = Stopping(options.max_iter), list[float]()
    is_even = options.prior is None or np.ptp(options.prior) == 0
    merge_at = min(_SPARES_STAY, options.max_iter // 2 * len(corpus))
    spares = _spares(options.topics) if earlier is None and is_even and merge_at else 0
    with Team() as team, Progress("Finding topics", unit="steps") as progress:
        learner = _learner_class()(earlier or _noise(corpus, options, spares), options, team)
        totals = None
        while totals is None:
            has_spares = learner.model.topics > options.topics
            if stopping.passes + 1 == options.max_iter or (
                not has_spares and _is_level(losses, options.tol)
            ):
                totals = learner.blank()
            loss = 0.0
            for block in corpus:
                found = learner.study(block)
                learner.blend(found, *_pace(learner.steps, len(corpus)), totals)
                loss -= found.log_likelihood / corpus.tokens
                if spares and learner.steps == merge_at:
                    learner.merge_spares()
                    losses.clear()
                progress.advance()
            if totals is not None:
                learner.settle(totals)
            held_out = validate and validate(learner.current())
            stopping.record(loss, held_out)
            losses.append(loss if held_out is None else held_out)
    return learner.result(corpus.tokens, stopping.history)


def go_on(earlier: Topics, corpus: Corpus, options: Options, validate: Validate) -> Topics:
    """One pass over more of a stream. A word at share s of it so far has weight s ** _TURNOVER."""
    loss, seen = 0.0, earlier.tokens
    with Team() as team, Progress("Finding topics", len(corpus), "steps") as progress:
        learner = _learner_class()(earlier, options, team)
        for block in corpus:
            found = learner.study(block)
            learner.blend(found, (seen / (seen + found.tokens)) ** _TURNOVER, 1, None)
            loss, seen = loss - found.log_likelihood, seen + found.tokens
            progress.advance()
    stopping = Stopping(1)
    stopping.record(loss / corpus.tokens, validate and validate(learner.current()))
    return learner.result(seen, stopping.history)


def _learner_class() -> type["Learner"]:
    if not on_gpu():
        return Learner
    from rowview.text.lda_gpu import GpuLearner

    return GpuLearner


def _spares(topics: int) -> int:
    """A fit starts with extra topics, or two subjects would often be left sharing one."""
    return topics // 4 + 2 * (topics > 1)


def _noise(corpus: Corpus, options: Options, spares: int) -> Topics:
    """Topics that barely differ, so that the strongest themes are the first to part them."""
    topics = options.topics + spares
    noise = np.random.default_rng(options.seed).random((corpus.words, topics), np.float32)
    noise += _NOISE
    # Any more than a small share of a topic's words, and the prior would flatten the small topics.
    word_prior = np.clip(0.07 * corpus.tokens / corpus.words / options.topics, 0.01, 0.05)
    prior = np.array(_FIRST_PRIOR / topics)
    return Topics(noise.T, prior, options.word_prior or float(word_prior), 0, pl.DataFrame())


def _pace(steps: float, blocks: int) -> tuple[float, float]:
    """How much of the topics' counts a step keeps, and how many times its own it adds.

    In a large corpus the topics at first remember only a few blocks, and then ever more.
    """
    if not steps:
        return 0, min(blocks, BLOCKS)
    memory = min(blocks, max(steps, BLOCKS))
    return max(0, 1 - _TURNOVER / memory), min(blocks, _TURNOVER)


def _is_level(losses: list[float], tol: float) -> bool:
    if not tol or len(losses) <= _LEVEL_PASSES:
        return False
    return abs(losses[-1 - _LEVEL_PASSES] - losses[-1]) < _LEVEL_PASSES * tol


class Learner:
    """A model that changes in place. Its table is the word prior plus a fading sum of counts."""

    def __init__(self, start: Topics, options: Options, team: Team) -> None:
        self._options, self._team = options, team
        self._word_prior = options.word_prior or start.word_prior
        components = start.components
        if self._word_prior != start.word_prior:
            components = np.maximum(components - start.word_prior, 0) + self._word_prior
        self._adopt(components, start.prior)
        self.steps = math.inf if start.tokens else 0

    def current(self) -> Model:
        """The model, with a table that the host can read."""
        return self.model

    def blank(self) -> Array:
        """A table of zeros."""
        return blank_table(*self.model.table.shape)

    def study(self, block: Block) -> Statistics:
        echo = float(np.interp(self.steps, _ECHO_STEPS, (1, _ECHO)))
        return self._statistics(block, Effort(_SWEEPS, 0, echo))

    def blend(self, found: Statistics, keep: float, gain: float, totals: Array | None) -> None:
        self._mix(found.expected, keep, gain, totals)
        self.steps += 1
        if self._options.prior is None and self.steps > _PRIOR_WAITS and found.chances:
            prior = self.model.prior[: self.model.topics]
            better = np.clip(found.draws / found.chances, *_LEARNT_PRIORS)
            prior += min(1, 2.5 * (1 - keep)) * (better - prior)

    def merge_spares(self) -> None:
        model = self.current()
        counts = np.maximum(model.table[:, : model.topics] - np.float32(self._word_prior), 0)
        prior = model.prior[: model.topics].copy()
        del self.model, self._expected, model
        kept = merge_closest(counts, prior, self._options.topics)
        counts += self._word_prior
        self._adopt(counts.T[kept], prior[kept])

    def settle(self, totals: Array) -> None:
        self._mix(totals, 0, 1, None)

    def result(self, tokens: float, history: pl.DataFrame) -> Topics:
        topics = self.model.topics
        del self._expected
        components = self.current().table[:, :topics].T
        prior = self.model.prior[:topics].copy()
        return Topics(components, prior, self._word_prior, float(tokens), history)

    def _adopt(self, components: Array, prior: Array) -> None:
        given = self._options.prior
        if given is not None:
            prior = np.resize(given, len(components))
        self.model = Model.of(components, prior)
        self._expected = self.blank()

    def _statistics(self, block: Block, effort: Effort) -> Statistics:
        return statistics(self.model, block, effort, self._team, self._expected)

    def _mix(self, counts: Array, keep: float, gain: float, totals: Array | None) -> None:
        lift, topics = (1.0 - keep) * self._word_prior, self.model.topics
        sums = self._blend(counts, totals, float(keep), float(gain), float(lift))
        self.model.inverse[:topics] = 1 / sums[:topics]

    def _blend(self, counts: Array, totals: Array | None, *mix: float) -> Array:
        """`blend_words` for every word, and the float64 sums of the table's columns."""
        model = self.model
        words, run = len(model.table), _PIECE // model.width + 1
        tables = [
            a.ravel() for a in (model.table, counts, _NO_TOTALS if totals is None else totals)
        ]
        arguments: list[Any] = [model.width, *tables, *mix]
        sums = self._team.map(
            lambda w: lda_kernel.blend_words(w, min(w + run, words), *arguments),
            range(0, words, run),
        )
        return np.array(sums, np.float64).sum(axis=0)
