"""A witness of means and covariances, whose gradient is that of the Fréchet distance."""

import torch
from torch import Tensor

from mmdgen.errors import InputError, require_positive, require_share
from mmdgen.heads.base import Head, Witness, combine
from mmdgen.sums.distances import moved_like


class Frechet(Head):
    """The witness of a quadratic kernel, scaled so that its MMD² is the Fréchet distance of two nearby laws.

    On the data's principal axes, with variances ``v``, it is ``f(z) = z . dm + sum z_i z_j dC_ij / (2 (v_i + v_j))``,
    where ``dm`` and ``dC`` are the particles' mean and covariance less the data's. Both are exponential moving
    averages over the steps, so it sees a lack of variety that no single batch shows. It is blind to all else, so use
    it beside `Exact`.

    It pools the problems along the first of several leading dimensions, and keeps those along the others apart.
    In a flow of your own, it fits itself to the first step's data unless `fit` has been called.

    Args:
        decay: The share of the moving averages that a step keeps.
        whiten: From 0 to 1. First divide each axis by its deviation to this power, so that minor ones count for more.
        ridge: Added to each variance, relative to their mean.
        balance: In a flow, scale the gradient to a root-mean-square length of 1.
    """

    centre: Tensor
    axes: Tensor
    variances: Tensor
    mean_gap: Tensor
    covariance_gap: Tensor
    observed: Tensor

    def __init__(self, decay: float = 0.95, whiten: float = 0.0, ridge: float = 0.05, balance: bool = False) -> None:
        super().__init__()
        require_share(decay=decay)
        require_positive(ridge=ridge)
        if not 0 <= whiten <= 1:
            raise InputError(f"whiten must be from 0 to 1, but is {whiten}.")
        self.decay, self.whiten, self.ridge, self.balance = decay, whiten, ridge, balance
        for name in ("centre", "axes", "variances", "mean_gap", "covariance_gap", "observed"):
            self.register_buffer(name, torch.empty(0))

    @torch.no_grad()
    def fit(self, y: Tensor) -> None:
        points = _pooled(y)
        self.centre = points.mean(1, keepdim=True)
        variances, axes = torch.linalg.eigh(_second_moments(points - self.centre).cpu().double())
        if not variances.max() > 0:
            raise InputError("the Frechet head needs data that varies, but all the real features are equal.")
        variances = variances.clamp_min(0) + self.ridge * variances.mean()
        self.axes = moved_like(axes * variances[:, None] ** (-self.whiten / 2), points)
        self.variances = moved_like(variances ** (1 - self.whiten), points)
        self.mean_gap, self.covariance_gap = torch.zeros_like(self.centre), torch.zeros_like(self.axes)
        self.observed = points.new_zeros(())

    @torch.no_grad()
    def observe(self, x: Tensor, y: Tensor, labels: Tensor | None = None) -> None:
        if not self.axes.numel():
            self.fit(y)
        # The step's own data is subtracted, and not all of it, so that the luck of which classes it drew cancels.
        x, y = _pooled(x) - self.centre, _pooled(y) - self.centre
        gaps = x.mean(1, keepdim=True) - y.mean(1, keepdim=True), _second_moments(x) - _second_moments(y)
        finite = gaps[1].sum().isfinite()  # one bad step must not spoil all later ones
        share = (1 / (self.observed + 1)).clamp_min(1 - self.decay) * finite  # at first, a plain average
        for kept, gap in zip((self.mean_gap, self.covariance_gap), gaps):
            kept.lerp_(gap.nan_to_num_(), share)
        self.observed.add_(finite)

    def witness(self, x: Tensor, y: Tensor) -> Witness:
        if not self.axes.numel():
            raise InputError("the Frechet head has seen nothing yet. Use it in a flow, or call observe(x, y) first.")
        return _FrechetWitness(self, x)


class _FrechetWitness(Witness):
    def __init__(self, head: Frechet, x: Tensor) -> None:
        super().__init__(x)
        self.head, self.slope = head, head.mean_gap @ head.axes
        gap = head.covariance_gap - head.mean_gap.mT * head.mean_gap
        self.curvature = head.axes.mT @ gap @ head.axes / (head.variances[:, :, None] + head.variances[:, None])

    def _value(self, z: Tensor) -> Tensor:
        on_axes = self._on_axes(z)
        return _unpooled((on_axes * (self.slope + on_axes @ self.curvature / 2)).sum(-1, keepdim=True), z)[..., 0]

    def _gradient(self, z: Tensor) -> Tensor:
        return _unpooled(self._pooled_gradient(z), z)

    def _force(self, offset: Tensor | None) -> Tensor:
        force = self._pooled_gradient(self._shifted(offset))
        return _unpooled(combine([1.0], [force], self.head.balance), self.particles)

    def _pooled_gradient(self, z: Tensor) -> Tensor:
        return torch.baddbmm(self.slope, self._on_axes(z), self.curvature) @ self.head.axes.mT

    def _on_axes(self, z: Tensor) -> Tensor:
        return (_pooled(z) - (self.head.centre + self.head.mean_gap)) @ self.head.axes


def _pooled(points: Tensor) -> Tensor:
    """Reshape points ``(problems, ..., n, d)``, or just ``(n, d)``, to ``(groups, problems * n, d)``."""
    if points.ndim == 2:
        return points[None]
    return points.movedim(0, -3).reshape(-1, len(points) * points.shape[-2], points.shape[-1])


def _unpooled(values: Tensor, like: Tensor) -> Tensor:
    if like.ndim == 2:
        return values[0]
    return values.view(*like.shape[1:-2], len(like), like.shape[-2], -1).movedim(-3, 0)


def _second_moments(points: Tensor) -> Tensor:
    return points.mT @ points / points.shape[1]
