"""What every metric's result has in common."""

from dataclasses import dataclass, fields

from rowview.errors import DataError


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
