"""A whole network: inputs, a body, perhaps a decoder, and a head."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from rowview.compute.kernels import Array
from rowview.neural.bodies import Body, summarize
from rowview.neural.codings import items_of
from rowview.neural.decoders import Decoder, Source
from rowview.neural.examples import Examples
from rowview.neural.heads import Head
from rowview.neural.inputs import Embedding, Inputs
from rowview.neural.layout import Layout, Memory, Pass
from rowview.schema import Dense, Ragged


@dataclass(frozen=True)
class Encoded:
    """What the body made of some rows.

    Attributes:
        run: The pass over the inputs.
        values: One vector for each step of an aligned network, and otherwise for each row.
        source: The steps, for a decoder with attention.
    """

    run: Pass
    values: Tensor
    source: Source | None


class Network(nn.Module):
    """An `aligned` network gives an output for each step of its input. Any other sums the input up
    in one vector, from which it gives one output or, with a decoder, a sequence of its own."""

    def __init__(
        self,
        inputs: Inputs,
        body: Body,
        head: Head,
        decoder: Decoder | None = None,
        aligned: bool = False,
    ) -> None:
        super().__init__()
        self.inputs, self.body, self.decoder, self.head = inputs, body, decoder, head
        self.aligned = aligned

    def encode(
        self,
        examples: Examples,
        random: torch.Generator | None = None,
        memory: Memory | None = None,
    ) -> Encoded:
        device, offsets = self.head.output.weight.device, examples.offsets
        layout = (
            Layout.single_steps(len(examples), device)
            if offsets is None
            else Layout(offsets, device)
        )
        run = Pass(layout, random, memory)
        hidden = self.body(self.inputs(examples.inputs, run), run)
        source = Source.of(hidden, layout) if self.decoder and self.decoder.attention else None
        is_summed = offsets is not None and not self.aligned
        return Encoded(run, summarize(hidden, run) if is_summed else hidden, source)

    def losses(
        self, examples: Examples, random: torch.Generator | None = None
    ) -> tuple[Tensor, Layout | None]:
        """The loss of each output and, where a row has several, their layout."""
        hidden, target, run = self.given_targets(examples, random)
        layout = run.layout if isinstance(examples.target, Ragged) else None
        return self.head.loss(hidden, target, run), layout

    def given_targets(
        self, examples: Examples, random: torch.Generator | None = None
    ) -> tuple[Tensor, Tensor, Pass]:
        """What the head reads when a decoder is fed the true outputs, with those and their pass."""
        assert examples.target is not None
        encoded, items = self.encode(examples, random), items_of(examples.target)
        assert isinstance(items, Dense)
        run, hidden = encoded.run, encoded.values
        target = run.layout.tensor(items.values)
        if self.decoder:
            if not self.aligned:
                assert isinstance(examples.target, Ragged)
                run = replace(run, layout=Layout(examples.target.offsets, run.layout.device))
                hidden = run.layout.spread(hidden)
            hidden = self.decoder.given(target, hidden, encoded.source, run)
        return hidden, target, run

    def weights(self) -> dict[str, Array]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def adopt(self, weights: Mapping[str, Array]) -> None:
        """Take a copy of these weights, which must be exactly the ones that this network has."""
        tensors = {name: torch.from_numpy(np.array(w, np.float32)) for name, w in weights.items()}
        try:
            self.load_state_dict(tensors, assign=True)
        except RuntimeError as error:
            raise ValueError(f"the weights do not fit the network: {error}") from None


def initial_weights(
    network: Network,
    random: np.random.Generator,
    init: str,
    scale: float,
    gate_biases: tuple[float, float, float],
) -> dict[str, Array]:
    """Random matrices and zero biases, for a network that need not have been allocated."""
    weights = {}
    for path, module in network.named_modules():
        for name, parameter in module.named_parameters(recurse=False):
            values = np.zeros(parameter.shape, np.float32)
            if name.startswith("weight"):
                values[:] = scale * _draw(module, values.shape, init, random)
            if isinstance(module, Embedding):
                values[module.unknown] = 0  # until training meets one, it contributes nothing
            if isinstance(module, nn.LSTM) and name.startswith("bias_ih"):
                input, forget, output = gate_biases
                values[:] = np.repeat([input, forget, 0, output], module.hidden_size)
            weights[f"{path}.{name}"] = values
    return weights


def _draw(
    module: nn.Module, shape: tuple[int, ...], init: str, random: np.random.Generator
) -> Array:
    is_table = isinstance(module, nn.Embedding | nn.EmbeddingBag)
    outputs, inputs = shape[::-1] if is_table else shape
    if init == "normal":
        return random.standard_normal(shape, np.float32) * (0.2 / math.sqrt(max(inputs, 1)))
    glorot = 0.1 if is_table else math.sqrt(6 / (inputs + outputs))
    return (2 * random.random(shape, np.float32) - 1) * (0.05 if init == "uniform" else glorot)
