"""The witness of the Sinkhorn divergence (Feydy et al., AISTATS 2019)."""

import math

import torch
from torch import Tensor

from mmdgen.errors import InputError, require_positive
from mmdgen.heads.base import Head, Witness, others_weight
from mmdgen.sums.distances import robust_centre


class Sinkhorn(Head):
    """The witness of the Sinkhorn divergence (entropic optimal transport) for the cost ``|x - y|² / 2``.

    Its gradient at a point is the mean of the particles minus the mean of the data, each weighted by the mass that
    the point is transported to. Unlike the MMD heads, it holds whole ``(n, m)`` matrices in memory.

    Args:
        epsilon: The blur. A transport plan is ``exp(-|x - y|² / epsilon)``, normalised by rows and by columns.
            A large value matches only the samples' means.
        iterations: Sinkhorn iterations, each of which normalises the rows and the columns once.
        leave_out: In a flow, transport no particle to itself.
    """

    def __init__(self, epsilon: float = 0.03, iterations: int = 5, leave_out: bool = False) -> None:
        super().__init__()
        require_positive(epsilon=epsilon, iterations=iterations)
        self.epsilon, self.iterations, self.leave_out = epsilon, iterations, leave_out

    def weighted_witness(self, x: Tensor, y: Tensor, x_weights: Tensor | None, y_weights: Tensor | None) -> Witness:
        if self.leave_out and x.shape[-2] < 2:
            raise InputError("leave_out needs at least 2 particles.")
        if self.leave_out and x_weights is not None:
            others_weight(x_weights, "leave_out")
        return _SinkhornWitness(self, x, y, x_weights, y_weights)


class _SinkhornWitness(Witness):
    def __init__(
        self, head: Sinkhorn, x: Tensor, y: Tensor, x_weights: Tensor | None, y_weights: Tensor | None
    ) -> None:
        super().__init__(x)
        self.head, self.centre = head, robust_centre(y)
        self.x, self.y = x - self.centre, y - self.centre
        self.log_x, self.log_y = _log_row(x_weights, x), _log_row(y_weights, y)

    def _logits(self, z: Tensor, points: Tensor, skip_own: bool = False) -> Tensor:
        sq_dist = z.square().sum(-1)[..., None] + points.square().sum(-1)[..., None, :] - 2 * z @ points.mT
        if skip_own:
            sq_dist.diagonal(0, -2, -1).fill_(math.inf)
        return sq_dist / -self.head.epsilon

    def _plans(self, z: Tensor, skip_own: bool) -> tuple[Tensor, Tensor]:
        """The log weights that each query gives to the particles and to the data."""
        within, across = self._logits(self.x, self.x, skip_own), self._logits(self.x, self.y)
        own, other = torch.zeros_like(within[..., :1, :]), torch.zeros_like(across[..., :1, :])
        for _ in range(self.head.iterations):
            # Transport of the particles to themselves is symmetric, so averaging the potentials converges fast.
            own = (own - _log_mean_exp(within + (own + self.log_x), -1).mT) / 2
            rows = self.log_x.mT - _log_mean_exp(across + (other + self.log_y), -1)
            other = -_log_mean_exp(across + rows, -2)
        z = z - self.centre
        return self._logits(z, self.x, skip_own) + (own + self.log_x), self._logits(z, self.y) + (other + self.log_y)

    def _value(self, z: Tensor) -> Tensor:
        to_particles, to_data = self._plans(z, skip_own=False)
        return self.head.epsilon / 2 * (_log_mean_exp(to_particles, -1) - _log_mean_exp(to_data, -1))[..., 0]

    def _gradient(self, z: Tensor, skip_own: bool = False) -> Tensor:
        to_particles, to_data = self._plans(z, skip_own)
        return _weights(to_particles) @ self.x - _weights(to_data) @ self.y

    def _force(self, offset: Tensor | None) -> Tensor:
        return self._gradient(self._shifted(offset), self.head.leave_out)


_NEGLIGIBLE = -60.0  # weights further below the largest would be denormal, which is slow


def _log_row(weights: Tensor | None, sample: Tensor) -> Tensor:
    """The logarithms of a sample's weights, as a row. A weight of 0 gets no gradient, in place of NaN."""
    if weights is None:
        return sample.new_zeros(1, 1)
    absent = weights == 0
    return weights.masked_fill(absent, 1).log().masked_fill(absent, -math.inf)[..., None, :]


def _log_mean_exp(logits: Tensor, dim: int) -> Tensor:
    top = logits.detach().amax(dim, keepdim=True)
    return (logits - top).clamp_min(_NEGLIGIBLE).exp().mean(dim, keepdim=True).log() + top


def _weights(logits: Tensor) -> Tensor:
    return (logits - logits.amax(-1, keepdim=True)).clamp_min_(_NEGLIGIBLE).softmax(-1)
