"""Scores and AdaGrad steps of a factorization machine.

    score = b + Σ_i w_i x_i + Σ_{i<j} <v[i, field j], v[j, field i]> x_i x_j

Row r is `entries[offsets[r] : offsets[r + 1]]`, each a slot i, its field and its value x_i. `table`
is flat, and `fm_layout` describes it. `places` lets a thread have its own copies of some slots.
"""

import math
from typing import NamedTuple

import numpy as np

from rowview.compute.hashing import combine
from rowview.compute.kernels import Array, body, fast_kernel, kernel
from rowview.compute.lanes import as_written, first, prefetch, rsqrt, splat
from rowview.factorization.fm_layout import (
    LATENT_SUM,
    LINE,
    LINEAR,
    LINEAR_SUM,
    QUAD,
    Scratch,
    Shape,
    record_of,
)
from rowview.factorization.fm_pairs_kernel import (
    KEPT,
    STEP,
    VALUE,
    at,
    f32,
    is_short,
    long_pairs,
    long_step,
    plain_pairs,
    short_pairs,
    short_step,
)

_AHEAD = 8


class Rates(NamedTuple):
    linear: np.float32
    latent: np.float32
    linear_penalty: np.float32
    latent_penalty: np.float32


@body
def score_row(row: Array, table: Array, places: Array, shape: Shape, scratch: Scratch) -> bool:
    """Set `scratch.scores`, and what `step_row` needs. Returns whether the row is short."""
    linear, short = shape.stride + LINEAR, is_short(row, shape)
    for output in range(shape.outputs):
        score = table[at(record_of(places, 0, output, shape) + linear)]
        for i in range(len(row)):
            as_written()
            record, x = record_of(places, row[i]["slot"], output, shape), row[i]["value"]
            score += x * table[at(record + linear)]
            if short:
                scratch.marks[2 * i], scratch.members[4 * i + VALUE] = record, x
                scratch.marks[2 * i + 1] = row[i]["field"] * shape.rank
        if short:
            pairs, energy = short_pairs(len(row), table, shape, scratch)
        elif shape.fields == 1:
            pairs, energy = plain_pairs(row, output, table, places, shape, scratch)
        else:
            pairs, energy = long_pairs(row, output, table, places, shape, scratch)
        scratch.scores[output], scratch.energies[output] = score + pairs, energy
    return short


@body
def take_loss(scores: Array, target: np.float32, classifies: bool) -> np.float32:
    """The log-loss or squared error. `scores` become its slopes, halved for the squared error."""
    if not classifies:
        scores[0] -= target
        return scores[0] * scores[0]
    if len(scores) == 1:
        margin = scores[0] if target else -scores[0]
        odds = f32(math.exp(-abs(margin)))
        wrong = (odds if margin > 0 else f32(1)) / (f32(1) + odds)
        scores[0] = -wrong if target else wrong
        return f32(math.log(f32(1) + odds)) + (abs(margin) - margin) * f32(0.5)
    highest, mass = scores[0], f32(0)
    for score in scores:
        as_written()
        highest = max(highest, score)
    shortfall = highest - scores[int(target)]
    for c in range(len(scores)):
        as_written()
        scores[c] = math.exp(scores[c] - highest)
        mass += scores[c]
    for c in range(len(scores)):
        as_written()
        scores[c] = scores[c] / mass - f32(c == target)
    return f32(math.log(mass)) + shortfall


@body
def _rsqrt(x: np.float32) -> np.float32:
    return first(rsqrt(splat(x, QUAD)))


