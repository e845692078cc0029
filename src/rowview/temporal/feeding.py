"""Feeding windows to a training loop: through PyTorch's loader, or with hard examples replayed.

Both draw positions from the view's own shuffle, and fetch the rows at them.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from rowview.compute.kernels import Array
from rowview.compute.settings import using
from rowview.errors import DataError, ParameterError, import_extra, require_count
from rowview.schema import Batch, Column, Dense, Schema
from rowview.schema.matrices import to_numpy
from rowview.steps.parameters import require_number
from rowview.temporal.base import Names
from rowview.temporal.forecasting import as_floats
from rowview.temporal.windowed import Windowed
from rowview.views.batches import Format
from rowview.views.plan import Partition, Plan, RandomAccess, row_count
from rowview.views.relational import Projected
from rowview.views.view import View


def data_loader(
    windows: View,
    batch_size: int,
    *,
    seed: int | None = None,
    rank: int = 0,
    world_size: int = 1,
    **options: Any,
) -> Any:
    """A `torch.utils.data.DataLoader` of dicts, which gives each window once in each pass.

    Numbers, keys and masks are tensors; text and dates stay NumPy arrays. The order is that of
    `windows.shuffle(seed, epoch=)`, with any number of workers. Each pass is the next epoch, and
    `loader.sampler.set_epoch` chooses one.

    Args:
        seed: None keeps the windows in order.
        rank: Which of `world_size` shards of each pass to give.
        options: The loader's own, such as `num_workers` and `pin_memory`.
    """
    torch = import_extra("torch", "neural")
    if ours := {"shuffle", "sampler", "batch_sampler"} & options.keys():
        raise ParameterError(f"data_loader sets the order itself. Give seed=, not {ours.pop()}=.")
    sampler = _Sampler(_positions(windows), batch_size, seed, rank, world_size)
    plan = windows.plan
    while isinstance(plan, Projected):
        plan = plan.source
    if options.get("num_workers") and (not isinstance(plan, Windowed) or plan.starts_on_gpu()):
        # Polars hangs in a forked child, and CUDA fails there.
        options.setdefault("multiprocessing_context", "spawn")
    options.setdefault("collate_fn", _tensors)
    return torch.utils.data.DataLoader(_Rows(windows.plan), None, sampler=sampler, **options)


class Replay:
    """A sampler that draws part of each batch from the windows with the worst recent losses.

    A pass gives every window once and hard ones again, so it has no `state()` to resume from.

    Args:
        share: The part of each batch that is replayed, once losses have been reported.
        worst: The part of the recent windows that counts as hard.
        recent: How many windows' losses are remembered.
    """

    def __init__(
        self,
        windows: View,
        *,
        share: float = 0.5,
        worst: float = 0.25,
        recent: int = 25_600,
        seed: int = 0,
    ) -> None:
        self.share, self.worst = share, worst
        require_number(self, "share", 0, 0.99)
        require_number(self, "worst", 0, 1, above=True)
        self._plan, self._positions = windows.plan, _positions(windows)
        self._recent = min(require_count("recent", recent, 1), self._positions.count())
        self._seed, self._epoch = require_count("seed", seed), 0
        self._random = np.random.default_rng(seed)
        self._seen, self._losses = np.zeros(0, np.int64), np.zeros(0)
        self._last: Array | None = None

    def batches(
        self, size: int, columns: Names | None = None, *, format: Format = "numpy"
    ) -> Iterator[Any]:
        """The next pass, in batches like those of `View.batches`. Each pass has its own order."""
        size = require_count("size", size, 1)
        order = self._positions.shuffle(self._seed, epoch=self._epoch).to_numpy("position")
        self._epoch += 1
        while len(order):
            again = self._hard(int(size * self.share))
            fresh, order = np.split(order, [size - len(again)])
            self._last = np.concatenate([fresh, again])
            yield from View(_Picked(self._plan, self._last)).batches(size, columns, format=format)

    def report(self, losses: Any) -> None:
        """Record a loss for each window of the latest batch, as an array or a tensor."""
        values = as_floats(losses)
        if self._last is None or values.shape != self._last.shape:
            wanted = "none yet" if self._last is None else self._last.shape
            raise DataError(f"Losses shaped {values.shape} are not one for each window: {wanted}.")
        if np.isnan(values).any():
            raise DataError("A loss is NaN.")
        positions, first = np.unique(self._last, return_index=True)
        others = ~np.isin(self._seen, positions)  # a window's new loss replaces its old one
        self._seen = np.append(self._seen[others], positions)[-self._recent :]
        self._losses = np.append(self._losses[others], values[first])[-self._recent :]

    def _hard(self, count: int) -> Array:
        """Up to so many different windows, drawn uniformly from the hard ones."""
        if not (hard := int(np.ceil(len(self._seen) * self.worst))):
            return self._seen
        worst = self._seen[np.argpartition(self._losses, -hard)[-hard:]]
        return self._random.choice(worst, min(count, hard), replace=False)


def _positions(windows: View) -> View:
    plan = windows.plan if isinstance(windows, View) else None
    if plan is None or plan.addressable() is None or row_count(plan.partitions()) is None:
        raise ParameterError(
            "This needs the view that Windows gives, with its rows as they are. Columns may be "
            "chosen or added, but filter the series first, and leave the shuffling to seed=."
        )
    return View(_Positions(plan))


def _fetch(plan: Plan, positions: Array, columns: Sequence[str]) -> Batch:
    tasks = plan.tasks(Partition(positions), columns, len(positions))
    return Batch.concat([task() for task in tasks])


class _Positions(RandomAccess):
    """Each row's position in a plan. It shuffles as that plan does."""

    schema = Schema([Column("position", pa.int64())])

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def addressable(self) -> int:
        return self._plan.addressable() or 0

    def shuffled_positions(self, places: range, seed: int, epoch: int) -> Array | None:
        return self._plan.shuffled_positions(places, seed, epoch)

    def take(self, positions: Array, columns: Sequence[str]) -> Batch:
        found = dict.fromkeys(columns, Dense(positions))
        return Batch(self.schema, found, positions.astype(np.uint64))

    def __str__(self) -> str:
        return "positions"


