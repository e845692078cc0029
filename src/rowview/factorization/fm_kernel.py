"""Scores and AdaGrad steps of a factorization machine. A plain one has a single field.

    score = b + Σ_i w_i x_i + Σ_{i<j} <v[i, field j], v[j, field i]> x_i x_j

Row r is `entries[offsets[r] : offsets[r + 1]]`, each a slot i, its field and its value x_i. `table`
is flat, with one record of `stride` floats for each slot and output. A record starts with the
slot's vector for each field, `rank` floats apiece, and ends with w_i and two AdaGrad sums. Slot 0
holds b. `places[i]` is where slot i's records are, so that a thread can have copies of its own.

Scoring leaves in `partners[f][g]` the sum of x_j v[j, f] over the entries j of field g. Less an
entry's own share, `partners[f]` is then the gradient of the score in all the vectors of an entry of
field f, laid out as they are, so the step is one sweep over its record.
"""

import math
from typing import NamedTuple

import numpy as np

from rowview.compute.hashing import combine
from rowview.compute.kernels import Array, body, fast_kernel, kernel
from rowview.compute.lanes import WIDTH, load, prefetch, splat, store, total

LINEAR, LINEAR_SUM, LATENT_SUM = -4, -3, -2
"""Positions from the end of a record. The sums are zero in a slot that has never been trained."""
QUAD = 4
"""What `rank` is a multiple of. The padding is zero, and stays so."""
LINE = 16
"""The floats in a cache line."""

_AHEAD = 8
f32 = np.float32


class Shape(NamedTuple):
    """`width` is `fields * rank` rounded up to a `LINE`, and may reach into a record's end."""

    outputs: int
    fields: int
    rank: int
    width: int
    stride: int


class Rates(NamedTuple):
    linear: np.float32
    latent: np.float32
    linear_penalty: np.float32
    latent_penalty: np.float32


class Scratch(NamedTuple):
    """One thread's working memory, all float32.

    Attributes:
        partners: (outputs, fields, width).
        energies: (outputs, fields), the squared length of each row of `partners`.
        scores: (outputs,), which become the slopes of the loss.
        filled: (fields,), whether the row has had an entry of the field.
        own: `rank` ones between zeros. From `(fields - f) * rank` on, it marks field f's vector.
    """

    partners: Array
    energies: Array
    scores: Array
    filled: Array
    own: Array


@body
def _record(places: Array, slot: int, output: int, shape: Shape) -> int:
    place = places[np.uint32(slot)] if len(places) else slot
    return (place * shape.outputs + output) * shape.stride


@body
def _plain_pairs(
    row: Array, output: int, table: Array, places: Array, shape: Shape, scratch: Scratch
) -> np.float32:
    """With one field, the pairs sum to (|Σ x v|² - Σ |x v|²) / 2."""
    energy = selves = splat(0, WIDTH)
    for j in range(0, shape.rank, WIDTH):
        sums, inside = splat(0, WIDTH), load(scratch.own, shape.rank + j, WIDTH)
        for entry in row:
            vector = load(table, _record(places, entry["slot"], output, shape) + j, WIDTH)
            term = splat(entry["value"], WIDTH) * inside * vector
            sums += term
            selves += term * term
        store(scratch.partners, output * shape.width + j, sums)
        energy += sums * sums
    scratch.energies[output] = total(energy)
    return total(energy - selves) * f32(0.5)


@body
def _gather(
    row: Array, output: int, table: Array, places: Array, shape: Shape, scratch: Scratch
) -> None:
    """Fill `partners`, by dealing each entry's vectors out to the fields that they face."""
    _, fields, rank, width, _ = shape
    partners, filled = scratch.partners, scratch.filled
    for f in range(fields):
        filled[f] = 0
    for entry in row:
        source, field = _record(places, entry["slot"], output, shape), np.uint32(entry["field"])
        target = output * fields * width + field * rank
        if filled[field]:
            x = splat(entry["value"], QUAD)
            for j in range(0, rank, QUAD):
                for g in range(fields):
                    at = target + g * width + j
                    term = x * load(table, source + g * rank + j, QUAD)
                    store(partners, at, load(partners, at, QUAD) + term)
        elif rank % WIDTH:
            x = splat(entry["value"], QUAD)
            for j in range(0, rank, QUAD):
                for g in range(fields):
                    term = x * load(table, source + g * rank + j, QUAD)
                    store(partners, target + g * width + j, term)
        else:
            wide = splat(entry["value"], WIDTH)
            for j in range(0, rank, WIDTH):
                for g in range(fields):
                    whole = wide * load(table, source + g * rank + j, WIDTH)
                    store(partners, target + g * width + j, whole)
        filled[field] = 1
    for f in range(fields):
        if not filled[f]:
            for g in range(output * fields, (output + 1) * fields):
                for j in range(0, rank, QUAD):
                    store(partners, g * width + f * rank + j, splat(0, QUAD))


@body
def _aware_pairs(
    row: Array, output: int, table: Array, places: Array, shape: Shape, scratch: Scratch
) -> np.float32:
    _gather(row, output, table, places, shape, scratch)
    pairs = splat(0, WIDTH)
    for entry in row:
        record, x = _record(places, entry["slot"], output, shape), splat(entry["value"], WIDTH)
        line = output * shape.fields + entry["field"]
        own = (shape.fields - entry["field"]) * shape.rank
        products = energy = splat(0, WIDTH)
        for j in range(0, shape.width, WIDTH):
            term = x * load(table, record + j, WIDTH)
            partner = load(scratch.partners, line * shape.width + j, WIDTH)
            products += term * (partner - term * load(scratch.own, own + j, WIDTH))
            energy += partner * partner
        pairs += products
        scratch.energies[np.uint64(line)] = total(energy)
    return total(pairs) * f32(0.5)


