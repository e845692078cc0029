"""Which columns play which part in learning."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rowview.compute.kernels import Array
from rowview.errors import DataError, SchemaError
from rowview.schema.batch import Batch
from rowview.schema.matrices import to_numpy
from rowview.schema.schema import Schema, as_names
from rowview.schema.types import Key, Type, is_category, is_number, is_numeric


def _is_label(type: Type) -> bool:
    return isinstance(type, Key) or is_number(type)


@dataclass(frozen=True)
class Roles:
    """Names for the features, the label, the weight and the group, each of which may be absent.

    A cursor opened with roles has a getter for each, so code that learns needs no column names.
    """

    features: str | Sequence[str] = ()
    label: str | None = None
    weight: str | None = None
    group: str | None = None

    def columns(self, schema: Schema) -> list[str]:
        """The columns that have a role, each checked against it."""
        wanted = [
            ("features", self.features, is_numeric, "numbers or fixed vectors of numbers"),
            ("label", self.label, _is_label, "booleans, keys or numbers. Encode text with ToKey"),
            ("weight", self.weight, is_number, "numbers"),
            ("group", self.group, is_category, "ids, one to a row"),
        ]
        found = []
        for role, names, suits, needs in wanted:
            for column in schema.select([] if names is None else as_names(names)):
                if not suits(column.type):
                    raise SchemaError(f"{column} cannot be the {role}, which must hold {needs}.")
                found.append(column.name)
        return list(dict.fromkeys(found))


def weights_of(batch: Batch, name: str) -> Array:
    """A column of weights as float64, none of which may be negative or missing."""
    weights = to_numpy(batch, name).astype(np.float64)
    if (bad := weights[~(np.isfinite(weights) & (weights >= 0))]).size:
        raise DataError(f"Weights must be finite and not negative, and {name!r} holds {bad[0]}.")
    return weights
