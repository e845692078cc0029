"""The settings that every neural step has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from rowview.neural.bodies import ACTIVATIONS, Layer
from rowview.steps.parameters import bad_parameter, require_choice, require_integer, require_number


@dataclass(eq=False, repr=False, kw_only=True)
class Options:
    """Keyword arguments of every step in `rowview.neural`. docs/neural.md has a table of them.

    Attributes:
        weight: A column of row weights.
        categorical: Columns of numbers to read as categories. Text and keys always are.
        embedding_size: The width that a token or a sparse vector gets, or a dict of one a column.
        min_frequency: Tokens seen fewer times than this are unknown.
        standardize: Scale numbers by their training statistics.
        hidden_layer_sizes: The width of each layer.
        activation: "relu", "tanh", "logistic" or "identity", or a list of one a layer.
        cell: "lstm", "rnn" or None: the kind of layer that reads along a sequence.
        recurrent_layers: Which layers are of that kind, counting from 0. By default, all.
        look_back: How many earlier steps to set beside each step of a sequence.
        direct: Connect the inputs straight to the head as well.
        dropout: The share of values dropped after embeddings and hidden layers.
        init: Draw the first weights by Glorot's rule, from U(±0.05), or from N(0, 0.04 / fan-in).
        init_scale: Multiplies those.
        gate_biases: The first bias of an LSTM's input, forget and output gates.
        initial_state: Every recurrent value before the first step.
        learning_rate: AdamW's.
        alpha: AdamW's weight decay.
        max_grad_norm: Clip the gradient to this length.
        batch_size: Rows in a minibatch, or steps for sequences. By default it grows with the data.
        max_iter: The most passes, before the few that take in an automatic hold-out.
        early_stopping: Stop once the validation loss has not fallen by a share `tol` in
            `n_iter_no_change` passes. Without `validation=`, hold out `validation_fraction`.
        warm_start: Go on from the last fit.
        random_state: With a seed, a fit is the same every time, and so it runs on one thread.
    """

    weight: str | None = None
    categorical: Sequence[str] = ()
    embedding_size: int | dict[str, int] = 32
    min_frequency: int = 1
    standardize: bool = True
    hidden_layer_sizes: Sequence[int] = (128,)
    activation: str | Sequence[str] = "relu"
    cell: str | None = "lstm"
    recurrent_layers: Sequence[int] | None = None
    look_back: int = 0
    direct: bool = False
    dropout: float = 0.0
    init: str = "glorot"
    init_scale: float = 1.0
    gate_biases: tuple[float, float, float] = (0.0, 1.0, 0.0)
    initial_state: float = 0.0
    learning_rate: float = 0.003
    alpha: float = 0.01
    max_grad_norm: float | None = None
    batch_size: int | None = None
    max_iter: int = 100
    early_stopping: bool = True
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    tol: float = 1e-3
    warm_start: bool = False
    random_state: int | None = None

    def check_parameters(self) -> None:
        for name in ("min_frequency", "max_iter", "n_iter_no_change"):
            require_integer(self, name)
        require_integer(self, "look_back", 0)
        require_integer(self, "batch_size", optional=True)
        require_integer(self, "random_state", 0, 2**32 - 1, optional=True)
        for name in ("alpha", "tol", "init_scale"):
            require_number(self, name)
        require_number(self, "learning_rate", above=True)
        require_number(self, "max_grad_norm", above=True, optional=True)
        require_number(self, "dropout", high=0.99)
        require_number(self, "validation_fraction", high=0.9, above=True)
        require_number(self, "initial_state", -1, 1)
        require_choice(self, "cell", "lstm", "rnn", None)
        require_choice(self, "init", "glorot", "uniform", "normal")
        for name in ("standardize", "direct", "early_stopping", "warm_start"):
            require_choice(self, name, True, False)
        sizes = self.embedding_size
        if not all(map(is_size, sizes.values() if isinstance(sizes, dict) else [sizes])):
            raise bad_parameter(self, "embedding_size", "a positive integer, or a dict of them")
        require_list(self, "gate_biases", "three numbers", lambda x: isinstance(x, Real), 3)
        require_list(self, "hidden_layer_sizes", "a list of positive integers", is_size)
        count = len(self.hidden_layer_sizes)
        if self.activation not in list(ACTIVATIONS):
            choices = f"one of {', '.join(map(repr, ACTIVATIONS))}, or a list of one a layer"
            require_list(self, "activation", choices, list(ACTIVATIONS).__contains__, count)
        if self.recurrent_layers is not None:
            layers = f"a list of layers, numbered from 0 to {count - 1}"
            require_list(self, "recurrent_layers", layers, range(count).__contains__)

    def layers(self, has_steps: bool) -> list[Layer]:
        sizes, given = self.hidden_layer_sizes, self.activation
        activations = [given] * len(sizes) if isinstance(given, str) else given
        recurrent = range(len(sizes)) if self.recurrent_layers is None else self.recurrent_layers
        return [
            Layer(int(size), activation, self.cell if has_steps and i in recurrent else None)
            for i, (size, activation) in enumerate(zip(sizes, activations, strict=True))
        ]

    def embedding_width(self, column: str | None) -> int:
        sizes = self.embedding_size
        if isinstance(sizes, dict):
            return int(sizes.get(str(column), max(sizes.values(), default=32)))
        return int(sizes)


def is_size(value: object) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def require_list(
    step: object, name: str, expected: str, fits: Callable[[Any], bool], count: int | None = None
) -> None:
    value = getattr(step, name)
    if not (
        isinstance(value, list | tuple) and all(map(fits, value)) and count in (None, len(value))
    ):
        raise bad_parameter(step, name, expected)
