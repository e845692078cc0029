"""Exact search for the items with the greatest inner products."""

from collections.abc import Callable
from numbers import Integral
from typing import NamedTuple

import numpy as np

from rowview.compute.kernels import Array, aligned_zeros, frozen
from rowview.compute.progress import Progress
from rowview.compute.settings import require_memory
from rowview.compute.threads import ordered_map
from rowview.errors import ParameterError
from rowview.factorization import mf_top_kernel as kernels
from rowview.factorization.mf_rows import Rows
from rowview.factorization.mf_top_kernel import PANEL, TILE

_ROUNDING = np.float32(1.001)  # so that no bound falls below a product as float32 computes it


class Found(NamedTuple):
    """For each result: the position of its query, its item's key, its score and its rank from 1."""

    queries: Array
    items: Array
    scores: Array
    ranks: Array


class Catalogue:
    """The `vectors` of the items `keys`, of `count` in all, laid out for searching."""

    def __init__(self, vectors: Array, keys: Array, count: int) -> None:
        lengths = norms(vectors)
        order = np.argsort(-lengths, kind="stable")
        self._keys, self._lengths = keys[order], frozen(lengths[order])
        self._place_of = np.full(count, -1, np.int32)
        self._place_of[self._keys] = np.arange(len(keys))
        panels, rank = -(-len(keys) // PANEL), vectors.shape[1]
        filled = np.resize(order, panels * PANEL)  # the kernel ignores what follows the last item
        self._panels = aligned_zeros(panels * PANEL * rank)
        by_panel = vectors[filled].reshape(panels, PANEL, rank).transpose(0, 2, 1)
        self._panels.reshape(by_panel.shape)[:] = by_panel

    def search(
        self, keys: Array, vectors_of: Callable[[Array], Array], k: int, hidden: Rows | None
    ) -> Found:
        """The best k items for each of `keys`, but for those in its row of `hidden`."""
        if not isinstance(k, Integral) or isinstance(k, bool) or k < 1:
            raise ParameterError(f"k must be an integer of at least 1, not {k!r}.")
        k = max(1, min(k, len(self._keys)))
        require_memory(64 * k * len(keys), "The result", "Ask for fewer users, or a smaller k.")
        scores = np.full((len(keys), k), -np.inf, np.float32)
        places = np.full((len(keys), k), -1, np.int32)

        def tile(start: int) -> int:
            some = slice(start, start + TILE)
            queries, masks = vectors_of(keys[some]), np.zeros(len(self._keys), np.uint64)
            if hidden is not None:
                given = map(frozen, (keys[some], hidden.offsets, hidden.columns, self._place_of))
                kernels.hide(*given, masks)
            reaches = norms(queries) * _ROUNDING
            kernels.best(
                queries, reaches, self._panels, self._lengths, masks, scores[some], places[some]
            )
            return len(queries)

        with Progress("Recommending", len(keys)) as progress:
            for done in ordered_map(tile, range(0, len(keys), TILE)):
                progress.advance(done)
        queries, ranks = np.nonzero(found := places >= 0)
        return Found(queries, self._keys[places[found]], scores[found], ranks + 1)


def norms(vectors: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)).astype(np.float32)
