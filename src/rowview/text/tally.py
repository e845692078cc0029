"""What a fit learns: every gram, with how many rows hold it and how often it occurs."""

import numpy as np
import pyarrow.compute as pc

from rowview.compute.kernels import Array
from rowview.compute.settings import require_memory
from rowview.errors import TooLargeError
from rowview.schema import Sparse
from rowview.text.dictionary import Dictionary
from rowview.text.grams import Counter
from rowview.text.grams_kernel import add_at
from rowview.text.tokens import Tokens

MAX_GRAMS = 2**30

ONES = np.empty(0, np.int32)
"""As the amounts of `add_at`: one for each index."""


class Tally:
    """A picklable summary of some rows. Merged in row order, tallies give that of all the rows.

    Attributes:
        rows: How many rows there were.
        sums: For each length of gram, an array (measures, room) by number. Measure 0 is the rows
            that hold a gram, and measure 1, if asked for, its occurrences.
    """

    def __init__(self, longest: int, occurrences: bool, tokens: int = 0) -> None:
        self.dictionary = Dictionary.empty(longest, tokens)
        self.rows = 0
        self.sums = [np.zeros((1 + occurrences, 0), np.int32) for _ in range(longest)]

    @classmethod
    def of(cls, tokens: Tokens, counter: Counter, occurrences: bool) -> tuple["Tally", Sparse]:
        """The tally of some rows, and their counts by its indices."""
        tally = cls(counter.longest, occurrences, len(tokens.spans))
        counts = counter.count(tokens, tally.dictionary)
        tally.dictionary.rest()
        sums = np.zeros((1 + occurrences, counts.size), np.int32)
        for measure, amounts in zip(sums, [ONES, counts.values], strict=False):
            add_at(measure, counts.indices, amounts)
        tally.rows, tally.sums = len(counts), np.split(sums, tally.dictionary.bases[1:-1], axis=1)
        return tally, counts

    def merge(self, later: "Tally") -> list[Array]:
        """Add the tally of later rows. Returns, for each length, its grams' numbers in this one."""
        self._require_room(later)
        numbers = self.dictionary.absorb(later.dictionary)
        self.rows += later.rows
        for i, level in enumerate(self.dictionary.levels):
            old = self.sums[i]
            dtype = np.int32 if len(old) == 1 and self.rows < 2**31 else np.int64
            if old.shape[1] < len(level) or old.dtype != dtype:
                self.sums[i] = np.zeros((len(old), 2 * len(level)), dtype)
                self.sums[i][:, : old.shape[1]] = old
            for measure, amounts in zip(self.sums[i], later.sums[i], strict=True):
                add_at(measure, numbers[i], amounts)
        return numbers

    def _require_room(self, later: "Tally") -> None:
        grams = self.dictionary.bases[-1]
        what = f"The dictionary, at {grams:,} grams after {self.rows:,} rows,"
        fix = "Set hash_bits (20, say) to hash the grams instead, or fit on a sample."
        if grams + later.dictionary.bases[-1] > MAX_GRAMS:
            raise TooLargeError(f"{what} is as large as one can be. {fix}")
        # Growing doubles the arrays while the old ones are still held, and pruning copies them.
        held = self.dictionary.nbytes + sum(sums.nbytes for sums in self.sums)
        require_memory(4 * held, what, fix)

    def measure(self, which: int) -> Array:
        """One of the measures, by index."""
        pairs = zip(self.sums, self.dictionary.levels, strict=True)
        return np.concatenate([sums[which, : len(level)] for sums, level in pairs])

    def commonest(self, among: Array, limit: int) -> Array:
        """A mask of the `limit` commonest grams in a mask, by the last measure.

        Ties go to the shorter gram, then to the one whose words sort first.
        """
        if np.count_nonzero(among) <= limit:
            return among
        frequency = np.where(among, self.measure(-1), 0)
        least = np.partition(frequency, -limit)[-limit]
        chosen, tied = frequency > least, np.flatnonzero(frequency == least)
        room, bases = limit - np.count_nonzero(chosen), self.dictionary.bases
        length = int(bases.searchsorted(tied[room - 1], side="right"))
        first, last = tied.searchsorted(bases[length - 1 : length + 1])
        parts = self.dictionary.parts(length, tied[first:last] - bases[length - 1])
        words, _ = self.dictionary.contents
        used, places = np.unique(parts[::-1], return_inverse=True)
        order = np.lexsort(pc.rank(words.take(used)).to_numpy()[places])
        chosen[tied[:first]] = chosen[tied[first + order[: room - first]]] = True
        return chosen
