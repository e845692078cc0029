"""What all plots share: matplotlib, imported when first needed, and text that stays text."""

from types import ModuleType
from typing import Any, TypeAlias

from rowview.errors import ParameterError, import_extra
from rowview.steps.estimator import Estimator
from rowview.views.display_cells import printable

Axes: TypeAlias = Any
"""matplotlib's, which may not be installed."""


def pyplot() -> ModuleType:
    return import_extra("matplotlib.pyplot", "plot")


def axes(given: Axes | None, width: float, height: float) -> Axes:
    """The caller's axes, or new ones of this size in inches."""
    if given is not None:
        return given
    return pyplot().subplots(figsize=(width, height), layout="constrained")[1]


def literal(value: object, width: int = 30) -> str:
    """A user's value as a label. `$` would start a formula, and a legend drops a leading `_`."""
    text = printable(str(value), width)
    if pyplot().rcParams["text.parse_math"]:
        text = text.replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" * text.startswith("_") + text


def step_with(model: object, attribute: str, what: str) -> Any:
    """A fitted step itself, or the last one in a chain, that has an attribute."""
    steps = []
    if isinstance(model, Estimator):
        model.require_fitted()
        steps = [step for step in model.leaves() if hasattr(step, attribute)]
    if not steps:
        raise ParameterError(
            f"This plot needs {what}, alone or in a chain, not this {type(model).__name__}."
        )
    return steps[-1]
