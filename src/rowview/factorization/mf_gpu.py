"""Matrix factorization on the GPU. The factors stay there for a whole fit, and the pairs stream."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rowview.compute.cuda import GpuArray, by_lanes, by_thread, cp, to_gpu
from rowview.compute.kernels import Array, frozen
from rowview.compute.progress import Progress
from rowview.compute.threads import Team
from rowview.factorization.mf_als import ROUGH, with_inverse
from rowview.factorization.mf_als_kernel import SCRATCH, solve_row
from rowview.factorization.mf_factors import Factors, predict_pair
from rowview.factorization.mf_pairs import Block, Pairs
from rowview.factorization.mf_rows import Rows, spans
from rowview.factorization.mf_sgd import Descent
from rowview.factorization.mf_sgd_kernel import EXTRAS, learn_pair
from rowview.schema import Dense, OnGpu
from rowview.schema.buffers import offsets_of
from rowview.steps.stopping import Stopping

_LANES = 16
_CELL_RATINGS = 32
_PIECE_ENTRIES = 1 << 26
_RESIDENT_BYTES = 2 << 30
"""Pairs up to this size are copied to the GPU once. The rest are copied again in each pass."""


@by_lanes(_LANES)
def solve(
    row: int, offsets: Array, columns: Array, extras: Array, fixed: Array, gram: Array,
    inverse: Array, solved: Array, scratch: Array, losses: Array, steps: int, tolerance: Any,
) -> None:  # fmt: skip
    width = scratch.shape[1] // SCRATCH
    losses[row] = solve_row(
        fixed, gram, inverse, columns, extras, offsets[row], offsets[row + 1], width,
        scratch[row], solved, row * width, steps, tolerance,
    )  # fmt: skip


@by_lanes(_LANES)
def descend(
    stripe: int, diagonal: int, losses: Array, starts: Array, users: Array, items: Array,
    values: Array, weights: Array, p: Array, p_extras: Array, q: Array, q_extras: Array,
    mean: Any, per_value: Any, per_weight: Any, rate: Any, noise: Any, floor: Any,
) -> None:  # fmt: skip
    """One cell of a diagonal of the grid."""
    cell, loss = diagonal * len(losses) + stripe, 0.0
    width = len(p) // (len(p_extras) // EXTRAS)
    for i in range(starts[cell], starts[cell + 1]):
        loss += learn_pair(
            i, users, items, values, weights, p, p_extras, q, q_extras, width,
            mean, per_value, per_weight, rate, noise, floor,
        )  # fmt: skip
    losses[stripe] += loss


@by_thread
def score(
    i: int, out: Array, mean: float, users: Array, items: Array,
    p: Array, p_biases: Array, q: Array, q_biases: Array, priors: Array,
) -> None:  # fmt: skip
    out[i] = mean + predict_pair(users[i], items[i], p, p_biases, q, q_biases, priors)


def predictor(mean: float, arrays: Sequence[Array]) -> Callable[[Array, Array], OnGpu]:
    """`mf_factors.predict`, as a function of the users and the items."""
    model = to_gpu(*arrays)

    def predict(users: Array, items: Array) -> OnGpu:
        out = cp.empty(len(users), np.float64)
        score(len(out), out, float(mean), *to_gpu(users, items), *model)
        return OnGpu(Dense(out))

    return predict


def alternate(
    by_user: Rows, by_item: Rows, p: Array, q: Array, alpha: float, stopping: Stopping
) -> None:
    """`mf_als.alternate`."""
    users, items = to_gpu(p, q)
    user_pieces, item_pieces = _pieces(by_user), _pieces(by_item)
    with Progress("Factorizing", unit="passes") as progress:
        while not stopping.done:
            _half_step(users, item_pieces, items, alpha)
            loss = _half_step(items, user_pieces, users, alpha)
            penalty = alpha * float((items * items).sum(dtype=np.float64))
            stopping.record((loss + penalty) / len(by_user.columns))
            progress.advance()
    p[:], q[:] = users.get(), items.get()


def _pieces(rows: Rows) -> list[tuple[slice, list[Any]]]:
    """Runs of rows. Their arrays are on the GPU already, if all of them fit."""
    work = rows.offsets + 256 * np.arange(len(rows) + 1)  # each row has scratch too
    pieces = [(slice(*span), rows.slice(*span)) for span in spans(work, _PIECE_ENTRIES)]
    place = cp.asarray if 16 * len(rows.columns) <= _RESIDENT_BYTES else np.asarray
    return [(at, [*map(place, (each.offsets, each.columns, each.values))]) for at, each in pieces]


def _half_step(
    fixed: GpuArray, pieces: list[tuple[slice, list[Any]]], solved: GpuArray, alpha: float
) -> float:
    grams, loss = to_gpu(*with_inverse((fixed.T @ fixed).get().astype(np.float64), alpha)), 0.0
    for at, arrays in pieces:
        count = at.stop - at.start
        scratch = cp.zeros((count, SCRATCH * fixed.shape[1]), np.float32)
        losses = cp.empty(count, np.float64)
        solve(
            count, *map(cp.asarray, arrays), fixed.reshape(-1), *grams, solved[at].reshape(-1),
            scratch, losses, ROUGH.steps, np.float32(ROUGH.tolerance),
        )  # fmt: skip
        loss += float(losses.sum())
    return loss


class _Joined:
    """Blocks as one. A grid takes a launch for each diagonal, so few large grids are best."""

    def __init__(self, blocks: list[Block]) -> None:
        self._blocks, self.starts = blocks, [0, len(Pairs(blocks))]

    def __getitem__(self, name: str) -> Array:
        return frozen(np.concatenate([block[name] for block in self._blocks]))


def _joined(pairs: Pairs) -> Pairs:
    ends = offsets_of(np.array([block.starts[-1] for block in pairs.blocks], np.int64))
    runs: list[Any] = [_Joined(pairs.blocks[slice(*at)]) for at in spans(ends, _PIECE_ENTRIES)]
    return Pairs(runs)


@dataclass
class GpuDescent(Descent):
    """The CPU's plan on a finer grid, whose cells on one diagonal share no user and no item."""

    _sides: list[GpuArray] = field(default_factory=list)
    _resident: dict[int, list[GpuArray]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._sides = to_gpu(*self._side_arrays())

    def run(self, pairs: Pairs, validation: Pairs, *more: Any) -> tuple[Factors, Factors]:
        return super().run(_joined(pairs), _joined(validation), *more)

    def _factors(self) -> tuple[Factors, Factors]:
        for array, there in zip(self._side_arrays(), self._sides, strict=True):
            array[:] = there.get()
        return super()._factors()

    def _sweep(self, team: Team, block: Block, rate: float) -> float:
        pairs = self._resident.get(id(block)) or self._gridded(block)
        stripes = math.isqrt(len(pairs[0]) - 1)
        losses, numbers = cp.zeros(stripes, np.float64), self._numbers(rate)
        for diagonal in range(stripes):
            descend(stripes, diagonal, losses, *pairs, *self._sides, *numbers)
        return float(losses.sum())

    def _gridded(self, block: Block) -> list[GpuArray]:
        """Where each cell starts, diagonal by diagonal, and the block's columns in that order."""
        columns = to_gpu(*(block[name] for name in ("user", "item", "value", "weight")))
        users, items = (keys.astype(np.int64) for keys in columns[:2])
        stripes = math.isqrt(len(users) // _CELL_RATINGS) | 1
        cells = (items - users) % stripes * stripes + users % stripes
        order = cp.argsort(cells, kind="stable")
        starts = cp.searchsorted(cells[order], cp.arange(stripes**2 + 1))
        pairs = [starts, *(column[order] if len(column) else column for column in columns)]
        held = sum(array.nbytes for array in itertools.chain(pairs, *self._resident.values()))
        if held <= _RESIDENT_BYTES:
            self._resident[id(block)] = pairs
        return pairs
