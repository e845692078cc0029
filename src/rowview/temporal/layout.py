"""Where the windows of a group of whole series lie. Only times and missing targets decide that."""

from dataclasses import dataclass

import numpy as np

from rowview.compute.kernels import Array, frozen
from rowview.compute.settings import require_memory
from rowview.errors import DataError
from rowview.schema.buffers import offsets_of
from rowview.schema.clock import Clock
from rowview.steps.series import Timeline
from rowview.temporal import windows_kernel
from rowview.temporal.roles import Shape
from rowview.temporal.windows_kernel import COUNT, SERIES


@dataclass(frozen=True)
class Layout:
    """The grid has a row for each place of a timeline, and for each step of a gap that is filled.

    Attributes:
        bounds: The i-th series has the grid's rows `bounds[i]` to `bounds[i + 1]`.
        places: The grid's row for each place, or None if the grid has no other rows.
        spans: Runs of consecutive windows, as `windows_kernel` describes them.
        possible: For each series, the windows that it would have with nothing missing,
        unbroken: those of them that cross no gap,
        kept: and those that also have targets.
        longest: The most consecutive steps in any series.
    """

    bounds: Array
    places: Array | None
    spans: Array
    possible: Array
    unbroken: Array
    kept: Array
    longest: int


def lay_out(
    timeline: Timeline, missing: Array, clock: Clock, shape: Shape, since: Array | None = None
) -> Layout:
    """Find the windows, given which targets are `missing` in each row, shaped (rows, targets).

    `since` holds, by series number, the first tick that a horizon may cover.
    """
    first_readings, steps = timeline.steps(clock)
    lengths = steps[timeline.bounds[1:] - 1] + 1
    first_origins = np.full(len(lengths), shape.min_history)
    if since is not None:
        own = (clock.read(since[timeline.series]) - first_readings) // clock.size
        first_origins = np.maximum(first_origins, own)

    missing = timeline.arranged(missing)
    if shape.gaps == "skip":
        bounds, places = timeline.bounds, None
        starts = bounds[:-1]
        if lengths.sum() != len(steps):  # steps count from 0 in each series, which breaks a run too
            starts = np.flatnonzero(np.append(True, np.diff(steps) != 1))
        owners = np.searchsorted(bounds, starts, "right") - 1
        first_steps, unusable = steps[starts], np.logical_or.reduce(missing, axis=1)
    else:
        bounds, places = _grid(timeline, steps, lengths, clock)
        starts, owners = bounds[:-1], np.arange(len(lengths))
        first_steps, unusable = np.zeros_like(starts), _unusable(missing, bounds, places, shape)

    stops = np.append(starts, bounds[-1])[1:]
    late = np.maximum(first_steps + shape.min_history - first_origins[owners], 0)
    origins = first_origins[owners] + -(-late // shape.stride) * shape.stride - first_steps
    counts = _count(origins, stops - starts, shape)
    readings = first_readings[owners] + (first_steps + origins) * clock.size
    runs = np.column_stack([owners, starts, starts + origins, counts, readings])
    tolerated = shape.horizon if shape.first_only else (shape.horizon - 1) * (shape.gaps == "mask")
    spans = windows_kernel.usable_spans(
        runs, frozen(unusable), shape.horizon, shape.stride, clock.size, tolerated
    )
    unbroken, kept = (
        np.bincount(table[:, SERIES], table[:, COUNT], len(lengths)).astype(np.int64)
        for table in (runs, spans)
    )
    spans[:, SERIES] = timeline.series[spans[:, SERIES]]
    possible = _count(first_origins, lengths, shape)
    longest = int((stops - starts).max(initial=0))
    return Layout(bounds, places, spans, possible, unbroken, kept, longest)


def no_windows(shape: Shape, clock: Clock, longest: int, hint: str = "") -> DataError:
    needed = shape.min_history + shape.horizon
    if longest >= needed:
        return DataError(
            f"No series has a window with targets all through its horizon of {shape.horizon:,} "
            f"steps of {clock.step}. Shorten the horizon, or set gaps=."
        )
    return DataError(
        f"No series is long enough: a window needs {needed:,} consecutive steps of {clock.step}, "
        f"and the longest run has {longest:,}. {hint}Shorten the history, pad it with "
        "min_history=, fill gaps with gaps=, or check step=."
    )


def _count(first_origins: Array, lengths: Array, shape: Shape) -> Array:
    counts = (lengths - shape.horizon - first_origins) // shape.stride + 1
    return counts.clip(0, 1 if shape.first_only else None)


def _grid(
    timeline: Timeline, steps: Array, lengths: Array, clock: Clock
) -> tuple[Array, Array | None]:
    bounds = offsets_of(lengths)
    if bounds[-1] == len(steps):
        return bounds, None
    what = f"Filling the gaps with steps of {clock.step}"
    require_memory(16 * int(lengths.sum(dtype=float)), what, "Check the times, and step=.")
    steps += np.repeat(bounds[:-1], np.diff(timeline.bounds))
    return bounds, steps


def _unusable(missing: Array, bounds: Array, places: Array | None, shape: Shape) -> Array:
    """The rows of a filled grid that give a horizon nothing to learn from."""
    if shape.gaps == "zero":
        return np.zeros(bounds[-1], bool)
    present = np.zeros((bounds[-1], missing.shape[1]), bool)
    present[slice(None) if places is None else places] = ~missing
    if shape.gaps == "mask":
        return ~np.logical_or.reduce(present, axis=1)
    windows_kernel.carry_forward(present, bounds)
    return ~np.logical_and.reduce(present, axis=1)
