"""The errors that rowview raises. Each message says what failed, then what to do instead."""

import difflib
import importlib
from collections.abc import Iterable
from numbers import Integral
from types import ModuleType


class RowviewError(Exception):
    """The root of every error that rowview raises on purpose."""


class SchemaError(RowviewError, ValueError, TypeError):
    """A column has the wrong type or shape. Raised before any row is read."""


class ColumnNotFoundError(SchemaError, KeyError):
    """No column has the name that was asked for."""

    __str__ = Exception.__str__  # KeyError would print the message in quotes


class MissingInputError(ColumnNotFoundError):
    """A row given to a predictor lacks a key, which is not the same as holding None."""


class ParameterError(RowviewError, ValueError, TypeError):
    """An argument is of the wrong type, out of range, or contradicts another."""


class DataError(RowviewError, ValueError):
    """A file or a value in the data cannot be used as it is."""


class ModelFileError(RowviewError, ValueError):
    """A model cannot be stored, or a model file is damaged or too new."""


class TooLargeError(RowviewError, MemoryError):
    """Something would not fit in memory, and was refused before it was allocated."""


class DiskFullError(RowviewError, OSError):
    """There was no room for an output or for a temporary file. Neither is left behind."""


class NoGpuError(RowviewError, RuntimeError):
    """A GPU was asked for, and there is none to use. The work is never moved to the CPU instead."""


class MissingExtraError(RowviewError, ImportError):
    """A feature needs a package from one of rowview's extras."""


class SkippedRowsWarning(UserWarning):
    """A fit left out rows that it could not learn from. The step's `n_skipped_` counts them."""


def column_not_found(name: object, known: Iterable[str]) -> ColumnNotFoundError:
    """The error for a missing column, naming the few closest ones."""
    names = list(known)
    folded = {each.casefold(): each for each in names}
    if closest := difflib.get_close_matches(str(name).casefold(), folded):
        hint = f"Did you mean {' or '.join(repr(folded[each]) for each in closest)}?"
    else:
        hint = f"The columns are {names[:8]}" + (f" and {len(names) - 8} more." * (len(names) > 8))
    return ColumnNotFoundError(f"There is no column {name!r}. {hint}")


def require_count(name: str, value: object, low: int = 0) -> int:
    """An argument that must be a whole number, and at least `low`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < low:
        raise ParameterError(f"{name} must be an integer of at least {low}, not {value!r}.")
    return int(value)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'This needs {module}. In a clone of rowview, run: pip install ".[{extra}]"'
        ) from error
