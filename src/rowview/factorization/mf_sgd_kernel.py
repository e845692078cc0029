"""Stochastic gradient descent on ratings.

A side (the users, or the items) is two flat float32 arrays. `vectors` has `width` floats a row, a
multiple of 16. `extras` has four: the bias, a multiplier for the learning rate, and the penalties
on the vector and on the bias. Rows are stored stripe by stripe, so that a cell's rows are close
together and threads share no cache line: see `row_of`.
"""

import numpy as np

from rowview.compute.kernels import Array, body, fast_kernel
from rowview.compute.lanes import WIDTH, load, maximum, prefetch, splat, store, total
from rowview.factorization.mf_pairs_kernel import LEVELS, STRIPES

BIAS, RATE, PENALTY, BIAS_PENALTY = range(4)
EXTRAS = 4
BIAS_PACE = np.float32(0.25)
_AHEAD = 24


@body
def row_of(key: int, extras: Array) -> int:
    return (key & STRIPES - 1) * (len(extras) // EXTRAS >> LEVELS) + (key >> LEVELS)


@body
def extra(row: int, which: int) -> np.uint64:
    return np.uint64(row * EXTRAS + which)


@body
def learn_rating(
    p: Array, p_extras: Array, user: int, q: Array, q_extras: Array, item: int, width: int,
    rating: np.float32, weight: np.float32, rate: np.float32, noise: np.float32, floor: np.float32,
) -> np.float32:  # fmt: skip
    """One step on `weight * (e² + penalties) / 2`, for `e = rating - b_u - b_i - p·q`. Returns e.

        p = max(floor, p + rate_u * w * (e * q - noise * penalty_u * p))
        b_u += BIAS_PACE * rate_u * w * (e - noise * bias_penalty_u * b_u)

    and likewise for the item. `w = weight / (1 + weight * h)`, where h is the curvature along the
    step. That is the implicit form of the step, which no weight or outlier can make overshoot.
    """
    one = np.float32(1)
    p_rate, q_rate = rate * p_extras[extra(user, RATE)], rate * q_extras[extra(item, RATE)]
    p_decay = p_rate * noise * p_extras[extra(user, PENALTY)]
    q_decay = q_rate * noise * q_extras[extra(item, PENALTY)]
    p_bias, q_bias = p_extras[extra(user, BIAS)], q_extras[extra(item, BIAS)]
    products = p_squares = q_squares = splat(0, WIDTH)
    for j in range(0, width, WIDTH):
        a, b = load(p, user * width + j, WIDTH), load(q, item * width + j, WIDTH)
        products, p_squares, q_squares = products + a * b, p_squares + a * a, q_squares + b * b
    error = rating - p_bias - q_bias - total(products)
    curvature = total(q_squares * splat(p_rate, WIDTH) + p_squares * splat(q_rate, WIDTH))
    w = weight / (one + weight * (curvature + BIAS_PACE * (p_rate + q_rate) + p_decay + q_decay))

    p_keep, p_step = splat(one - w * p_decay, WIDTH), splat(w * p_rate * error, WIDTH)
    q_keep, q_step = splat(one - w * q_decay, WIDTH), splat(w * q_rate * error, WIDTH)
    lowest = splat(floor, WIDTH)
    for j in range(0, width, WIDTH):
        a, b = load(p, user * width + j, WIDTH), load(q, item * width + j, WIDTH)
        store(p, user * width + j, maximum(lowest, p_keep * a + p_step * b))
        store(q, item * width + j, maximum(lowest, q_keep * b + q_step * a))
    p_pull = error - noise * p_extras[extra(user, BIAS_PENALTY)] * p_bias
    q_pull = error - noise * q_extras[extra(item, BIAS_PENALTY)] * q_bias
    p_extras[extra(user, BIAS)] = p_bias + BIAS_PACE * w * p_rate * p_pull
    q_extras[extra(item, BIAS)] = q_bias + BIAS_PACE * w * q_rate * q_pull
    return error


@body
def learn_pair(
    i: int, users: Array, items: Array, values: Array, weights: Array,
    p: Array, p_extras: Array, q: Array, q_extras: Array, width: int,
    mean: np.float32, per_value: np.float32, per_weight: np.float32,
    rate: np.float32, noise: np.float32, floor: np.float32,
) -> float:  # fmt: skip
    """`learn_rating` for pair i of `descend`. Returns its weighted squared error."""
    user, item = row_of(users[i], p_extras), row_of(items[i], q_extras)
    rating = (values[i] - mean) * per_value
    weight = weights[i] * per_weight if len(weights) else np.float32(1)
    error = learn_rating(
        p, p_extras, user, q, q_extras, item, width, rating, weight, rate, noise, floor
    )
    return float(weight * error * error)


@fast_kernel
def descend(
    starts: Array, losses: Array, users: Array, items: Array, values: Array, weights: Array,
    p: Array, p_extras: Array, q: Array, q_extras: Array,
    mean: np.float32, per_value: np.float32, per_weight: np.float32,
    rate: np.float32, noise: np.float32, floor: np.float32,
) -> None:  # fmt: skip
    """Learn the ratings `(value - mean) * per_value` of a run of cells, in order.

    `losses` gets each cell's weighted squared error. `weights` may be empty.
    """
    width = len(p) // (len(p_extras) // EXTRAS)
    last = np.uint64(len(users) - 1)
    for cell in range(len(losses)):
        loss = 0.0
        for i in range(np.uint64(starts[cell]), np.uint64(starts[cell + 1])):
            soon = min(i + np.uint64(_AHEAD), last)
            user, item = row_of(users[soon], p_extras), row_of(items[soon], q_extras)
            prefetch(p_extras, user * EXTRAS)
            for j in range(0, width, 16):
                prefetch(p, user * width + j)
                prefetch(q, item * width + j)
            loss += learn_pair(
                i, users, items, values, weights, p, p_extras, q, q_extras, width,
                mean, per_value, per_weight, rate, noise, floor,
            )  # fmt: skip
        losses[cell] = loss


@fast_kernel
def moments(values: Array, weights: Array, centre: float) -> tuple[float, float, float]:
    """The sums of w, w x and w x², for `x = value - centre`. `weights` may be empty."""
    mass = first = second = 0.0
    for i in range(len(values)):
        weight, x = weights[i] if len(weights) else 1.0, values[i] - centre
        mass, first, second = mass + weight, first + weight * x, second + weight * x * x
    return mass, first, second
