"""What is learnt for each user or each item, and the scores that follow from it."""

from typing import NamedTuple

import numpy as np

from rowview.compute.kernels import Array, aligned_zeros, body, fast_kernel


class Factors(NamedTuple):
    """`vectors` is (keys, rank) and `biases` is (keys,), both float32."""

    vectors: Array
    biases: Array

    @staticmethod
    def none(rank: int) -> "Factors":
        return Factors(np.zeros((0, rank), np.float32), np.zeros(0, np.float32))

    def grown(self, count: int, spread: float, rng: np.random.Generator) -> "Factors":
        """A copy for `count` keys. New ones get no bias, and uniform factors of that deviation."""
        known, rank = self.vectors.shape
        vectors = np.empty((count, rank), np.float32)
        vectors[:known] = self.vectors
        new = rng.random(dtype=np.float32, out=vectors[known:])
        new -= 0.5
        new *= spread * 12**0.5
        return Factors(vectors, np.pad(self.biases, (0, count - known)))


def padded_width(rank: int) -> int:
    """The floats in a row that kernels work on: whole cache lines."""
    return -(-rank // 16) * 16


def padded(vectors: Array) -> Array:
    """A copy whose rows are whole, aligned cache lines."""
    rows, rank = vectors.shape
    out = aligned_zeros(rows * padded_width(rank)).reshape(rows, padded_width(rank))
    out[:, :rank] = vectors
    return out


@body
def dot(p: Array, user: int, q: Array, item: int) -> np.float32:
    product = np.float32(0)
    for j in range(p.shape[1]):
        product += p[user, j] * q[item, j]
    return product


@body
def predict_pair(
    user: int, item: int, p: Array, p_biases: Array, q: Array, q_biases: Array, priors: Array
) -> np.float32:
    """`b_u + b_i + p·q`. For user -1, `priors[item]`; item -1 adds nothing."""
    score = np.float32(0)
    if user >= 0:
        score = p_biases[user]
        if item >= 0:
            score += q_biases[item] + dot(p, user, q, item)
    elif item >= 0:
        score = priors[item]
    return score


@fast_kernel
def predict(
    out: Array, mean: float, users: Array, items: Array,
    p: Array, p_biases: Array, q: Array, q_biases: Array, priors: Array,
) -> None:  # fmt: skip
    for i in range(len(out)):
        out[i] = mean + predict_pair(users[i], items[i], p, p_biases, q, q_biases, priors)
