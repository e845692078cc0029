"""Where a cursor's rows come from: a whole pass, one hand of it, or several hands merged."""

import heapq
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import TypeAlias

from rowview.errors import RowviewError
from rowview.schema import Batch
from rowview.views.passes import Pass
from rowview.views.plan import Task, ready
from rowview.views.store import Store

Placed: TypeAlias = tuple[int, Batch]
"""A batch, after the count of rows that come before it in the serial order."""

_WAITING = 4  # batches that a hand may fall behind before its own count against the memory budget


@dataclass(frozen=True)
class Feed:
    """Batches with their places, and a way to say that no more are wanted."""

    batches: Iterator[Placed]
    close: Callable[[], None]


def whole(rows: Pass) -> Feed:
    def placed() -> Generator[Placed, None, None]:
        start = rows.start
        for batch in batches:
            yield start, batch
            start += len(batch)

    batches = rows.batches()
    return Feed(placed(), batches.close)


def dealt(feed: Feed, hands: int) -> list[Feed]:
    """Disjoint feeds for as many threads, none of which ever waits for another to read."""
    dealer = _Dealer(feed, hands)
    return [
        Feed(iter(partial(dealer.draw, hand), None), partial(dealer.fold, hand))
        for hand in range(hands)
    ]


def merged(feeds: Sequence[Feed]) -> Feed:
    def close() -> None:
        for feed in feeds:
            feed.close()

    return Feed(heapq.merge(*(feed.batches for feed in feeds), key=itemgetter(0)), close)


class _Dealer:
    """Reads the rows once, and gives each hand an even slice of every batch."""

    def __init__(self, feed: Feed, hands: int) -> None:
        self._feed, self._hands, self._turn = feed, hands, 0
        self._waiting: dict[int, deque[tuple[int, Task]]] = {i: deque() for i in range(hands)}
        self._failure: BaseException | None = None
        self._store, self._lock = Store(), threading.Lock()

    def draw(self, hand: int) -> Placed | None:
        with self._lock:
            while not self._waiting[hand]:
                if not self._deal():
                    return None
            start, task = self._waiting[hand].popleft()
        return start, task()

    def fold(self, hand: int) -> None:
        with self._lock:
            self._waiting.pop(hand, None)
            if not self._waiting:
                self._feed.close()

    def _deal(self) -> bool:
        if self._failure is not None:  # the others must not take it for the end of the rows
            raise RowviewError(f"Another cursor failed: {self._failure}") from self._failure
        try:
            if (placed := next(self._feed.batches, None)) is not None:
                self._share(*placed)
        except BaseException as error:
            self._failure = error
            raise
        return placed is not None

    def _share(self, start: int, batch: Batch) -> None:
        parts = min(self._hands, len(batch))
        for first, last in pairwise(len(batch) * i // parts for i in range(parts + 1)):
            if (waiting := self._waiting.get(self._turn)) is not None:
                piece = batch.slice(first, last)
                if len(waiting) < _WAITING:
                    waiting.append((start + first, ready(piece)))
                else:
                    waiting.append(
                        (start + first, partial(self._store.get, self._store.put(piece)))
                    )
            self._turn = (self._turn + 1) % self._hands
