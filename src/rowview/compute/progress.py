"""Progress bars for terminals and notebooks. Short work and logs get none."""

import sys
import time
import warnings
from typing import Any, Self

QUIET_SECONDS = 2.0


class Progress:
    """Counts work done, and shows a bar once it has taken `QUIET_SECONDS`."""

    def __init__(self, title: str, total: int | None = None, unit: str = "rows") -> None:
        self._options = {"desc": title, "total": total, "unit": f" {unit}"}
        self._due = time.monotonic() + QUIET_SECONDS
        self._done = 0
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, amount: int = 1) -> None:
        self._done += amount
        if self._bar is not None:
            self._bar.update(amount)
        elif time.monotonic() >= self._due and _is_watched():
            self._bar = _bar(initial=self._done, **self._options)


def _is_watched() -> bool:
    return _is_notebook() or (sys.stderr is not None and sys.stderr.isatty())


def _is_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def _bar(**options: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):  # without ipywidgets, a text bar serves
        from tqdm.auto import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's monitor thread would outlive the work

    options["file"] = sys.stdout if _is_notebook() else sys.stderr  # which a notebook paints red
    return Bar(leave=False, miniters=1, unit_scale=(options["total"] or 1000) >= 1000, **options)
