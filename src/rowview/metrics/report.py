"""What every metric's result has in common."""

from dataclasses import dataclass, fields

import polars as pl

from rowview.errors import DataError
from rowview.views import display_html as html
from rowview.views.display_cells import printable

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

    def tables(self) -> dict[str, pl.DataFrame]:
        """The figures that come as frames, such as those of each class, by name."""
        public = (field.name for field in fields(self) if not field.name.startswith("_"))
        values = {name: getattr(self, name) for name in public}
        return {name: value for name, value in values.items() if isinstance(value, pl.DataFrame)}

    def __repr__(self) -> str:
        cells = {name: format_figure(value) for name, value in self.figures().items()}
        left, right = max(map(len, cells)), max(map(len, cells.values()))
        return "\n".join(f"{name:<{left}}  {text:>{right}}" for name, text in cells.items())

    def _repr_html_(self) -> str:
        rows = [(name, format_figure(value)) for name, value in self.figures().items()]
        figures = html.table([type(self).__name__, "value"], rows, [False, True])
        tables = (html.folded(name, _as_html(frame)) for name, frame in self.tables().items())
        return html.block(figures, *tables)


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
