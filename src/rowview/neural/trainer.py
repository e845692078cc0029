"""Gradient descent on a network, a pass at a time."""

import copy
from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from rowview.compute.kernels import Array
from rowview.neural.examples import Examples
from rowview.neural.network import Network


class Trainer:
    """AdamW at a constant rate. The result of a pass is the mean of the weights along it.

    That mean has far less noise than the last weights, as if the rate had been lowered, so there
    is no schedule to tune and training can stop after any pass.

    Args:
        outputs_per_step: The outputs in a typical minibatch. Dividing every loss by this one number
            gives all outputs the same say, whatever minibatch they fall in.
        steps_per_pass: About how many minibatches a pass has.
    """

    def __init__(
        self,
        network: Network,
        *,
        learning_rate: float,
        decay: float,
        max_grad_norm: float | None,
        outputs_per_step: float,
        steps_per_pass: int,
        seed: int,
    ) -> None:
        self.network, self.averaged = network, copy.deepcopy(network).requires_grad_(False)
        tables = [m.weight for m in network.modules() if getattr(m, "sparse", False)]
        dense = [p for p in network.parameters() if not any(p is each for each in tables)]
        self._dense = _AdamW(dense, learning_rate, decay, max_grad_norm)
        self._sparse = torch.optim.SparseAdam(tables, learning_rate) if tables else None
        self._pairs = list(zip(self.averaged.parameters(), network.parameters(), strict=True))
        self._scale = dense[0].new_tensor(1 / outputs_per_step)
        self._sample_every = max(steps_per_pass // 32, 4)
        self._random = torch.Generator(dense[0].device).manual_seed(seed)

    def train(
        self, minibatches: Iterable[Examples], report: Callable[[Array], None] | None = None
    ) -> float:
        """Make one pass, leave its result in `averaged`, and give its mean loss.

        `report` hears the loss of each output of a minibatch, before the next is drawn.
        """
        loss, weight, samples = 0.0, 0.0, 0
        for step, examples in enumerate(minibatches, 1):
            losses, total, count = _weighed(self.network, examples, self._random)
            total.backward(self._scale)
            self._dense.step()
            if self._sparse is not None:
                self._sparse.step()
                self._sparse.zero_grad()
            loss += total.item()
            weight += count
            if report is not None:
                report(losses.detach().cpu().numpy())
            if step % self._sample_every == 0:
                samples += 1
                self._average(samples)
        self._average(samples + 1)
        return loss / weight

    @torch.no_grad()
    def restart_from(self, weights: Mapping[str, Array]) -> None:
        for name, parameter in self.network.named_parameters():
            parameter.copy_(torch.from_numpy(weights[name]))

    @torch.no_grad()
    def _average(self, samples: int) -> None:
        """Sample k has the weight k, as the first pass starts far from where it ends."""
        for mean, now in self._pairs:
            mean.lerp_(now, 2 / (samples + 1))


class _AdamW:
    """torch's fused update, without its Optimizer, which is slow to load and to call."""

    def __init__(
        self, parameters: list[Tensor], rate: float, decay: float, max_grad_norm: float | None
    ) -> None:
        self._parameters, self._max_grad_norm = parameters, max_grad_norm
        self._moments = [[torch.zeros_like(p) for p in parameters] for _ in range(2)]
        self._steps = [p.new_zeros(()) for p in parameters]
        self._options = {
            "lr": rate,
            "weight_decay": decay,
            "beta1": 0.9,
            "beta2": 0.999,
            "eps": 1e-8,
        }

    @torch.no_grad()
    def step(self) -> None:
        gradients, divisor = [], None
        for p in self._parameters:  # one has no gradient if no row of the minibatch used it
            gradients.append(torch.zeros_like(p) if p.grad is None else p.grad)
            p.grad = None
        if self._max_grad_norm is not None:
            norm = nn.utils.get_total_norm(gradients, foreach=True)
            divisor = (norm / self._max_grad_norm).clamp(min=1)
        state = *self._moments, [], self._steps
        adamw(
            self._parameters, gradients, *state,
            fused=True, grad_scale=divisor, amsgrad=False, maximize=False, **self._options,
        )  # fmt: skip


@torch.inference_mode()
def mean_loss(network: Network, minibatches: Iterable[Examples]) -> float:
    """The weighted mean over outputs, without dropout or noise."""
    sums = [_weighed(network, examples, None)[1:] for examples in minibatches]
    return sum(total.item() for total, _ in sums) / sum(count for _, count in sums)


def _weighed(
    network: Network, examples: Examples, random: torch.Generator | None
) -> tuple[Tensor, Tensor, float]:
    """Each output's loss, their weighted sum, and the sum of the weights."""
    losses, layout = network.losses(examples, random)
    if (weights := examples.weights) is None:
        return losses, losses.sum(), len(losses)
    if layout is not None:
        weights = weights.repeat(layout.lengths)
    return losses, losses @ torch.from_numpy(weights).to(losses), float(weights.sum())
