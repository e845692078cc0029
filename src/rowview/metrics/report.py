"""What every metric's result has in common."""

from dataclasses import dataclass, fields
from typing import TypeVar

import polars as pl

from rowview.errors import DataError
from rowview.views import display_html as html
from rowview.views.display_cells import printable

T = TypeVar("T")

_TABLE_ROWS = 30


@dataclass(frozen=True, repr=False, kw_only=True)
class Report:
    """Named figures. One that the data leaves undefined, such as the AUC of one class, is None.

    Attributes:
        rows: The rows that were measured.
        skipped: The rows that were not, for a null or NaN label or prediction.
    """

    rows: int
    skipped: int

    def figures(self) -> dict[str, float | int | None]:
        """The single numbers, by name, with the counts last."""
        names = [field.name for field in fields(self) if field.repr]
        return {name: getattr(self, name) for name in names[2:] + names[:2]}

    def __repr__(self) -> str:
        cells = {name: format_figure(value) for name, value in self.figures().items()}
        left, right = max(map(len, cells)), max(map(len, cells.values()))
        return "\n".join(f"{name:<{left}}  {text:>{right}}" for name, text in cells.items())

    def _repr_html_(self) -> str:
        """The figures, with any baselines' beside them; then the frames, such as `per_class`."""
        baselines = self._fields_of(Report)
        columns = [report.figures() for report in (self, *baselines.values())]
        rows = [[name, *(format_figure(each[name]) for each in columns)] for name in columns[0]]
        names = [type(self).__name__, "model" if baselines else "value", *baselines]
        frames = self._fields_of(pl.DataFrame)
        return html.block(
            html.table(names, rows, [False] + [True] * len(columns)),
            *(html.folded(name, _as_html(frame)) for name, frame in frames.items()),
        )

    def _fields_of(self, kind: type[T]) -> dict[str, T]:
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.name[0] != "_"}
        return {name: value for name, value in values.items() if isinstance(value, kind)}


def _as_html(frame: pl.DataFrame) -> str:
    """The first column names what was measured, so it is shown as it is."""
    rows = [
        [printable(str(first)), *map(_cell, rest)] for first, *rest in frame[:_TABLE_ROWS].rows()
    ]
    table = html.table(frame.columns, rows, [i > 0 for i in range(frame.width)])
    cut = html.note(f"The first {len(rows)} of {len(frame):,} rows.")
    return table + cut * (len(rows) < len(frame))


def _cell(value: object) -> str:
    return format_figure(value) if isinstance(value, float | int | None) else str(value)


def format_figure(value: float | int | None) -> str:
    if value is None:
        return "undefined"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.4f}" if value == 0 or 1e-3 <= abs(value) < 1e9 else f"{value:.3e}"


def require_weight(total: float, skipped: int) -> None:
    """Refuse to measure nothing."""
    if not total > 0:
        raise DataError(
            f"No row has a label, a prediction and some weight ({skipped:,} lack the first two)."
        )
