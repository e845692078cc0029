"""A linear-chain conditional random field, as a head."""

import torch
from torch import Tensor, nn

from rowview.neural.heads import Head
from rowview.neural.layout import Layout, Pass


class CRF(Head):
    """p(path) ∝ exp(first[y₁] + Σ emission[t, yₜ] + Σ transitions[yₜ₋₁, yₜ] + last[yₙ])."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__(inputs, size)
        self.transitions = nn.Parameter(torch.empty(size, size))
        self.first, self.last = nn.Parameter(torch.empty(size)), nn.Parameter(torch.empty(size))

    def loss(self, hidden: Tensor, target: Tensor, run: Pass) -> Tensor:
        """Terms that add up, over a row's steps, to -ln p(its path)."""
        layout = run.layout
        emissions = self._emissions(hidden, layout)
        partition = _path_sums(emissions, self.transitions, layout).logsumexp(dim=1)
        moves = self.transitions[layout.previous(target, 0), target] * (layout.position > 0)
        gold = emissions.gather(1, target[:, None])[:, 0] + moves
        return partition * (layout.remaining == 0) - gold

    def log_probabilities(self, hidden: Tensor, run: Pass) -> Tensor:
        """The marginal at each step."""
        emissions = self._emissions(hidden, run.layout)
        before = _path_sums(emissions, self.transitions, run.layout)
        after = _path_sums(emissions, self.transitions.T, run.layout, backward=True)
        return (before + after - emissions).log_softmax(dim=1)

    def best(self, hidden: Tensor, run: Pass) -> Tensor:
        """The Viterbi path of each row."""
        layout = run.layout
        emissions = layout.pad(self._emissions(hidden, layout))
        lengths = layout.tensor(layout.lengths)[:, None]
        stay = torch.arange(self.size, device=layout.device)
        scores, pointers = emissions[0], []
        for step in range(1, layout.longest):
            reached, pointer = (scores[:, None, :] + self.transitions.T).max(dim=2)
            scores = torch.where(step < lengths, reached + emissions[step], scores)
            pointers.append(torch.where(step < lengths, pointer, stay))
        path = [scores.argmax(dim=1, keepdim=True)]
        for pointer in reversed(pointers):
            path.append(pointer.gather(1, path[-1]))
        return layout.unpad(torch.stack(path[::-1]))[:, 0]

    def _emissions(self, hidden: Tensor, layout: Layout) -> Tensor:
        is_first, is_last = (layout.position == 0)[:, None], (layout.remaining == 0)[:, None]
        return self.output(hidden) + is_first * self.first + is_last * self.last


def _path_sums(
    emissions: Tensor, transitions: Tensor, layout: Layout, backward: bool = False
) -> Tensor:
    """At each step and tag, ln Σ exp(score) over the paths that lead there.

    Shifting by the maximum turns each step into a product of matrices.
    """
    peak = transitions.detach().max()
    odds = (transitions - peak).exp()
    first, *others = layout.pad(emissions, backward=backward).unbind()
    sums = [first]
    for emission in others:
        shift = sums[-1].detach().amax(dim=1, keepdim=True)
        sums.append(((sums[-1] - shift).exp() @ odds).log() + (shift + peak) + emission)
    return layout.unpad(torch.stack(sums), backward=backward)
