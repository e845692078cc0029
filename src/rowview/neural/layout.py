"""How the steps of a minibatch are arranged, and what one pass over them carries along.

Every part of a network maps a flat (steps, width) tensor to another, with each row's steps side by
side as in Arrow. Only the parts that look along a sequence pad it, and they unpad their result.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

from rowview.compute.kernels import Array

Memory: TypeAlias = dict[Any, tuple[Tensor, ...]]
"""What each part remembers of earlier steps, as tensors shaped (any, rows, width)."""


class Layout:
    """Row i holds the steps from `offsets[i]` up to `offsets[i + 1]`."""

    def __init__(self, offsets: Array, device: torch.device) -> None:
        self.offsets, self.device = offsets, device
        self.lengths = offsets[1:] - offsets[:-1]
        self.rows = len(self.lengths)

    @classmethod
    def single_steps(cls, rows: int, device: torch.device) -> Self:
        return cls(np.arange(rows + 1), device)

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max(initial=1))

    @cached_property
    def row_of_step(self) -> Tensor:
        return self.tensor(np.repeat(np.arange(self.rows), self.lengths))

    @cached_property
    def position(self) -> Tensor:
        """How many steps of its row come before each step."""
        starts = np.repeat(self.offsets[:-1], self.lengths)
        return self.tensor(np.arange(len(starts)) - starts)

    @cached_property
    def remaining(self) -> Tensor:
        """How many steps of its row come after each step."""
        return self.tensor(self.lengths - 1)[self.row_of_step] - self.position

    def pad(self, flat: Tensor, *, backward: bool = False) -> Tensor:
        """(steps, ...) as (longest, rows, ...). Zeros follow a row's steps, in either direction."""
        padded = flat.new_zeros(self.longest * self.rows, *flat.shape[1:])
        padded.index_copy_(0, self._places(backward), flat)
        return padded.unflatten(0, (self.longest, self.rows))

    def unpad(self, padded: Tensor, *, backward: bool = False) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._places(backward))

    def spread(self, of_rows: Tensor) -> Tensor:
        """Each row's value at every one of its steps."""
        return of_rows.index_select(0, self.row_of_step)

    def total(self, flat: Tensor) -> Tensor:
        """The sum over each row's steps."""
        return flat.new_zeros(self.rows, *flat.shape[1:]).index_add_(0, self.row_of_step, flat)

    def previous(self, flat: Tensor, first: int) -> Tensor:
        """The id at the step before, which is `first` where a row starts."""
        return flat.roll(1).masked_fill(self.position == 0, first)

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _places(self, backward: bool) -> Tensor:
        return (self.remaining if backward else self.position) * self.rows + self.row_of_step


@dataclass(frozen=True)
class Pass:
    """One pass through a network. Modules hold no state of their own, so threads can share them.

    Attributes:
        layout: The steps of each row.
        random: The source of dropout and noise while training, and otherwise None.
        memory: Read and updated, if the rows go on from an earlier pass. They must then be equally
            long.
    """

    layout: Layout
    random: torch.Generator | None = None
    memory: Memory | None = None

    def recall(self, part: object) -> tuple[Tensor, ...] | None:
        return None if self.memory is None else self.memory.get(part)

    def remember(self, part: object, *state: Tensor) -> None:
        if self.memory is not None and self.layout.lengths.any():
            self.memory[part] = state

    def uniform(self, shape: torch.Size) -> Tensor:
        return torch.rand(shape, generator=self.random, device=self.layout.device)

    def dropout(self, values: Tensor, rate: float) -> Tensor:
        # torch's own dropout draws from the global generator.
        if self.random is None or not rate:
            return values
        return values * self.uniform(values.shape).ge_(rate).div_(1 - rate)
