"""Reading on a small budget, so that showing a view never starts long work.

The limits are kept where batches are pulled, and so they hold for every kind of plan. What an
earlier read has already computed is free to look at.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rowview.compute.settings import using
from rowview.views.plan import Plan

_MOST_NAMES = 100_000

_batches_left: ContextVar[Iterator[int] | None] = ContextVar("rowview.glance", default=None)


class WholePass(Exception):
    """A glance came to work that reads all of an input. The message names that input."""


class BudgetSpent(Exception):
    """A glance has read all the batches that it may."""


@contextmanager
def glance(batches: int) -> Iterator[None]:
    """Allow at most this many batches, and no pass over a whole input."""
    token = _batches_left.set(iter(range(batches)))
    try:
        with using(threads=1):  # a pool would read ahead
            yield
    finally:
        _batches_left.reset(token)


def before_batch() -> None:
    if (left := _batches_left.get()) is not None and next(left, None) is None:
        raise BudgetSpent


def before_naming(slots: int) -> None:
    """An AttributeError, so that a diagram also leaves out properties such as `vocabulary_`."""
    if _batches_left.get() is not None and slots > _MOST_NAMES:
        raise AttributeError(f"{slots:,} names are too many to show.")


def before_whole_pass(plan: Plan) -> None:
    if _batches_left.get() is not None:
        sources = dict.fromkeys(str(node) for _, node in plan.walk() if not node.inputs)
        raise WholePass(" and ".join(sources))
