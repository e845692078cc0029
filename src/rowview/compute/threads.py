"""Thread pools for `nogil` kernels.

A pool lives no longer than the operation that needs it, so nothing is left running afterwards and
a fork inherits no dead threads. Work on a pool sees `threads=1`: pools never nest.
"""

import contextvars
import dataclasses
import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Self, TypeVar

from rowview.compute.settings import in_force, settings

T = TypeVar("T")
R = TypeVar("R")

_NAME = "rowview-worker"
_disbanded: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("rowview.disbanded")


class Team:
    """Threads that serve many rounds of work, such as the steps of a training loop."""

    def __init__(self) -> None:
        self.size = settings().threads
        self._pool = ThreadPoolExecutor(self.size, _NAME)
        self._left = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._left.set()
        # The garbage collector may close an abandoned stream on a worker, which cannot join itself.
        on_worker = threading.current_thread().name.startswith(_NAME)
        self._pool.shutdown(wait=not on_worker, cancel_futures=True)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Run one round: every item at once, with the results in order."""
        items = list(items)
        if self.size == 1 or len(items) == 1:
            return [function(item) for item in items]
        return [_result(future) for future in [self.submit(function, item) for item in items]]

    def submit(self, function: Callable[[T], R], item: T) -> Future[R]:
        return self._pool.submit(contextvars.copy_context().run, _alone, self._left, function, item)


def ordered_map(function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """Map lazily on a pool, in order, running at most one item more than there are threads."""
    items = iter(items)
    first = list(itertools.islice(items, 2))
    alone = len(first) < 2 or settings().threads == 1
    items = itertools.chain(iter(first), items)
    del first  # the items may be large
    if alone:
        yield from map(function, map(_unless_disbanded, items))
        return
    with Team() as team:
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(team.submit(function, item))
            if len(running) > team.size:
                yield _result(running.popleft())
        while running:
            yield _result(running.popleft())


def _result(future: Future[R]) -> R:
    """Waits in short spells, as Polars' handler of Ctrl-C does not end a wait without a limit."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(timeout=0.1)
    return future.result()


def _unless_disbanded(item: T) -> T:
    """A worker hears no Ctrl-C, so one in a long pass of its own stops once its team is left."""
    if (left := _disbanded.get(None)) is not None and left.is_set():
        raise CancelledError
    return item


def _alone(left: threading.Event, function: Callable[[T], R], item: T) -> R:
    _disbanded.set(left)
    with in_force(dataclasses.replace(settings(), threads=1, executor=None)):
        return function(item)
