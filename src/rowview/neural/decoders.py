"""The part of a network that reads its own previous output."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from rowview.neural.bodies import Body
from rowview.neural.inputs import Embedding
from rowview.neural.layout import Layout, Pass


@dataclass(frozen=True)
class Source:
    """What attention looks at: `steps` is (rows, longest, width), and `real` marks no padding."""

    steps: Tensor
    real: Tensor

    @classmethod
    def of(cls, flat: Tensor, layout: Layout) -> "Source":
        real = layout.pad(flat.new_ones(len(flat), dtype=torch.bool))
        return cls(layout.pad(flat).transpose(0, 1), real.T[:, None, :])


class Attention(nn.Module):
    """tanh(W [h, Σ aₛ xₛ]), where a is the softmax of the source steps' likeness to h."""

    def __init__(self, width: int, source_width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, source_width)
        self.combine = nn.Linear(width + source_width, width)

    def forward(self, hidden: Tensor, source: Source, layout: Layout) -> Tensor:
        queries = layout.pad(self.query(hidden)).transpose(0, 1)
        # In a search, the candidates for one source are neighbouring rows, and ask together.
        together = queries.reshape(len(source.steps), -1, queries.shape[2])
        found = functional.scaled_dot_product_attention(
            together, source.steps, source.steps, source.real
        )
        found = layout.unpad(found.reshape(queries.shape).transpose(0, 1))
        return self.combine(torch.cat([hidden, found], dim=1)).tanh()


class Decoder(nn.Module):
    """A body over the previous output and a guide from the encoder, and then perhaps attention."""

    def __init__(self, embedding: Embedding, body: Body, source_width: int = 0) -> None:
        super().__init__()
        self.embedding, self.body, self.width = embedding, body, body.width
        self.attention = Attention(body.width, source_width) if source_width else None

    def first(self, run: Pass) -> int:
        """The output before the first: an id of its own, unless the row goes on from earlier."""
        earlier = run.recall(self)
        return self.embedding.num_embeddings - 1 if earlier is None else int(earlier[0])

    def given(self, outputs: Tensor, guide: Tensor, source: Source | None, run: Pass) -> Tensor:
        """What the head reads at each step, when the outputs are known."""
        previous = run.layout.previous(outputs, self.first(run))
        run.remember(self, outputs[-1:])
        return self(previous, guide, source, run)

    def forward(self, previous: Tensor, guide: Tensor, source: Source | None, run: Pass) -> Tensor:
        embedded = run.dropout(self.embedding(previous, run), self.body.dropout)
        hidden = self.body(torch.cat([embedded, guide], dim=1), run)
        return self.attention(hidden, source, run.layout) if self.attention else hidden
