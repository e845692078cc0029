"""The end of a network: what turns hidden vectors into a loss, and into predictions."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rowview.compute.kernels import Array
from rowview.neural.layout import Pass


class Head(nn.Module):
    """Scores `size` classes or numbers. A head for classes also has `log_probabilities`."""

    def __init__(self, inputs: int, size: int, outputs: int | None = None) -> None:
        super().__init__()
        self.size, self.output = size, nn.Linear(inputs, outputs or size)

    def loss(self, hidden: Tensor, target: Tensor, run: Pass) -> Tensor:
        """The loss at each step. Outside training, that of a class is exactly -ln p."""
        return functional.nll_loss(self.log_probabilities(hidden, run), target, reduction="none")

    def log_probabilities(self, hidden: Tensor, run: Pass) -> Tensor:
        """(steps, size), normalized."""
        return self.output(hidden).log_softmax(dim=1)

    def best(self, hidden: Tensor, run: Pass) -> Tensor:
        """The likeliest class at each step."""
        return self.log_probabilities(hidden, run).argmax(dim=1)


class Softmax(Head):
    """p = softmax(Wh + b)."""


class Logistic(Head):
    """Each class against the rest, or one output for two classes."""

    def __init__(self, inputs: int, size: int) -> None:
        super().__init__(inputs, size, outputs=1 if size == 2 else size)

    def loss(self, hidden: Tensor, target: Tensor, run: Pass) -> Tensor:
        if run.random is None or self.size == 2:
            return super().loss(hidden, target, run)
        truth = functional.one_hot(target, self.size).to(hidden.dtype)
        scores = self.output(hidden)
        return functional.binary_cross_entropy_with_logits(scores, truth, reduction="none").sum(1)

    def log_probabilities(self, hidden: Tensor, run: Pass) -> Tensor:
        scores = self.output(hidden)
        scores = torch.cat([-scores, scores], dim=1) if self.size == 2 else scores
        return functional.logsigmoid(scores).log_softmax(dim=1)


class SquaredError(Head):
    """The mean of (y - Wh - b)² over the outputs. One whose y is NaN adds nothing."""

    def loss(self, hidden: Tensor, target: Tensor, run: Pass) -> Tensor:
        guess = self.output(hidden)
        target = torch.where(target.isnan(), guess.detach(), target)
        return functional.mse_loss(guess, target, reduction="none").mean(dim=1)


class ClassSoftmax(Head):
    """p(word) = p(its class) p(word | its class). A loss needs only one class's words scored.

    `output` holds the words class by class, so that each class is one slice of it.
    """

    class_of_word: Tensor
    place: Tensor
    place_in_class: Tensor

    def __init__(self, inputs: int, classes: Array) -> None:
        super().__init__(inputs, len(classes))
        _, classes, sizes = np.unique(classes, return_inverse=True, return_counts=True)
        self.sizes = sizes.tolist()
        self.classes = nn.Linear(inputs, len(sizes))
        place = np.argsort(np.argsort(classes, kind="stable"))
        starts = np.cumsum(sizes) - sizes
        constants(self, class_of_word=classes, place=place, place_in_class=place - starts[classes])

    def loss(self, hidden: Tensor, target: Tensor, run: Pass) -> Tensor:
        classes = self.class_of_word[target]
        order = classes.argsort(stable=True)
        counts = classes.bincount(minlength=len(self.sizes)).tolist()
        # The gradient of a split is one concatenation. That of each slice would be a whole matrix.
        groups = zip(
            hidden.index_select(0, order).split(counts),
            self.place_in_class[target[order]].split(counts),
            self.output.weight.split(self.sizes),
            self.output.bias.split(self.sizes),
            strict=True,
        )
        within = [
            functional.cross_entropy(functional.linear(h, weight, bias), words, reduction="none")
            if len(words) and len(bias) > 1
            else h.new_zeros(len(words))
            for h, words, weight, bias in groups
        ]
        between = functional.cross_entropy(self.classes(hidden), classes, reduction="none")
        return between.index_add(0, order, torch.cat(within))

    def log_probabilities(self, hidden: Tensor, run: Pass) -> Tensor:
        within = [part.log_softmax(dim=1) for part in self.output(hidden).split(self.sizes, dim=1)]
        between = self.classes(hidden).log_softmax(dim=1)
        return torch.cat(within, dim=1)[:, self.place] + between[:, self.class_of_word]


class NoiseContrastive(Head):
    """Learns to tell the target from `samples` words, drawn for a minibatch by their frequency q.

    A word's score is s = wh + b + ln q, so that an untrained head is already normalized. With
    d = s - ln(samples q), the loss is -ln sigmoid(d(target)) - Σ ln sigmoid(-d(noise)).
    """

    frequency: Tensor

    def __init__(self, inputs: int, counts: Array, samples: int) -> None:
        super().__init__(inputs, len(counts))
        self.samples = samples
        smoothed = np.maximum(counts, 1)
        constants(self, frequency=(smoothed / smoothed.sum()).astype(np.float32))

    def loss(self, hidden: Tensor, target: Tensor, run: Pass) -> Tensor:
        if run.random is None:
            return super().loss(hidden, target, run)
        noise = torch.multinomial(self.frequency, self.samples, True, generator=run.random)
        words, sizes = torch.cat([target, noise]), [len(target), self.samples]
        weight, noise_weight = self.output.weight.index_select(0, words).split(sizes)
        bias, noise_bias = (self.output.bias[words] - math.log(self.samples)).split(sizes)
        real, fake = (hidden * weight).sum(dim=1) + bias, hidden @ noise_weight.T + noise_bias
        return functional.softplus(-real) + functional.softplus(fake).sum(dim=1)

    def log_probabilities(self, hidden: Tensor, run: Pass) -> Tensor:
        return (self.output(hidden) + self.frequency.log()).log_softmax(dim=1)


def constants(module: nn.Module, **arrays: Array) -> None:
    """Tensors that follow a module to its device, and are not among its saved weights."""
    for name, array in arrays.items():
        module.register_buffer(name, torch.from_numpy(array), persistent=False)