class _Picked(RandomAccess):
    """The rows of a plan at some positions."""

    def __init__(self, plan: Plan, positions: Array) -> None:
        self._plan, self._positions, self.schema = plan, positions, plan.schema

    def addressable(self) -> int:
        return len(self._positions)

    def take(self, positions: Array, columns: Sequence[str]) -> Batch:
        return _fetch(self._plan, self._positions[positions], columns)

    def __str__(self) -> str:
        return "chosen rows"


class _Sampler:
    """Each batch's positions. It runs in the main process, so no two workers get the same."""

    def __init__(
        self, positions: View, size: int, seed: int | None, rank: int, world_size: int
    ) -> None:
        self._positions, self._size = positions, require_count("batch_size", size, 1)
        self._seed, self._shard, self._epoch = seed, (rank, world_size), 0
        self._count = self._pass().count()

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return -(-self._count // self._size)

    def __iter__(self) -> Iterator[Array]:
        batches = self._pass().batches(self._size, format="numpy")
        self._epoch += 1
        with closing(batches):
            yield from (batch["position"] for batch in batches)

    def _pass(self) -> View:
        positions, seed = self._positions, self._seed
        shuffled = positions if seed is None else positions.shuffle(seed, epoch=self._epoch)
        return shuffled.shard(*self._shard)


class _Rows:
    """A map-style data set whose keys are arrays of positions."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __getitem__(self, positions: Array) -> dict[str, Array]:
        with using(device="cpu"):  # a loader's tensors are the host's
            batch = _fetch(self._plan, positions, self._plan.schema.names)
        return {name: to_numpy(batch, name) for name in batch.columns}


def _tensors(arrays: dict[str, Array]) -> dict[str, Any]:
    torch = import_extra("torch", "neural")
    return {
        name: torch.from_numpy(np.require(a, requirements="W")) if a.dtype.kind in "biuf" else a
        for name, a in arrays.items()
    }
