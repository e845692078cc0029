"""A group of whole series, prepared so that any window is a plain copy of some rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from rowview.compute.hashing import combine
from rowview.compute.kernels import Array, frozen
from rowview.compute.settings import require_memory
from rowview.schema import Batch, Dense
from rowview.schema.batch import Values
from rowview.schema.buffers import offsets_of
from rowview.schema.keys import hash_values
from rowview.steps.series import Timeline, describe_series
from rowview.temporal import gather_kernel, windows_kernel
from rowview.temporal.encoding import Encoder
from rowview.temporal.groups import Rows, resize
from rowview.temporal.layout import Layout, lay_out
from rowview.temporal.requests import MASKS, NUMBERS, Request, period
from rowview.temporal.roles import Shape
from rowview.temporal.windows_kernel import COUNT, READING, SERIES

_BLANK = {"target": np.nan, "numeric": np.nan, "categorical": 0}


@dataclass(frozen=True)
class Catalog:
    """What is constant in each series, by its number.

    Attributes:
        ids: The id columns, with a hash of them as each row's id.
        static: The static columns of a window.
        since: The first tick that a horizon may cover, if earlier rows are only context.
    """

    ids: Batch
    static: Mapping[str, Array]
    since: Array | None

    @classmethod
    def of(cls, table: Batch, encoder: Encoder, since: Array | None) -> "Catalog":
        """From a row of raw ids and static columns for each series."""
        roles = encoder.roles
        hashes = np.zeros(len(table), np.uint64)
        for name in roles.series:
            hashes = combine(hashes, hash_values(table[name]))
        names = roles.numbers(roles.static)
        numbers = encoder.numbers(table, names)
        real = ~np.isnan(numbers)
        static = {
            "static_numeric": np.where(real, numbers, encoder.scaled(encoder.means, names)),
            "static_numeric_mask": real,
            "static_categorical": encoder.keys(table, roles.categories(roles.static)),
        }
        return cls(Batch(table.schema, table.select(roles.series).columns, hashes), static, since)


class Panel:
    """The grid of one group of series, in time order and with nothing missing, and its windows.

    It depends on nothing but its own `rows`, whose arrays it takes over and rearranges in place.
    """

    def __init__(self, rows: Rows, catalog: Catalog, encoder: Encoder, shape: Shape) -> None:
        self._catalog, self._clock, self._shape = catalog, encoder.clock, shape
        describe = partial(describe_series, catalog.ids)
        timeline = Timeline.of(rows.pop("series"), rows.pop("ticks"), self._clock, describe)
        layout = lay_out(timeline, np.isnan(rows["target"]), self._clock, shape, catalog.since)
        order, series = timeline.order, timeline.series
        del timeline
        self.longest, self._spans = layout.longest, layout.spans
        self._starts = offsets_of(layout.spans[:, COUNT])
        _arrange(rows, order, layout)
        masks = _fill(rows, layout, catalog.ids.take(series), encoder, shape.gaps)
        self._numbers = tuple(_flat(rows[name], np.uint32) for name in NUMBERS)
        needed = (np.empty(0, bool) if masks[name].all() else masks[name] for name in MASKS)
        self._masks = tuple(_flat(mask, np.uint8) for mask in needed)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def gather(self, windows: Array, request: Request) -> Batch:
        """The windows with these numbers."""
        catalog, clock = self._catalog, self._clock
        if len(windows) and not 0 <= windows.min() <= windows.max() < len(self):
            raise IndexError(f"There are only {len(self):,} windows.")
        found, row_ids = gather_kernel.locate(
            self._spans,
            self._starts,
            self._shape.stride,
            clock.size,
            catalog.ids.row_ids,
            frozen(np.ascontiguousarray(windows, np.int64)),
        )
        parts, out, arrays = request.allocate(len(windows))
        gather_kernel.gather(self._numbers, self._masks, clock.size, found, parts, out)

        def column(name: str) -> Values:
            if name in arrays:
                return Dense(arrays[name])
            if name in catalog.ids.columns:
                return catalog.ids.arrow(name).take(found[SERIES])
            if name in catalog.static:
                return Dense(catalog.static[name].take(found[SERIES], axis=0))
            shift, steps = period(name, self._shape)
            return Dense(clock.as_numpy(clock.runs(found[READING] + shift * clock.size, steps)))

        return Batch(request.schema, {name: column(name) for name in request.names}, row_ids)


def _flat(table: Array, bits: type) -> Array:
    return frozen(table.reshape(-1).view(bits))


def _arrange(rows: Rows, order: Array | None, layout: Layout) -> None:
    """Move each row to its place in the grid."""
    if order is None and layout.places is None:
        return
    count, total = len(rows["target"]), int(layout.bounds[-1])
    slots = sum(rows[name].shape[1] for name in _BLANK)
    require_memory(total * (5 * slots + 8), "The series, with their gaps filled,", "Check step=.")
    places = np.full(total, -1)
    places[slice(count) if order is None else order] = (
        np.arange(count) if layout.places is None else layout.places
    )
    for name, blank in _BLANK.items():
        resize(rows[name], total)
        rows[name][count:] = blank
    windows_kernel.move_rows(places, *(rows[name] for name in _BLANK))


def _fill(rows: Rows, layout: Layout, ids: Batch, encoder: Encoder, gaps: str) -> Rows:
    """Fill in what is missing, and give the masks."""
    roles, bounds = encoder.roles, layout.bounds
    offsets, scales = encoder.target_scaling(ids)
    zero = 0.0 if gaps == "zero" else np.nan
    # Once a target is scaled, its mean is 0.
    means = [encoder.means[name] * (encoder.scales is None) for name in roles.target]
    target_mask, numeric_mask = (np.empty(rows[name].shape, bool) for name in ("target", "numeric"))
    windows_kernel.fill(
        rows["target"],
        bounds,
        ((zero - offsets) / scales).astype(np.float32),
        np.tile(np.array(means, np.float32), (len(ids), 1)),
        gaps == "forward",
        target_mask,
    )
    names = roles.numbers(roles.varying)
    zeros = {name: zero if name in roles.target else np.nan for name in names}
    first, last = (np.tile(encoder.scaled(v, names), (len(ids), 1)) for v in (zeros, encoder.means))
    windows_kernel.fill(rows["numeric"], bounds, first, last, False, numeric_mask)
    if gaps == "forward":
        windows_kernel.carry_forward(rows["categorical"], bounds)
    is_masked = gaps == "mask" and layout.places is not None
    mask = np.full((bounds[-1], 1), not is_masked)
    if is_masked:
        mask[layout.places] = True
    return {"target_mask": target_mask, "numeric_mask": numeric_mask, "mask": mask}
