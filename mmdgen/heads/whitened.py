"""A witness in fixed random features, which are whitened by the data's covariance."""

from collections.abc import Iterable

import torch
from torch import Tensor

from mmdgen.devices import has_fast_bfloat16
from mmdgen.errors import InputError, require_positive, require_share
from mmdgen.heads.base import Head, Witness, combine
from mmdgen.sums.distances import moved_like

_INPUT_RIDGE = 0.05  # for whitening the points before the random layer, as a share of their mean variance


class Whitened(Head):
    """A witness in fixed random ReLU features: ``f(z) = phi(z) . (C + ridge)^-1 (mean phi(x) - mean phi(y))``.

    `fit` computes the mean and the covariance ``C`` of the data's features once, so a step never reads the data.
    The particles' mean is an exponential moving average over the steps. Whitening makes a rare pattern count as
    much as a common one, as in the de-regularised MMD flow of Chen et al. (2024).

    Unlike other heads, it pools all leading dimensions into one problem. In a flow of your own,
    it fits itself to the first step's data unless `fit` has been called.

    Args:
        num_features: The size of ``phi``. The cost of `fit` is cubic in this, and that of a step linear.
        decay: The share of the moving average that a step keeps.
        ridge: Added to the diagonal of ``C``, relative to its mean eigenvalue.
        balance: In a flow, scale the gradient to a root-mean-square length of 1.
        bfloat16: Multiply in that type on devices that are several times faster in it. It suits features that come
            from a network in mixed precision, which are no more exact.
    """

    needs_data = False

    weight: Tensor
    bias: Tensor
    data_mean: Tensor
    precision: Tensor
    running_mean: Tensor
    observed: Tensor

    def __init__(
        self,
        num_features: int = 768,
        decay: float = 0.8,
        ridge: float = 0.05,
        balance: bool = False,
        bfloat16: bool = False,
    ) -> None:
        super().__init__()
        require_positive(num_features=num_features, ridge=ridge)
        require_share(decay=decay)
        self.num_features, self.decay, self.ridge, self.balance = num_features, decay, ridge, balance
        self.may_round = bfloat16
        for name in ("weight", "bias", "data_mean", "precision", "running_mean", "observed"):
            self.register_buffer(name, torch.empty(0))

    @torch.no_grad()
    def fit(self, y: Tensor) -> None:
        points = y.flatten(0, -2)
        centre, covariance = _moments(_chunks(points))
        if not covariance.trace() > 0:
            raise InputError("the Whitened head needs data that varies, but all the real features are equal.")
        drawn = torch.randn(points.shape[1], self.num_features, dtype=torch.float64)
        weight = _inverse(covariance, _INPUT_RIDGE, power=0.5) @ drawn
        weight /= ((covariance @ weight) * weight).sum(0).sqrt()  # each feature's input has unit variance
        bias = 0.5 * torch.randn(self.num_features, dtype=torch.float64) - centre @ weight
        self.weight, self.bias = moved_like(weight, points), moved_like(bias, points)
        mean, covariance = _moments(self.features(part).to(part) for part in _chunks(points))
        self.data_mean = moved_like(mean, points)
        self.precision = moved_like(_inverse(covariance, self.ridge, power=1), points)
        self.running_mean, self.observed = torch.zeros_like(self.data_mean), points.new_zeros(())

    @torch.no_grad()
    def observe(self, x: Tensor, y: Tensor, labels: Tensor | None = None) -> None:
        if not self.weight.numel():
            self.fit(y)
        points = x.flatten(0, -2)
        mean = torch.stack([self.features(part).sum(0, dtype=x.dtype) for part in _chunks(points)]).sum(0) / len(points)
        share = (1 / (self.observed + 1)).clamp_min(1 - self.decay)  # at first, a plain average
        finite = mean.isfinite().all()  # one bad step must not spoil all later ones
        self.running_mean.copy_(torch.where(finite, self.running_mean.lerp(mean, share), self.running_mean))
        self.observed.add_(finite)

    def features(self, z: Tensor) -> Tensor:
        """Map points ``(..., d)`` to their random ReLU features ``phi``, ``(..., num_features)``."""
        if self.may_round and has_fast_bfloat16(z.device):
            z = z.bfloat16()
        return torch.nn.functional.linear(z, self.weight.T.to(z.dtype), self.bias.to(z.dtype)).relu_()

    def witness(self, x: Tensor, y: Tensor) -> Witness:
        if not self.weight.numel():
            raise InputError("the Whitened head has seen nothing yet. Use it in a flow, or call observe(x, y) first.")
        return _WhitenedWitness(self, x)


class _WhitenedWitness(Witness):
    def __init__(self, head: Whitened, x: Tensor) -> None:
        super().__init__(x)
        self.head, self.coefficients = head, head.precision @ (head.running_mean - head.data_mean)

    def _value(self, z: Tensor) -> Tensor:
        return self.head.features(z).to(z) @ self.coefficients

    def _gradient(self, z: Tensor) -> Tensor:
        slopes = self.coefficients[:, None] * self.head.weight.T
        active = (self.head.features(part).sign_() for part in _chunks(z.flatten(0, -2)))
        return torch.cat([each @ slopes.to(each) for each in active]).to(z).view(z.shape)

    def _force(self, offset: Tensor | None) -> Tensor:
        force = self._gradient(self._shifted(offset))
        return combine([1.0], [force.flatten(0, -2)], self.head.balance).view(force.shape)


def _chunks(points: Tensor) -> tuple[Tensor, ...]:
    """Split points ``(n, d)`` into pieces whose features fit a CPU's cache, or are enough to keep a GPU busy."""
    return points.split(1024 if points.is_cpu else 2**17)


def _moments(chunks: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """The mean and the covariance of some rows, in float64 on the CPU."""
    count, origin, sums, products = 0, None, [], []
    for chunk in chunks:
        origin = chunk.mean(0) if origin is None else origin  # near the mean, so that nothing cancels
        centred = chunk - origin
        count += len(chunk)
        sums.append(centred.sum(0).cpu().double())
        products.append((centred.T @ centred).cpu().double())
    assert origin is not None
    shift = torch.stack(sums).sum(0) / count
    return origin.cpu().double() + shift, torch.stack(products).sum(0) / count - shift[:, None] * shift


def _inverse(covariance: Tensor, ridge: float, power: float) -> Tensor:
    variances, axes = torch.linalg.eigh(covariance)
    return (axes * (variances.clamp_min(0) + ridge * variances.mean()) ** -power) @ axes.T
