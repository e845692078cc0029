"""Beam search through a decoder. A beam of one is greedy decoding."""

import numpy as np
import torch
from torch import Tensor

from rowview.compute.kernels import Array
from rowview.neural.layout import Layout, Memory, Pass
from rowview.neural.network import Encoded, Network


def beam_search(
    network: Network, encoded: Encoded, width: int, limits: Array, end: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The likeliest outputs found for each row, as (rows, longest), their count and their ln p.

    A candidate is finished once it has given `end`, which is counted, or reached its row's limit.
    """
    decoder, layout = network.decoder, encoded.run.layout
    assert decoder is not None
    rows, classes = layout.rows, network.head.size
    memory: Memory = dict(encoded.run.memory or {})
    memory.pop(decoder, None)
    run = Pass(Layout.single_steps(rows * width, layout.device), memory=memory)
    guides = layout.pad(encoded.values) if network.aligned else encoded.values[None]
    limit = layout.tensor(np.repeat(limits, width))
    first_of_row = layout.tensor(np.arange(rows) * width)

    # Candidates are laid out row by row. All but each row's first start out impossible.
    scores = layout.tensor(np.tile(_only_first(width), rows))
    previous = torch.full_like(limit, decoder.first(encoded.run))
    lengths, finished = torch.zeros_like(limit), limit == 0
    outputs = limit.new_zeros(rows * width, 0)
    unchanged = layout.tensor(_only_first(classes))
    while not (finished | scores.isinf()).all():
        guide = guides[outputs.shape[1] if network.aligned else 0].repeat_interleave(width, dim=0)
        hidden = decoder(previous, guide, encoded.source, run)
        gains = network.head.log_probabilities(hidden, run)
        if end is not None:
            gains[:, decoder.embedding.unknown] = -torch.inf  # it has no value to write
        totals = scores[:, None] + torch.where(finished[:, None], unchanged, gains)
        scores, chosen = totals.view(rows, -1).topk(width, dim=1)
        parents = (first_of_row[:, None] + chosen // classes).flatten()
        scores, previous = scores.flatten(), (chosen % classes).flatten()

        for part, state in memory.items():
            memory[part] = tuple(tensor.index_select(1, parents) for tensor in state)
        outputs = torch.cat([outputs[parents], previous[:, None]], dim=1)
        lengths = lengths[parents] + ~finished[parents]
        finished = (
            finished[parents] | (lengths == limit) | (previous == (-1 if end is None else end))
        )
        # A score can only fall, so a row is settled once its best candidate is finished.
        finished |= finished[first_of_row].repeat_interleave(width)
    return outputs[first_of_row], lengths[first_of_row], scores[first_of_row]


def _only_first(count: int) -> Array:
    """The logarithms of a distribution that is sure of its first value."""
    return np.where(np.arange(count) == 0, 0, -np.inf).astype(np.float32)
