"""The student network in the code of Arbel et al. Its second layer is dense, so its neurons are not particles."""

import torch
from torch import Tensor


class DenseStudent:
    """The network ``z -> mean_i exp(-s_i² / 4)`` with ``s = A relu(W z)``, for dense matrices ``A`` and ``W``.

    Args:
        outputs: The length of ``s``, which stands for the number of particles.
        hidden: Hidden units for each output, so ``W`` has ``outputs * hidden`` rows.
    """

    def __init__(self, dim: int, outputs: int, hidden: int, device: torch.device | None = None) -> None:
        shapes = (outputs * hidden, dim), (outputs, outputs * hidden)
        self.weights = [(torch.randn(shape) + 0.001).to(device) for shape in shapes]

    def __call__(self, inputs: Tensor) -> Tensor:
        return _layers(self.weights, inputs)[2].mean(1)

    def step(self, inputs: Tensor, targets: Tensor, step_size: float, beta: float) -> None:
        """One step of the noisy flow: residuals at the clean weights, times the outputs' gradients at noised ones."""
        noised = [torch.randn_like(w).mul_(beta).add_(w) for w in self.weights] if beta else self.weights
        active, sums, responses = _layers(noised, inputs)
        residuals = (self(inputs) if beta else responses.mean(1)) - targets
        slopes = (sums * responses).mul_(residuals[:, None] / (-2 * len(inputs)))
        by_first = (slopes @ noised[1]).mul_(active.sign()).T @ inputs
        self.weights[0].sub_(by_first, alpha=step_size)
        self.weights[1].addmm_(slopes.T, active, alpha=-step_size)


def _layers(weights: list[Tensor], inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    active = (inputs @ weights[0].T).relu_()
    sums = active @ weights[1].T
    return active, sums, (sums.square() / -4).clamp_min_(-60).exp_()  # smaller results would be denormal, and slow
