"""LDA's loops: zero-order collapsed variational Bayes (CVB0; Asuncion et al. 2009).

Every array of topics is flat float32, in rows of `width`: the count of topics, padded to whole
lanes. `table` has a row for each word, and `inverse` holds one over each of its column sums, so
the probability of word w in topic k is phi[w, k] = table[w, k] * inverse[k]. In the padding,
`inverse` and `prior` are zero. An *entry* is one word of one document, with its count c.
"""

import numpy as np

from rowview.compute.kernels import Array, body, fast_kernel, kernel
from rowview.compute.lanes import WIDTH, load, maximum, prefetch, splat, store, total

ONE = np.float32(1)
GROUP = 8
"""The most entries that are updated from one `theta`, so that their divisions overlap."""


@body
def scratch_size(entries: int, width: int) -> int:
    return (2 * entries + GROUP + 1) * width


@body
def infer_document(
    words: Array,
    counts: Array,
    table: Array,
    inverse: Array,
    prior: Array,
    sweeps: int,
    tolerance: np.float32,
    echo: np.float32,
    theta: Array,
    scales: Array,
    scratch: Array,
) -> None:
    """Share each entry i among the topics, by what the document's other words are about:

        others[i] = max(theta - echo * min(c[i], 1) * gamma[i], prior)
        gamma[i] = scales[i] * phi[words[i]] * others[i], which sums to 1
        theta = prior + sum(c[i] * gamma[i])

    With an `echo` of 1 this is CVB0. More also discounts the word's pull on the other words.
    It starts from gamma[i] ~ phi[words[i]] * prior, and stops once a sweep moves less than
    `tolerance` of theta's sum. `scratch` holds the rows of phi, gamma, and a group's new gamma.
    """
    width, entries = len(prior), len(words)
    gamma = entries * width
    fresh = 2 * gamma
    before = fresh + GROUP * width

    for j in range(0, width, WIDTH):
        store(theta, j, load(prior, j, WIDTH))
    for i in range(entries):
        row, at = words[i] * width, i * width
        ahead = words[min(i + 4, entries - 1)] * width
        mass = splat(0, WIDTH)
        for j in range(0, width, WIDTH):
            prefetch(table, ahead + j)
            phi = load(table, row + j, WIDTH) * load(inverse, j, WIDTH)
            store(scratch, at + j, phi)
            mass += phi * load(prior, j, WIDTH)
        scales[i] = ONE / total(mass)
        scale, count = splat(scales[i], WIDTH), splat(counts[i], WIDTH)
        for j in range(0, width, WIDTH):
            share = scale * load(scratch, at + j, WIDTH) * load(prior, j, WIDTH)
            store(scratch, gamma + at + j, share)
            store(theta, j, load(theta, j, WIDTH) + count * share)

    group = min(GROUP, entries // 4 + 1)
    for _ in range(sweeps):
        for j in range(0, width, WIDTH):
            store(scratch, before + j, load(theta, j, WIDTH))
        for first in range(0, entries, group):
            last = min(first + group, entries)
            for i in range(first, last):
                at, new = i * width, fresh + (i - first) * width
                own, mass = splat(echo * min(counts[i], ONE), WIDTH), splat(0, WIDTH)
                for j in range(0, width, WIDTH):
                    others = load(theta, j, WIDTH) - own * load(scratch, gamma + at + j, WIDTH)
                    share = maximum(others, load(prior, j, WIDTH)) * load(scratch, at + j, WIDTH)
                    store(scratch, new + j, share)
                    mass += share
                scales[i] = ONE / total(mass)
            for i in range(first, last):
                at, new = gamma + i * width, fresh + (i - first) * width
                scale, count = splat(scales[i], WIDTH), splat(counts[i], WIDTH)
                for j in range(0, width, WIDTH):
                    share = scale * load(scratch, new + j, WIDTH)
                    change = count * (share - load(scratch, at + j, WIDTH))
                    store(theta, j, load(theta, j, WIDTH) + change)
                    store(scratch, at + j, share)
        moved, mass = splat(0, WIDTH), splat(0, WIDTH)
        for j in range(0, width, WIDTH):
            now, then = load(theta, j, WIDTH), load(scratch, before + j, WIDTH)
            moved += maximum(now - then, then - now)
            mass += now
        if total(moved) < tolerance * total(mass):
            break
    for j in range(0, width, WIDTH):
        store(theta, j, maximum(load(theta, j, WIDTH), load(prior, j, WIDTH)))


@fast_kernel
def infer_documents(
    first: int,
    last: int,
    offsets: Array,
    words: Array,
    counts: Array,
    table: Array,
    inverse: Array,
    prior: Array,
    sweeps: int,
    tolerance: np.float32,
    echoes: Array,
    thetas: Array,
    scales: Array,
) -> None:
    """`infer_document` for some sparse rows. Each has a row of `thetas`."""
    width, longest = len(prior), 0
    for d in range(first, last):
        longest = max(longest, offsets[d + 1] - offsets[d])
    scratch = np.empty(scratch_size(longest, width) + 16, np.float32)
    scratch = scratch[-np.int64(scratch.ctypes.data) % 64 // 4 :]  # start on a cache line
    for d in range(first, last):
        start, stop = offsets[d], offsets[d + 1]
        infer_document(
            words[start:stop],
            counts[start:stop],
            table,
            inverse,
            prior,
            sweeps,
            tolerance,
            echoes[d],
            thetas[d * width : (d + 1) * width],
            scales[start:stop],
            scratch,
        )


@kernel
def group_by_word(offsets: Array, words: Array, size: int) -> tuple[Array, Array, Array]:
    """For sparse rows, where each word's run starts, and the runs' documents and entries."""
    starts = np.zeros(size + 2, np.int64)
    for word in words:
        starts[word + 2] += 1
    for word in range(size):
        starts[word + 2] += starts[word + 1]
    documents, entries = np.empty(len(words), np.int32), np.empty(len(words), np.uint32)
    for d in range(len(offsets) - 1):
        for i in range(offsets[d], offsets[d + 1]):
            place = starts[words[i] + 1]
            starts[words[i] + 1] = place + 1
            documents[place], entries[place] = d, i
    return starts[:-1], documents, entries


@body
def count_word(
    documents: Array,
    entries: Array,
    counts: Array,
    weights: Array,
    scales: Array,
    thetas: Array,
    row: Array,
    inverse: Array,
    prior: Array,
    echoes: Array,
    expected: Array,
) -> None:
    """Set `expected` to the sum of weight * c * gamma over one word's entries.

    With u = scale * phi, `infer_document`'s equations have the solution

        gamma = u * max(theta / (1 + echo * min(c, 1) * u), prior)

    So no gamma is kept, and each word is summed by one thread, in one order. The sum is scaled to
    the word's count, as inference stops short of its fixed point.
    """
    width = len(inverse)
    count = np.float32(0)
    for n in range(len(entries)):
        count += weights[documents[n]] * counts[entries[n]]
    mass, one = splat(0, WIDTH), splat(1, WIDTH)
    for j in range(0, width, WIDTH):
        phi, found = load(row, j, WIDTH) * load(inverse, j, WIDTH), splat(0, WIDTH)
        for n in range(len(entries)):
            d, i = documents[n], entries[n]
            u = splat(scales[i], WIDTH) * phi
            own = splat(echoes[d] * min(counts[i], ONE), WIDTH)
            others = load(thetas, d * width + j, WIDTH) / (one + own * u)
            share = u * maximum(others, load(prior, j, WIDTH))
            found += splat(weights[d] * counts[i], WIDTH) * share
        store(expected, j, found)
        mass += found
    scale = splat(count / max(total(mass), np.float32(1e-30)), WIDTH)
    for j in range(0, width, WIDTH):
        store(expected, j, scale * load(expected, j, WIDTH))


@fast_kernel
def count_words(
    first: int,
    last: int,
    starts: Array,
    documents: Array,
    entries: Array,
    counts: Array,
    weights: Array,
    scales: Array,
    thetas: Array,
    table: Array,
    inverse: Array,
    prior: Array,
    echoes: Array,
    expected: Array,
) -> None:
    """`count_word` for some words, each into its row of `expected`."""
    width = len(inverse)
    for w in range(first, last):
        count_word(
            documents[starts[w] : starts[w + 1]],
            entries[starts[w] : starts[w + 1]],
            counts,
            weights,
            scales,
            thetas,
            table[w * width : (w + 1) * width],
            inverse,
            prior,
            echoes,
            expected[w * width : (w + 1) * width],
        )


@body
def blend_run(
    first: int,
    last: int,
    table: Array,
    expected: Array,
    totals: Array,
    keep: float,
    gain: float,
    lift: float,
    sums: Array,
) -> None:
    """For some words, table = keep * table + gain * expected + lift, and totals += expected.

    The new rows are added to `sums`. `totals` may be empty.
    """
    width = len(sums)
    keeps, gains, lifts = splat(keep, WIDTH), splat(gain, WIDTH), splat(lift, WIDTH)
    for row in range(first * width, last * width, width):
        for j in range(0, width, WIDTH):
            found = load(expected, row + j, WIDTH)
            value = keeps * load(table, row + j, WIDTH) + gains * found + lifts
            store(table, row + j, value)
            store(sums, j, load(sums, j, WIDTH) + value)
            if len(totals):
                store(totals, row + j, load(totals, row + j, WIDTH) + found)


@fast_kernel
def blend_words(
    first: int,
    last: int,
    width: int,
    table: Array,
    expected: Array,
    totals: Array,
    keep: float,
    gain: float,
    lift: float,
) -> Array:
    """`blend_run`, giving the sums of the new rows."""
    sums = np.zeros(width, np.float32)
    blend_run(first, last, table, expected, totals, keep, gain, lift, sums)
    return sums
