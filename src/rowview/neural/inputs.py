"""The start of a network: each column as a vector at every step, side by side."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rowview.neural.bodies import side_by_side
from rowview.neural.codings import Coding, Numbers, Tokens, items_of
from rowview.neural.layout import Pass
from rowview.schema import Buffers, Dense, Ragged, Sparse

# Past this many weights, updating only the rows that a minibatch used is the faster way.
_LARGE_TABLE = 1 << 22


class Embedding(nn.Embedding):
    """A vector for each token, then one for unknown tokens, then `extra` more.

    Training takes a token that it saw only once for an unknown one half of the time. That is how
    the unknown one is learnt.
    """

    def __init__(self, tokens: Tokens, size: int, extra: int = 0) -> None:
        rows = tokens.unknown + 1 + extra
        table = torch.empty(rows, size)
        super().__init__(rows, size, sparse=table.numel() > _LARGE_TABLE, _weight=table)
        self.width, self.unknown = size * tokens.slots, tokens.unknown
        self.first_rare = int((tokens.counts[:-1] > 1).sum())

    def forward(self, ids: Tensor, run: Pass) -> Tensor:
        if run.random is not None and self.first_rare < self.unknown:
            rare = (ids >= self.first_rare) & (ids < self.unknown)
            ids = ids.masked_fill(rare & (run.uniform(ids.shape) < 0.5), self.unknown)
        return super().forward(ids).flatten(1)


class SparseProjection(nn.EmbeddingBag):
    """A sparse vector times a matrix."""

    def __init__(self, slots: int, size: int) -> None:
        table = torch.empty(slots, size)
        is_large = table.numel() > _LARGE_TABLE
        super().__init__(
            slots, size, mode="sum", sparse=is_large, include_last_offset=True, _weight=table
        )
        self.width = size


class Unchanged(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width


class Inputs(nn.Module):
    """Beside a sequence, a column with one item a row is repeated at every step."""

    def __init__(self, codings: Sequence[Coding], sizes: Sequence[int], dropout: float) -> None:
        super().__init__()
        readers = [_reader(coding, size) for coding, size in zip(codings, sizes, strict=True)]
        self.readers, self.dropout = nn.ModuleList(readers), dropout
        self.width = sum(reader.width for reader in readers)

    def forward(self, columns: Sequence[Buffers], run: Pass) -> Tensor:
        layout, has_steps = run.layout, any(isinstance(each, Ragged) for each in columns)
        parts = []
        for reader, column in zip(self.readers, columns, strict=True):
            part = self._read(reader, items_of(column), run)
            parts.append(layout.spread(part) if has_steps > isinstance(column, Ragged) else part)
        return side_by_side(parts or [torch.empty(layout.rows, 0, device=layout.device)])

    def _read(self, reader: nn.Module, items: Buffers, run: Pass) -> Tensor:
        assert isinstance(items, Dense | Sparse)
        tensor = run.layout.tensor
        values = tensor(items.values)
        if isinstance(reader, Unchanged):
            return values
        if isinstance(items, Sparse):
            values = reader(tensor(items.indices), tensor(items.offsets.copy()), values)
        else:
            values = reader(values, run)
        return run.dropout(values, self.dropout)


def _reader(coding: Coding, size: int) -> Embedding | SparseProjection | Unchanged:
    if isinstance(coding, Tokens):
        return Embedding(coding, size)
    if isinstance(coding, Numbers):
        return Unchanged(len(coding.mean))
    return SparseProjection(len(coding.factor), size)