@body
def step_row(
    row: Array, short: bool, output: int, weight: np.float32, table: Array, places: Array,
    shape: Shape, rates: Rates, scratch: Scratch,
) -> None:  # fmt: skip
    """θ -= rate g / sqrt(sum), where g = weight (slope ∂score/∂θ + penalty θ).

    w_i's sum gains g². A slot's vectors share one sum, which halves the memory that a step touches.
    It gains (weight slope x_i)² times the row's energy: about the mean of their g².
    """
    slope, energy = weight * scratch.scores[output], scratch.energies[output]
    end = record_of(places, 0, output, shape) + shape.stride
    squares = table[at(end + LINEAR_SUM)] + slope * slope
    table[at(end + LINEAR_SUM)] = squares
    table[at(end + LINEAR)] -= rates.linear * slope * _rsqrt(squares)
    for i in range(len(row)):
        record, x = record_of(places, row[i]["slot"], output, shape), row[i]["value"]
        end, pull = record + shape.stride, slope * x
        linear = table[at(end + LINEAR)]
        gradient = pull + weight * rates.linear_penalty * linear
        linear_sum = table[at(end + LINEAR_SUM)] + gradient * gradient
        latent_sum = table[at(end + LATENT_SUM)] + pull * pull * energy
        rate = rates.latent * _rsqrt(latent_sum)
        kept = max(f32(1) - rate * weight * rates.latent_penalty, f32(0))
        if short:
            scratch.marks[2 * i] = record
            scratch.members[4 * i + STEP], scratch.members[4 * i + KEPT] = rate * pull, kept
        else:
            field = row[i]["field"] if shape.fields > 1 else 0
            long_step(record, output, field, x, rate * pull, kept, table, shape, scratch)
        # Written last, as a long row's sweep may pass over them.
        table[at(end + LINEAR)] = linear - rates.linear * gradient * _rsqrt(linear_sum)
        table[at(end + LINEAR_SUM)], table[at(end + LATENT_SUM)] = linear_sum, latent_sum
    if short:
        short_step(len(row), table, shape, scratch)


@body
def _fetch_records(row: Array, table: Array, places: Array, shape: Shape) -> None:
    for i in range(len(row)):
        record = record_of(places, row[i]["slot"], 0, shape)
        for k in range(0, shape.stride, LINE):
            as_written()
            prefetch(table, record + k)


@fast_kernel
def score_rows(
    offsets: Array, entries: Array, table: Array, shape: Shape, scratch: Scratch
) -> Array:
    """Each row's scores, (rows, outputs)."""
    scores, places = np.empty((len(offsets) - 1, shape.outputs)), offsets[:0]
    for r in range(len(scores)):
        if r + 1 < len(scores):
            _fetch_records(entries[offsets[r + 1] : offsets[r + 2]], table, places, shape)
        score_row(entries[offsets[r] : offsets[r + 1]], table, places, shape, scratch)
        for output in range(shape.outputs):
            as_written()
            scores[r, output] = scratch.scores[output]
    return scores


@fast_kernel
def visit_rows(
    order: Array, offsets: Array, entries: Array, labels: Array, classifies: bool, learn: bool,
    table: Array, places: Array, shape: Shape, rates: Rates, scratch: Scratch,
) -> float:  # fmt: skip
    """The weighted loss of the rows in `order`, with a step after each if `learn`.

    `labels` is flat: each row's target, then its weight.
    """
    loss, last = 0.0, len(order) - 1
    for i in range(len(order)):
        far, near = order[at(min(i + 2 * _AHEAD, last))], order[at(min(i + _AHEAD, last))]
        prefetch(offsets, far)
        prefetch(labels, 2 * far)
        for e in range(offsets[near], offsets[near + 1] + 4, 5):  # five entries fill a line
            as_written()
            prefetch(entries, e)
        following = order[at(min(i + 1, last))]
        _fetch_records(entries[offsets[following] : offsets[following + 1]], table, places, shape)

        r = order[i]
        row, weight = entries[offsets[r] : offsets[r + 1]], labels[2 * r + 1]
        short = score_row(row, table, places, shape, scratch)
        loss += weight * take_loss(scratch.scores, labels[2 * r], classifies)
        for output in range(shape.outputs if learn else 0):
            step_row(row, short, output, weight, table, places, shape, rates, scratch)
    return loss


@kernel
def start_slots(
    slots: Array, table: Array, shape: Shape, components: int, spread: float,
    sums: tuple[float, float], seed: np.uint64,
) -> None:  # fmt: skip
    """Give each of `slots` random vectors, uniform within ±`spread`, and its first AdaGrad sums."""
    for slot in slots:
        for record in range(slot * shape.outputs, (slot + 1) * shape.outputs):
            start = record * shape.stride
            for vector in range(start, start + shape.fields * shape.rank, max(shape.rank, 1)):
                for k in range(vector, vector + components):
                    draw = np.int64(combine(seed, at(k))) * 2.0**-63
                    table[at(k)] = spread * draw
            end = start + shape.stride
            table[end + LINEAR_SUM], table[end + LATENT_SUM] = sums
