"""Fitting topics in steps: infer a block of documents, and blend what it says into the topics."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from rowview.compute.kernels import Array
from rowview.compute.progress import Progress
from rowview.compute.settings import require_memory
from rowview.compute.threads import Team
from rowview.steps.stopping import Stopping
from rowview.text import lda_kernel
from rowview.text.lda_corpus import BLOCKS, Corpus
from rowview.text.lda_model import Effort, Model, Statistics, blank_table, padded, statistics

Validate = Callable[[Model], float] | None

_EFFORT = Effort(3, 0.0)
_TURNOVER = 3.2  # how many times over a pass replaces the counts that the topics are made of
_PRIOR_WAITS = 12  # steps: until the topics differ, every document seems an even mixture
_FIRST_PRIOR = 5.0  # summed over the topics
_LEARNT_PRIORS = (1e-4, 1e2)
_LEVEL_PASSES = 3
_PIECE = 1 << 18  # cells of the table in one call of a kernel
_NO_TOTALS = np.empty(0, np.float32)


@dataclass(frozen=True)
class Options:
    """`LDA`'s parameters. `prior` is None if it is to be learnt."""

    topics: int
    prior: Array | None
    word_prior: float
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
        4 * 4 * words * padded(topics),
        f"LDA with {topics:,} topics of {words:,} words",
        "Lower n_components, or prune the vocabulary.",
    )


def train(earlier: Topics | None, corpus: Corpus, options: Options, validate: Validate) -> Topics:
    """Pass over the corpus until the loss levels off.

    Meanwhile the topics follow the latest few blocks, which moves them faster than exact counts
    would, and shakes them out of poor optima. The result is the exact counts of the last pass.
    """
    stopping, losses = Stopping(options.max_iter), list[float]()
    with Team() as team, Progress("Finding topics", unit="steps") as progress:
        learner = _Learner(earlier, corpus.words, options, team)
        totals = None
        while totals is None:
            if len(losses) + 1 == options.max_iter or _is_level(losses, options.tol):
                totals = blank_table(*learner.model.table.shape)
            loss = tokens = 0.0
            for block in corpus:
                found = statistics(learner.model, block, _EFFORT, team, learner.expected)
                learner.blend(found, *_pace(learner.steps, len(corpus)), totals)
                loss, tokens = loss - found.log_likelihood, tokens + found.tokens
                progress.advance()
            if totals is not None:
                learner.settle(totals)
            held_out = validate and validate(learner.model)
            stopping.record(loss / tokens, held_out)
            losses.append(loss / tokens if held_out is None else held_out)
    return learner.result(tokens, stopping.history)


def go_on(earlier: Topics, corpus: Corpus, options: Options, validate: Validate) -> Topics:
    """One pass over more of a stream. A word at share s of it so far has weight s ** _TURNOVER."""
    loss, seen = 0.0, earlier.tokens
    with Team() as team, Progress("Finding topics", len(corpus), "steps") as progress:
        learner = _Learner(earlier, corpus.words, options, team)
        for block in corpus:
            found = statistics(learner.model, block, _EFFORT, team, learner.expected)
            learner.blend(found, (seen / (seen + found.tokens)) ** _TURNOVER, 1, None)
            loss, seen = loss - found.log_likelihood, seen + found.tokens
            progress.advance()
    stopping = Stopping(1)
    stopping.record(loss / (seen - earlier.tokens), validate and validate(learner.model))
    return learner.result(seen, stopping.history)


def _pace(steps: float, blocks: int) -> tuple[float, float]:
    """How much of the topics' counts a step keeps, and how many times its own it adds.

    In a large corpus the topics at first remember only a few blocks, and then ever more.
    """
    if not steps:
        return 0, min(blocks, BLOCKS)
    memory = min(blocks, max(steps, BLOCKS))
    return max(0, 1 - _TURNOVER / memory), min(blocks, _TURNOVER)


def _is_level(losses: list[float], tol: float) -> bool:
    if not tol or len(losses) <= 2 * _LEVEL_PASSES:
        return False
    return abs(losses[-1 - _LEVEL_PASSES] - losses[-1]) < _LEVEL_PASSES * tol


class _Learner:
    """A model that changes in place. Its table is the word prior plus a fading sum of counts."""

    def __init__(self, earlier: Topics | None, words: int, options: Options, team: Team) -> None:
        self._options, self._team = options, team
        if earlier is None:
            noise = np.random.default_rng(options.seed).random((words, options.topics), np.float32)
            components, prior = noise.T + 0.5, np.array(_FIRST_PRIOR / options.topics)
        else:
            components, prior = earlier.components, earlier.prior
            if earlier.word_prior != options.word_prior:
                components = np.maximum(components - earlier.word_prior, 0) + options.word_prior
        self.model = Model.of(components, prior if options.prior is None else options.prior)
        self.expected = blank_table(*self.model.table.shape)
        self.steps = 0 if earlier is None else math.inf

    def blend(self, found: Statistics, keep: float, gain: float, totals: Array | None) -> None:
        self._mix(found.expected, keep, gain, totals)
        self.steps += 1
        if self._options.prior is None and self.steps > _PRIOR_WAITS and found.chances:
            prior = self.model.prior[: self.model.topics]
            better = np.clip(found.draws / found.chances, *_LEARNT_PRIORS)
            prior += min(1, 2.5 * (1 - keep)) * (better - prior)

    def settle(self, totals: Array) -> None:
        self._mix(totals, 0, 1, None)

    def result(self, tokens: float, history: pl.DataFrame) -> Topics:
        topics = self.model.topics
        del self.expected
        components = self.model.table[:, :topics].T
        prior = self.model.prior[:topics].copy()
        return Topics(components, prior, self._options.word_prior, float(tokens), history)

    def _mix(self, counts: Array, keep: float, gain: float, totals: Array | None) -> None:
        model = self.model
        words, run = len(model.table), _PIECE // model.width + 1
        tables = (
            model.table.ravel(),
            counts.ravel(),
            _NO_TOTALS if totals is None else totals.ravel(),
        )
        mix = float(keep), float(gain), (1.0 - keep) * self._options.word_prior
        sums = self._team.map(
            lambda w: lda_kernel.blend_words(w, min(w + run, words), model.width, *tables, *mix),
            range(0, words, run),
        )
        model.inverse[: model.topics] = 1 / np.array(sums, np.float64)[:, : model.topics].sum(
            axis=0
        )
