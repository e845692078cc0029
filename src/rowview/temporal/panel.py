"""A group of whole series, prepared so that any window is a plain copy of some rows."""

from functools import partial

import numpy as np

from rowview.compute.kernels import Array, frozen
from rowview.compute.settings import require_memory
from rowview.schema import Batch
from rowview.schema.buffers import offsets_of
from rowview.steps.series import Timeline, describe_series
from rowview.temporal import gather_kernel, windows_kernel
from rowview.temporal.encoding import Catalog, Encoder
from rowview.temporal.groups import Rows, resize
from rowview.temporal.layout import Layout, lay_out
from rowview.temporal.requests import MASKS, NUMBERS, Block
from rowview.temporal.roles import Shape
from rowview.temporal.windows_kernel import COUNT

_BLANK = {"target": np.nan, "numeric": np.nan, "categorical": 0}


class Panel:
    """The grid of one group of series, in time order and with nothing missing, and its windows.

    It depends on nothing but its own `rows`, whose arrays it takes over and rearranges in place.
    """

    def __init__(self, rows: Rows, catalog: Catalog, encoder: Encoder, shape: Shape) -> None:
        self._hashes, self._clock, self._stride = catalog.ids.row_ids, encoder.clock, shape.stride
        describe = partial(describe_series, catalog.ids)
        timeline = Timeline.of(rows.pop("series"), rows.pop("ticks"), self._clock, describe)
        layout = lay_out(timeline, np.isnan(rows["target"]), self._clock, shape, catalog.since)
        order, series = timeline.order, timeline.series
        del timeline
        self.longest, self._spans = layout.longest, layout.spans
        self._starts = offsets_of(layout.spans[:, COUNT])
        _arrange(rows, order, layout)
        masks = _fill(rows, layout, catalog.ids.take(series), encoder, shape.gaps)
        self.numbers = tuple(_flat(rows[name], np.uint32) for name in NUMBERS)
        full = {name for name in MASKS if masks[name].all()}
        self.all_true = full if shape.min_history == shape.history else set()
        needed = (np.empty(0, bool) if name in full else masks[name] for name in MASKS)
        self.masks = tuple(_flat(mask, np.uint8) for mask in needed)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def locate(self, windows: Array, chosen: Array, block: Block) -> None:
        """Say, in the `chosen` rows of a block, where the windows `windows[chosen]` are."""
        spans = self._spans, self._starts, self._stride, self._clock.size, self._hashes
        gather_kernel.locate(*spans, windows, chosen, block.found, block.row_ids)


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
