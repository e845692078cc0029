"""From a history and a calendar to the rows of a horizon, and from windows back to a long table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from rowview.compute.kernels import Array
from rowview.errors import DataError, SchemaError
from rowview.schema import Batch, Key
from rowview.schema.arrow_types import storage_type
from rowview.schema.types import is_integer
from rowview.steps.series import SeriesIndex, describe_series, numbers_of, ticks_of
from rowview.temporal.encoding import Encoder
from rowview.views.frames import Table, to_polars
from rowview.views.opening import view
from rowview.views.running import collect, stream
from rowview.views.split import instant
from rowview.views.view import View


def horizon_rows(history: View, future: View, origin: Any, encoder: Encoder, steps: int) -> View:
    """Rows like the history's for `steps` steps from `origin`, with only known columns filled."""
    roles, clock = encoder.roles, encoder.clock
    if origin is not None:
        history = history.split(time=roles.time, at=origin)[0]
    index, last = SeriesIndex(history.schema, roles.series), None
    for batch in stream(history.plan, [*roles.series, roles.time, *roles.target]):
        index.add(batch)
        has_target = ~np.isnan([numbers_of(batch, name) for name in roles.target]).all(axis=0)
        if len(ticks := ticks_of(batch, roles.time, clock)[has_target]):
            last = ticks.max() if last is None else max(last, ticks.max())
    if last is None:
        raise DataError("The history has no target before the origin.")
    if origin is None:
        first = clock.read(np.array([last])) + clock.size
    else:
        first = clock.read(_tick(origin, history, encoder))

    ids = index.table().take(np.repeat(np.arange(len(index)), steps))
    ticks = np.tile(clock.runs(first, steps)[0], len(index))
    columns = {name: ids.arrow(name) for name in roles.series} | {roles.time: clock.times(ticks)}
    if needed := [name for name in roles.known if name not in columns]:
        columns |= _known(ids, ticks, future, needed, encoder)
    blank = {c.name: pa.nulls(len(ticks), storage_type(c.type)) for c in history.schema}
    rows = Table(pa.table(blank | columns))
    keyed = [column for column in history.schema if isinstance(column.type, Key)]
    rows.schema = rows.schema.with_columns(keyed)  # Arrow holds them as plain integers
    return View(rows)


def long_table(predictions: Any, inputs: Any, encoder: Encoder, steps: int) -> pl.DataFrame:
    """A row for each step of each window's horizon, with its values unscaled."""
    roles = encoder.roles
    windows = view(inputs)
    names = [*roles.series, "future_time"]
    names += [name for name in ("target", "target_mask") if "target_mask" in windows.schema]
    batch = collect(windows.plan, names)
    size, times = (len(batch), steps, len(roles.target)), _items(batch, "future_time")
    if len(times) != len(batch) * steps:
        raise DataError(f"The inputs are not windows with a horizon of {steps:,} steps.")
    values = as_floats(
        windows.to_numpy(predictions) if isinstance(predictions, str) else predictions
    )
    if values.shape != size and (values.shape, size[2]) != (size[:2], 1):
        raise DataError(
            f"These windows need predictions shaped {size}, for windows, steps and targets, "
            f"not {values.shape}."
        )
    offsets, scales = (part[:, None] for part in encoder.target_scaling(batch))
    rows = np.repeat(np.arange(size[0]), size[1])
    columns = [(name, batch.decoded(name).take(rows)) for name in roles.series]
    columns += [(roles.time, times.cast(encoder.clock.type))]
    columns += [("lead", pa.array(np.tile(np.arange(1, size[1] + 1), size[0])))]
    if "target" in names:
        actual, real = (np.asarray(_items(batch, name)).reshape(size) for name in names[-2:])
        columns += _by_target(roles.target, actual * scales + offsets, ~real)
    outputs = ["prediction"] if size[2] == 1 else [f"{name}_prediction" for name in roles.target]
    columns += _by_target(outputs, values.reshape(size) * scales + offsets, np.zeros(size, bool))
    if len(dict(columns)) < len(columns):
        raise SchemaError(f"Rename any column that is called 'lead' or one of {outputs}.")
    return to_polars(pa.table(dict(columns)))


def _items(batch: Batch, name: str) -> pa.Array:
    """A vector column's items in a row. In pandas or NumPy, its type may have lost its shape."""
    return pc.list_flatten(batch.arrow(name), recursive=True)


def _tick(origin: Any, history: View, encoder: Encoder) -> Array:
    column = history.schema[encoder.roles.time]
    moment = pl.lit(origin) if is_integer(column.type) else instant(origin, column)
    return encoder.clock.ticks_of(pl.select(moment).to_series().to_arrow())


def _known(
    ids: Batch, ticks: Array, future: View, names: list[str], encoder: Encoder
) -> Mapping[str, pa.Array]:
    """The calendar's columns at each series and time. It may have only some of the id columns."""
    roles, clock = encoder.roles, encoder.clock
    on = [name for name in roles.series if name in future.schema]
    wanted = ids.select(on)
    index, times = SeriesIndex(ids.schema, on), np.unique(ticks)
    places = index.add(wanted).astype(np.int64) * len(times) + np.searchsorted(times, ticks)

    parts, found = [Batch.empty(future.schema, names)], [np.zeros(0, np.int64)]
    for batch in stream(future.plan, [*on, roles.time, *names]):
        series, own = index.find(batch), ticks_of(batch, roles.time, clock)
        keep = (series >= 0) & np.isin(own, times)
        parts.append(batch.select(names).filter(keep))
        found.append(series[keep].astype(np.int64) * len(times) + np.searchsorted(times, own[keep]))
    held = np.concatenate(found)
    counts = np.bincount(held, minlength=len(index) * len(times))[places]
    if (counts != 1).any():
        row = int((counts != 1).argmax())
        raise DataError(
            f"The known columns {names} need one row for {describe_series(ids, row)} at "
            f"{clock.show(ticks[row])}, and there are {counts[row]}. Pass a calendar as future=."
        )
    calendar = Batch.concat(parts).take(np.argsort(held)[places])
    return {name: calendar.arrow(name) for name in names}


def _by_target(names: Any, values: Array, nulls: Array) -> list[tuple[str, pa.Array]]:
    return [
        (name, pa.array(values[..., slot].ravel(), mask=nulls[..., slot].ravel()))
        for slot, name in enumerate(names)
    ]


def as_floats(values: Any) -> Array:
    """An array or a tensor, on any device, as float64."""
    is_tensor = hasattr(values, "detach")
    return np.asarray(values.detach().cpu().double() if is_tensor else values).astype(np.float64)
