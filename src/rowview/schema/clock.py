"""Times as evenly spaced steps, through calendar months and daylight saving.

A *tick* is a time as an int64 in its column's own unit. A clock turns ticks into *readings*, on a
scale where the times of a regular series are exactly `size` apart.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowview.compute.kernels import Array, frozen, kernel
from rowview.errors import DataError, ParameterError
from rowview.schema.types import describe, is_integer

_MONTHLY = ("month end", "month")
KINDS = ("elapsed", "local", *_MONTHLY, "weekday")
"""Elapsed time, wall time, months that do or do not keep to their last day, and weekdays."""

Spacings: TypeAlias = Mapping[str, Counter[int]]
"""For each kind of clock, how often each distance separates neighbours in a series."""

_MONTH = 32  # days, so that every day of a month reads less than the first of the next
_WEEKDAY = 3  # days, so that a weekend reads between Friday and Monday, and is no step
_DAY = 86_400 * 10**9
_NANOSECONDS = {"w": 7 * _DAY, "d": _DAY, "h": 3600 * 10**9, "m": 60 * 10**9, "s": 10**9}
_NANOSECONDS |= {"ms": 10**6, "us": 10**3, "ns": 1}
_MONTHS = {"y": 12, "q": 3, "mo": 1}
_USUAL = 0.95  # the share of distances that decide the step, so that one stray time does not


class Clock(NamedTuple):
    """The step between the times of a column of `type`: `size` on a scale of this `kind`."""

    type: pa.DataType
    kind: str = "elapsed"
    size: int = 1

    def read(self, ticks: Array) -> Array:
        if self.kind == "elapsed":
            return ticks
        if self.kind == "local":
            return self._on_the_wall(ticks)
        days, within = np.divmod(self._on_the_wall(ticks), self._day)
        if self.kind == "weekday":
            weeks, day = np.divmod(days + 3, 7)  # day 0 was a Thursday
            worked = np.minimum(day, 4)
            return ((5 * weeks + worked) * _WEEKDAY + day - worked) * self._day + within
        months = days.view("M8[D]").astype("M8[M]").view(np.int64)
        day = days - _first_days(months)
        if self.kind == "month end":
            day[days + 1 == _first_days(months + 1)] = 30
        return (months * _MONTH + day) * self._day + within

    def ticks(self, readings: Array) -> Array:
        """The inverse of `read`. A day that a month lacks becomes its last."""
        if self.kind == "elapsed":
            return readings
        if self.kind == "weekday":
            days, within = np.divmod(readings, self._day)
            weeks, day = np.divmod(days // _WEEKDAY, 5)
            readings = (7 * weeks + day + days % _WEEKDAY - 3) * self._day + within
        elif self.kind != "local":
            days, within = np.divmod(readings, self._day)
            months, day = np.divmod(days, _MONTH)
            days = np.minimum(_first_days(months) + day, _first_days(months + 1) - 1)
            readings = days * self._day + within
        if not self._is_zoned:
            return readings
        wall = pa.array(readings.ravel(), pa.timestamp(self.type.unit))
        zoned = pc.assume_timezone(wall, self.type.tz, ambiguous="earliest", nonexistent="latest")
        return zoned.view(pa.int64()).to_numpy().reshape(readings.shape)

    def runs(self, first: Array, steps: int) -> Array:
        """The ticks of `steps` steps from each of the readings `first`, shaped (len, steps)."""
        if self.kind == "elapsed":
            return first[:, None] + np.arange(steps) * self.size
        apart, phases = np.divmod(first - first.min(), self.size)
        if phases.any() or apart.max() > len(first) * steps:
            return self.ticks(first[:, None] + np.arange(steps) * self.size)
        # Calendars are slow, and runs overlap: convert each step once.
        calendar = self.ticks(first.min() + np.arange(apart.max() + steps) * self.size)
        return calendar[apart[:, None] + np.arange(steps)]

    def ticks_of(self, times: pa.Array) -> Array:
        """The ticks of a column without nulls, which may be of another width or unit."""
        try:
            times = times.cast(self.type)
            narrow = pa.types.is_date32(self.type)
            return (times.view(pa.int32()) if narrow else times).cast(pa.int64()).to_numpy()
        except pa.ArrowInvalid as error:
            raise DataError(f"The times do not all fit {describe(self.type)}: {error}") from None

    def times(self, ticks: Array) -> pa.Array:
        """The inverse of `ticks_of`."""
        return pa.array(self.as_numpy(ticks), self.type)

    def as_numpy(self, ticks: Array) -> Array:
        """Ticks in NumPy's own type for such times."""
        return (
            ticks if is_integer(self.type) else ticks.view(f"M8[{getattr(self.type, 'unit', 'D')}]")
        )

    def show(self, tick: int) -> str:
        return str(self.times(np.array([tick], np.int64))[0])

    @property
    def step(self) -> int | str:
        """The step as a user would give it, such as 7, "1h" or "3mo"."""
        if is_integer(self.type):
            return self.size
        if self.kind.startswith("month"):
            return f"{self.size // (_MONTH * self._day)}mo"
        if self.kind == "weekday":
            return f"{self.size // (_WEEKDAY * self._day)}bd"
        length = self.size * self._tick
        return next(f"{length // n}{unit}" for unit, n in _NANOSECONDS.items() if length % n == 0)

    @property
    def advice(self) -> str:
        """What to do about a time that lies between steps."""
        advice = "Round the times, or give another step=."
        if self._is_zoned and self.kind in KINDS[:2]:
            advice += " If the clocks changed there, give the times in UTC or without their zone."
        return advice

    @property
    def _tick(self) -> int:
        return _NANOSECONDS[getattr(self.type, "unit", "d")]

    @property
    def _day(self) -> int:
        return _DAY // self._tick

    @property
    def _is_zoned(self) -> bool:
        return getattr(self.type, "tz", None) not in (None, "UTC")

    def _on_the_wall(self, ticks: Array) -> Array:
        if not self._is_zoned:
            return ticks
        wall = self._local(ticks)
        # Where the clocks skip midnight, a day begins at one o'clock.
        late = np.flatnonzero(wall % self._day == self._day // 24)
        wall[late] = np.minimum(wall[late], self._local(ticks[late] - 1) + 1)
        return wall

    def _local(self, ticks: Array) -> Array:
        wall = pc.local_timestamp(pa.array(ticks, self.type)).view(pa.int64())
        return wall.to_numpy(zero_copy_only=False, writable=True)


def plain_clock(type: Any) -> Clock:
    """The clock that counts the ticks of a column of integers, dates or timestamps."""
    return Clock(
        pa.int64() if is_integer(type) else pa.date32() if pa.types.is_date(type) else type
    )


def spacings(plain: Clock, ticks: Array, bounds: Array) -> Spacings:
    """Summarize series whose sorted ticks are `ticks[bounds[i] : bounds[i + 1]]`."""

    def on(kind: str) -> Counter[int]:
        apart, counts = _distances(frozen(plain._replace(kind=kind).read(ticks)), bounds)
        distinct, which = np.unique(apart, return_inverse=True)
        totals = np.bincount(which, counts).astype(np.int64)
        return Counter(dict(zip(distinct.tolist(), totals.tolist(), strict=True)))

    found = {"elapsed": on("elapsed")}
    if not is_integer(plain.type):
        # A calendar is slow to read, and cannot matter to times that are close together.
        usual = max(found["elapsed"], key=found["elapsed"].__getitem__, default=math.inf)
        if plain._is_zoned and usual > plain._day // 24:
            found["local"] = on("local")
        if usual > 27 * plain._day:
            found |= {kind: on(kind) for kind in _MONTHLY}
            # The 28th fits both until it meets a February, and is then no month's end.
            days = plain._replace(kind="month end").read(ticks) // plain._day % _MONTH
            found["month end"][0] += int((days == 27).any())
    return found


def choose_clock(plain: Clock, step: object, summaries: list[Spacings]) -> Clock:
    """The clock of the given `step`, or else of the longest step that suits the series."""
    kinds = [kind for kind in KINDS if all(kind in summary for summary in summaries)]
    found = {kind: sum((each[kind] for each in summaries), Counter[int]()) for kind in kinds}
    if step is not None:
        clocks = given_clocks(plain, step)
    elif not found["elapsed"]:
        raise DataError("No series has two times, so the step cannot be inferred. Give step=.")
    else:
        clocks = [Clock(plain.type, kind, _usual_divisor(found[kind])) for kind in kinds]
        clocks = [c for c in clocks if c.kind in KINDS[:2] or c.size % (_MONTH * c._day) == 0]

    def merit(clock: Clock) -> tuple[int, int, bool]:
        distances = found.get(clock.kind, {0: 1}).items()
        strays = sum(count for apart, count in distances if apart <= 0 or apart % clock.size)
        # When both fit, whole days follow the wall, and anything shorter follows elapsed time.
        expected = clock.kind != "local" or clock.size % clock._day == 0
        return clock.size, -strays, expected

    return max(sorted(clocks, key=lambda clock: clock.kind == "elapsed"), key=merit)


def given_clocks(plain: Clock, step: object) -> list[Clock]:
    """The clocks that a `step` argument may mean."""
    if is_integer(plain.type):
        if isinstance(step, Integral) and not isinstance(step, bool) and int(step) > 0:
            return [plain._replace(size=int(step))]
        raise ParameterError(f"With integer times, step is a positive integer, not {step!r}.")
    text = f"{step // timedelta(microseconds=1)}us" if isinstance(step, timedelta) else str(step)
    match = re.fullmatch(r"([1-9]\d*)([a-z]+)", text)
    count, unit = (int(match[1]), match[2]) if match else (0, "")
    if unit in _MONTHS:
        size = count * _MONTHS[unit] * _MONTH * plain._day
        return [Clock(plain.type, kind, size) for kind in _MONTHLY]
    if unit == "bd":
        return [Clock(plain.type, "weekday", count * _WEEKDAY * plain._day)]
    size, rest = divmod(count * _NANOSECONDS.get(unit, 0), plain._tick)
    if rest or not size:
        raise ParameterError(
            f"step={step!r} does not suit times of {describe(plain.type)}. "
            "Give a timedelta, or text such as '15m', '1h', '1d', '1bd', '1w', '1mo', '1q' or '1y'."
        )
    return [Clock(plain.type, kind, size) for kind in KINDS[: 1 + plain._is_zoned]]


@kernel
def _distances(readings: Array, bounds: Array) -> tuple[Array, Array]:
    """The differences between neighbours in each series, as runs: a value, and how many have it."""
    apart, counts = np.empty(len(readings), np.int64), np.empty(len(readings), np.int64)
    runs = 0
    for i in range(len(bounds) - 1):
        for place in range(bounds[i] + 1, bounds[i + 1]):
            distance = readings[place] - readings[place - 1]
            if not runs or distance != apart[runs - 1]:
                apart[runs], counts[runs] = distance, 0
                runs += 1
            counts[runs - 1] += 1
    return apart[:runs], counts[:runs]


def _usual_divisor(distances: Counter[int]) -> int:
    divisor, left = 0, _USUAL * distances.total()
    for apart, count in sorted(distances.items(), key=lambda pair: (-pair[1], pair[0])):
        if left > 0:
            divisor, left = math.gcd(divisor, apart), left - count
    return divisor or 1


def _first_days(months: Array) -> Array:
    return months.view("M8[M]").astype("M8[D]").view(np.int64)