@body
def score_row(row: Array, table: Array, places: Array, shape: Shape, scratch: Scratch) -> None:
    """Set `scratch.scores`, and what `step_row` needs."""
    linear = shape.stride + LINEAR
    for output in range(shape.outputs):
        score = table[_record(places, 0, output, shape) + linear]
        for entry in row:
            record = _record(places, entry["slot"], output, shape)
            score += entry["value"] * table[np.uint64(record + linear)]
        if shape.fields > 1:
            score += _aware_pairs(row, output, table, places, shape, scratch)
        else:
            score += _plain_pairs(row, output, table, places, shape, scratch)
        scratch.scores[output] = score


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
        highest = max(highest, score)
    shortfall = highest - scores[int(target)]
    for c in range(len(scores)):
        scores[c] = math.exp(scores[c] - highest)
        mass += scores[c]
    for c in range(len(scores)):
        scores[c] = scores[c] / mass - f32(c == target)
    return f32(math.log(mass)) + shortfall


@body
def _linear_step(table: Array, end: int, gradient: np.float32, rate: np.float32) -> np.float32:
    squares = table[np.uint64(end + LINEAR_SUM)] + gradient * gradient
    table[np.uint64(end + LINEAR_SUM)] = squares
    return rate * gradient / f32(math.sqrt(squares))


@body
def step_row(
    row: Array, output: int, slope: np.float32, weight: np.float32, table: Array, places: Array,
    shape: Shape, rates: Rates, scratch: Scratch,
) -> None:  # fmt: skip
    """θ -= rate g / sqrt(sum), where g = weight (slope ∂score/∂θ + penalty θ).

    w_i's sum gains g². A slot's vectors share one sum, which gains the mean square of
    weight slope x_i partners[field i]. That halves the memory which each step sweeps.
    """
    slope *= weight
    end = _record(places, 0, output, shape) + shape.stride
    table[end + LINEAR] -= _linear_step(table, end, slope, rates.linear)
    share = f32(1) / f32(max(shape.fields * shape.rank, 1))
    for entry in row:
        record, x = _record(places, entry["slot"], output, shape), entry["value"]
        end, field = record + shape.stride, entry["field"] if shape.fields > 1 else 0
        line, pull = output * shape.fields + field, slope * x
        linear = table[np.uint64(end + LINEAR)]
        gradient = pull + weight * rates.linear_penalty * linear
        linear_sum = table[np.uint64(end + LINEAR_SUM)] + gradient * gradient
        latent_sum = table[np.uint64(end + LATENT_SUM)]
        latent_sum += pull * pull * share * scratch.energies[np.uint64(line)]
        rate = rates.latent / f32(math.sqrt(latent_sum))
        kept = splat(max(f32(1) - rate * weight * rates.latent_penalty, f32(0)), WIDTH)
        step, own_share = splat(rate * pull, WIDTH), splat(rate * pull * x, WIDTH)
        own = (shape.fields - field) * shape.rank
        for j in range(0, shape.width, WIDTH):
            factor = kept + own_share * load(scratch.own, own + j, WIDTH)
            partner = load(scratch.partners, line * shape.width + j, WIDTH)
            store(table, record + j, factor * load(table, record + j, WIDTH) - step * partner)
        # Written last, as the sweep may pass over them.
        linear -= rates.linear * gradient / f32(math.sqrt(linear_sum))
        table[np.uint64(end + LINEAR)] = linear
        table[np.uint64(end + LINEAR_SUM)] = linear_sum
        table[np.uint64(end + LATENT_SUM)] = latent_sum


@body
def _fetch_records(row: Array, table: Array, places: Array, shape: Shape) -> None:
    """Only the start of a long record: the processor follows a sweep by itself."""
    for entry in row:
        record = _record(places, entry["slot"], 0, shape)
        for j in range(0, min(shape.outputs * shape.stride, 4 * LINE), LINE):
            prefetch(table, record + j)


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
        far, near, next = (
            order[min(i + 2 * _AHEAD, last)],
            order[min(i + _AHEAD, last)],
            order[min(i + 1, last)],
        )
        prefetch(offsets, far)
        prefetch(labels, 2 * far)
        for e in range(offsets[near], offsets[near + 1] + 4, 5):  # five entries fill a line
            prefetch(entries, e)
        _fetch_records(entries[offsets[next] : offsets[next + 1]], table, places, shape)

        r = order[i]
        row, weight = entries[offsets[r] : offsets[r + 1]], labels[2 * r + 1]
        score_row(row, table, places, shape, scratch)
        loss += weight * take_loss(scratch.scores, labels[2 * r], classifies)
        for output in range(shape.outputs if learn else 0):
            slope = scratch.scores[output]
            step_row(row, output, slope, weight, table, places, shape, rates, scratch)
    return loss


@kernel
def start_slots(
    slots: Array, table: Array, shape: Shape, components: int, spread: float,
    sums: tuple[float, float], seed: np.uint64,
) -> None:  # fmt: skip
    """Give each of `slots` random vectors, uniform within ±`spread`, and its first AdaGrad sums."""
    for slot in slots:
        for record in range(slot * shape.outputs, (slot + 1) * shape.outputs):
            first = record * shape.stride
            for vector in range(first, first + shape.fields * shape.rank, max(shape.rank, 1)):
                for at in range(vector, vector + components):
                    draw = np.int64(combine(seed, np.uint64(at))) * 2.0**-63
                    table[np.uint64(at)] = spread * draw
            end = first + shape.stride
            table[end + LINEAR_SUM], table[end + LATENT_SUM] = sums
