"""The student-teacher network's neurons, as a feature map."""

import torch
from torch import Tensor

from mmdgen.heads import FeatureMap


class Neurons(FeatureMap):
    """``psi_z(x) = exp(-s² / 4)`` with ``s = a . relu(W z)``, for a particle ``x = (W, a)`` and an input ``z``.

    A network is the mean of ``psi_z`` over its particles, so the MMD² between two sets of particles
    is the squared error between their networks. Drawing features is drawing a batch of inputs.

    Args:
        inputs: The training inputs ``(count, dim)``. They are reshuffled each epoch.
        hidden: The rows of ``W``.
    """

    def __init__(self, inputs: Tensor, hidden: int = 3) -> None:
        super().__init__()
        self.inputs, self.hidden = inputs, hidden
        self.batches: list[Tensor] = []

    def draw(self, count: int, like: Tensor) -> Tensor:
        if not self.batches:
            self.batches.extend(self.inputs[torch.randperm(len(self.inputs))].split(count))
        return self.batches.pop()

    def forward(self, z: Tensor, drawn: Tensor) -> Tensor:
        return self._layers(z, drawn)[2].square().mul(-0.25).exp()

    def gradient(self, z: Tensor, drawn: Tensor, coefficients: Tensor) -> Tensor:
        a, active, s = self._layers(z, drawn)
        slope = _slope(s).mul_(coefficients)[..., None, :]
        by_a = (active * slope).sum(-1)
        return torch.cat([(active.sign_().mul_(slope) @ drawn * a).flatten(-2), by_a], dim=-1)

    def gram(self, z: Tensor, drawn: Tensor) -> Tensor:
        a, active, s = self._layers(z, drawn)
        slope = _slope(s)[..., None, :]
        by_a, by_w = (active * slope).flatten(-3, -2), (active.sign() * slope * a).flatten(-3, -2)
        return by_a.mT @ by_a + (by_w.mT @ by_w) * (drawn @ drawn.T)

    def _layers(self, z: Tensor, drawn: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        w, a = z[..., : -self.hidden].unflatten(-1, (self.hidden, -1)), z[..., -self.hidden :, None]
        active = (w.contiguous() @ drawn.T).relu_()
        return a, active, (a * active).sum(-2)


def _slope(s: Tensor) -> Tensor:
    return s.square().mul_(-0.25).exp_().mul_(s).mul_(-0.5)
