"""Checks for a step's arguments, with one wording for all of them."""

import math
from numbers import Integral, Real
from typing import Any

from rowview.errors import ParameterError


def require_integer(
    step: object, name: str, low: int = 1, high: float = math.inf, *, optional: bool = False
) -> None:
    """`step.name` is an integer from `low` to `high`."""
    _require_range(step, name, Integral, "an integer", low, high, optional)


def require_number(
    step: object,
    name: str,
    low: float = 0,
    high: float = math.inf,
    *,
    optional: bool = False,
    above: bool = False,
) -> None:
    """`step.name` is a finite number from `low`, or `above` it, to `high`."""
    _require_range(step, name, Real, "a number", low, high, optional, above)


def require_choice(step: object, name: str, *choices: object) -> None:
    value = getattr(step, name)
    if not any(
        value is choice or (isinstance(value, str) and value == choice) for choice in choices
    ):
        raise bad_parameter(step, name, f"one of {', '.join(map(repr, choices))}")


def bad_parameter(step: object, name: str, expected: str) -> ParameterError:
    return ParameterError(
        f"{type(step).__name__}: {name} must be {expected}, not {getattr(step, name)!r}."
    )


def _require_range(
    step: object,
    name: str,
    kind: type,
    noun: str,
    low: float,
    high: float,
    optional: bool,
    above: bool = False,
) -> None:
    value: Any = getattr(step, name)
    if value is None and optional:
        return
    is_kind = isinstance(value, kind) and not isinstance(value, bool)
    number: Any = value
    if not (
        is_kind
        and math.isfinite(number)
        and low <= number <= high
        and not (above and number == low)
    ):
        start = f"above {low}" if above else f"of at least {low}"
        end = "" if high == math.inf else f" and at most {high}"
        raise bad_parameter(step, name, f"{noun} {start}{end}" + ", or None" * optional)
