"""The settings of a body that reads the features, which every step but a language model has."""

from dataclasses import dataclass

from rowview.errors import SchemaError
from rowview.neural.bodies import Body
from rowview.neural.codings import is_sequence
from rowview.neural.inputs import Inputs
from rowview.neural.step import NeuralStep
from rowview.schema import Schema
from rowview.steps.parameters import require_choice, require_integer

MAKING_LISTS = (
    'Make lists of text with Polars\' .str.split(" "), and of vectors with .arr.to_list().'
)


@dataclass(eq=False, repr=False, kw_only=True)
class Encoding(NeuralStep):
    """A step whose body reads its features, and may read ahead in them.

    Attributes:
        bidirectional: Recurrent layers also read backward, and so are twice as wide.
        look_ahead: How many later steps to set beside each step of a sequence.
    """

    bidirectional: bool = False
    look_ahead: int = 0

    def check_parameters(self) -> None:
        super().check_parameters()
        require_choice(self, "bidirectional", True, False)
        require_integer(self, "look_ahead", 0)

    def check_inputs(self, inputs: Schema, schema: Schema) -> None:
        for name in ("bidirectional", "look_back", "look_ahead", "recurrent_layers"):
            if getattr(self, name):
                require_sequence(inputs, f"{name}={getattr(self, name)}")

    def encoder(self, inputs: Inputs) -> Body:
        return self.stack(
            inputs.width,
            self.layers(self.has_steps),
            context=(self.look_back, self.look_ahead),
            bidirectional=self.bidirectional,
            direct=self.direct,
        )

    def summary_width(self, body: Body) -> int:
        return body.width * (1 + self.has_steps)

    def why_not_in_pieces(self) -> str | None:
        return "bidirectional or look_ahead" if self.network.body.looks_ahead else None


def require_sequence(inputs: Schema, what: str) -> None:
    if not any(is_sequence(column.type) for column in inputs):
        raise SchemaError(
            f"{what} needs a column of lists, and finds none in {inputs}. {MAKING_LISTS}"
        )
