"""The middle of a network: a stack of dense and recurrent layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rowview.neural.layout import Pass

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "logistic": torch.sigmoid,
    "identity": lambda values: values,
}


@dataclass(frozen=True)
class Layer:
    """A hidden layer. `cell` is "lstm" or "rnn" for one that recurs, and None for a dense one."""

    size: int
    activation: str
    cell: str | None = None


class Dense(nn.Linear):
    def __init__(self, inputs: int, layer: Layer) -> None:
        super().__init__(inputs, layer.size)
        self.activation, self.width = ACTIVATIONS[layer.activation], layer.size

    def forward(self, values: Tensor, run: Pass) -> Tensor:
        return self.activation(super().forward(values))


class Recurrent(nn.Module):
    """An LSTM or a simple recurrent layer, with a second one that reads backward if asked."""

    def __init__(self, inputs: int, layer: Layer, bidirectional: bool, start: float) -> None:
        super().__init__()
        # One module for each direction keeps padded rows on torch's fused kernel, which packed
        # sequences would leave.
        self.directions = nn.ModuleList(_cell(inputs, layer) for _ in range(1 + bidirectional))
        self.size, self.start, self.width = layer.size, start, layer.size * len(self.directions)

    def forward(self, values: Tensor, run: Pass) -> Tensor:
        outputs = [
            self._read(cell, values, run, backward=bool(i))
            for i, cell in enumerate(self.directions)
        ]
        return side_by_side(outputs)

    def _read(self, cell: nn.Module, values: Tensor, run: Pass, backward: bool) -> Tensor:
        layout, is_lstm = run.layout, isinstance(cell, nn.LSTM)
        state = run.recall(cell) or (values.new_full((1, layout.rows, self.size), self.start),) * 2
        padded, after = cell(layout.pad(values, backward=backward), state if is_lstm else state[0])
        run.remember(cell, *(after if is_lstm else [after]))
        return layout.unpad(padded, backward=backward)


class Context(nn.Module):
    """Each step beside its neighbours, which are zero past the ends of the row."""

    def __init__(self, inputs: int, before: int, after: int) -> None:
        super().__init__()
        self.before, self.after, self.width = before, after, inputs * (before + 1 + after)

    def forward(self, values: Tensor, run: Pass) -> Tensor:
        padded = run.layout.pad(values)
        steps, *shape = padded.shape
        (past,) = run.recall(self) or (padded.new_zeros(self.before, *shape),)
        whole = torch.cat([past, padded, padded.new_zeros(self.after, *shape)])
        run.remember(self, whole[steps : steps + self.before])
        shifts = range(self.before + 1 + self.after)
        return run.layout.unpad(torch.cat([whole[k : k + steps] for k in shifts], dim=2))


class Body(nn.Module):
    """Layers in order, each followed by dropout. With `direct`, its input joins its output."""

    def __init__(
        self,
        inputs: int,
        layers: Sequence[Layer] = (),
        *,
        context: tuple[int, int] = (0, 0),
        bidirectional: bool = False,
        direct: bool = False,
        dropout: float = 0.0,
        initial_state: float = 0.0,
    ) -> None:
        super().__init__()
        self.context = Context(inputs, *context) if any(context) else None
        width = inputs = self.context.width if self.context else inputs
        self.layers = nn.ModuleList()
        for layer in layers:
            module = (
                Recurrent(width, layer, bidirectional, initial_state)
                if layer.cell
                else Dense(width, layer)
            )
            self.layers.append(module)
            width = module.width
        self.direct, self.dropout = direct and bool(layers), dropout
        self.width = width + inputs * self.direct
        self.looks_ahead = bool(context[1]) or (bidirectional and any(x.cell for x in layers))

    def forward(self, values: Tensor, run: Pass) -> Tensor:
        hidden = values = self.context(values, run) if self.context else values
        for layer in self.layers:
            hidden = run.dropout(layer(hidden, run), self.dropout)
        return torch.cat([hidden, values], dim=1) if self.direct else hidden


def summarize(steps: Tensor, run: Pass) -> Tensor:
    """One vector a row, twice as wide: the mean of its steps, then the last. Zero with no steps."""
    layout = run.layout
    total, count = layout.total(steps)[None], layout.tensor(layout.lengths)[None, :, None]
    last = layout.total(steps * (layout.remaining == 0)[:, None])[None]
    if earlier := run.recall(summarize):
        last = torch.where(count > 0, last, earlier[2])
        total, count = total + earlier[0], count + earlier[1]
    run.remember(summarize, total, count, last)
    return torch.cat([total / count.clamp(min=1), last], dim=2)[0]


def side_by_side(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim=1)


def _cell(inputs: int, layer: Layer) -> nn.Module:
    if layer.cell == "lstm":
        return nn.LSTM(inputs, layer.size)
    # torch's simple cell has no logistic function, but that is a tanh with its weights rescaled.
    return nn.RNN(inputs, layer.size, nonlinearity="relu" if layer.activation == "relu" else "tanh")
