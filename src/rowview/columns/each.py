"""The base of steps that treat each input column on its own."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from rowview.errors import ParameterError
from rowview.schema import Batch, Column, Schema
from rowview.schema.batch import Values
from rowview.schema.schema import as_names
from rowview.steps.step import Step
from rowview.views.formulas import Formula, OnDemand
from rowview.views.tables import matrix_width

Names = str | Sequence[str] | None


class EachColumn(Step):
    """Gives one column for each input: in its place, or under the name that `output` lists for it.

    Asking a view for one result reads and computes that column alone.
    """

    learns_in_parts = True
    output: Names

    @abstractmethod
    def result(self, column: Column) -> Column:
        """What `column` becomes, under its old name."""

    @abstractmethod
    def convert(self, batch: Batch, name: str) -> Values:
        """The new values of one input column."""

    def adds(self, inputs: Schema) -> Sequence[Column]:
        names = self._output_names(inputs)
        return [self.result(column).renamed(names[column.name]) for column in inputs]

    def apply(self, batch: Batch) -> Mapping[str, Values]:
        names = self._output_names(self.inputs_)
        return OnDemand({new: partial(self.convert, batch, old) for old, new in names.items()})

    def formulas(self, adds: Sequence[Column]) -> list[Formula]:
        names = self.inputs_.names
        return [Formula([old], [new], self.apply) for old, new in zip(names, adds, strict=True)]

    def _output_names(self, inputs: Schema) -> dict[str, str]:
        names = inputs.names if self.output is None else as_names(self.output)
        if len(names) != len(inputs):
            raise ParameterError(
                f"{type(self).__name__}: output needs a name for each of {inputs.names}."
            )
        return dict(zip(inputs.names, names, strict=True))


class EachCategory(EachColumn):
    """For these, as for scikit-learn's encoders, each column of a bare matrix stands alone."""

    def names_for(self, X: Any) -> Sequence[str]:
        count = matrix_width(X) if self.input_names() is None else None
        return super().names_for(X) if count is None else [f"x{i}" for i in range(count)]
