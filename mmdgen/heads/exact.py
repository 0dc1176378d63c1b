"""The exact MMD witness."""

import math

import torch
from torch import Tensor

from mmdgen.errors import InputError, require_not_negative
from mmdgen.heads.base import Head, Witness, combine, or_equal, others_weight, signed_weights
from mmdgen.kernels import Kernel, as_kernel, is_radial
from mmdgen.sums import kernel_gradient, kernel_gradients, kernel_sum, kernel_totals, slope_at_offset


class Exact(Head):
    """The MMD witness ``f(z) = mean_i k(x_i, z) - mean_j k(y_j, z)``, in quadratic time and linear memory.

    Args:
        kernel: Any kernel, or a function ``k(x, y)`` of two matrices.
        leave_out: In a flow, repel each particle by the other ``n - 1`` and not by itself, as the unbiased MMD² does.
        balance: In a flow, scale each bandwidth's gradient to a root-mean-square length of 1.
        equalise: In a flow, use the kernel ``w(a) k(a, b) w(b)`` at each bandwidth, where ``w`` is
            the particles' density to the power ``-equalise``, held fixed. Without it, a narrow
            kernel spends nearly all its force on the densest region. 0.5 suits training.
        guidance: Each problem aims at ``p + guidance * (p - all)``, where ``p`` is its own data and ``all`` that of
            all problems along the first dimension. Samples then show their class more plainly, and vary less.

    Example:
        >>> from mmdgen.kernels import Energy
        >>> witness = Exact(Energy())(torch.tensor([[0.0]]), torch.tensor([[4.0]]))
        >>> witness(torch.tensor([[1.0]])), witness.grad(torch.tensor([[1.0]]))
        (tensor([2.]), tensor([[-2.]]))
    """

    suits_conditions = True

    def __init__(
        self,
        kernel: Kernel,
        leave_out: bool = False,
        balance: bool = False,
        equalise: float = 0.0,
        guidance: float = 0.0,
    ) -> None:
        super().__init__()
        if not 0 <= equalise <= 1:
            raise InputError(f"equalise must be from 0 to 1, but is {equalise}.")
        require_not_negative(guidance=guidance)
        if guidance and equalise:
            raise InputError("guidance and equalise do not work together. Set one of them to 0.")
        self.kernel, self.leave_out, self.balance, self.equalise = as_kernel(kernel), leave_out, balance, equalise
        self.guidance = guidance

    def weighted_witness(self, x: Tensor, y: Tensor, x_weights: Tensor | None, y_weights: Tensor | None) -> Witness:
        if self.guidance and y.ndim > 2 and len(y) > 1:
            y, y_weights = _guided(y, y_weights, self.guidance)
        return _ExactWitness(self, x, y, x_weights, y_weights)


def _guided(y: Tensor, weights: Tensor | None, guidance: float) -> tuple[Tensor, Tensor]:
    """The data and signed weights, of mean 1, that stand for ``p + guidance * (p - all)`` in each problem.

    ``all`` is the first few rows of every problem, other than those of weight 0. Together they are about as many as
    one problem's rows, so the cost does not grow with the square of the number of problems.
    """
    own, each = y.shape[-2], math.ceil(y.shape[-2] / len(y))
    if weights is None:
        weights = y.new_ones(own).expand(y.shape[:-1])
        rows, row_weights = y[..., :each, :], weights[..., :each]
    else:
        first = (weights == 0).int().argsort(dim=-1, stable=True)[..., :each]
        rows, row_weights = y.take_along_dim(first[..., None], dim=-2), weights.take_along_dim(first, dim=-1)
    pool = torch.cat(rows.unbind(), dim=-2).expand(*y.shape[:-2], -1, -1)
    pool_weights = torch.cat(row_weights.unbind(), dim=-1).expand(pool.shape[:-1])
    pool_shares = pool_weights / pool_weights.sum(-1, keepdim=True)
    shares = torch.cat([(1 + guidance) / own * weights, -guidance * pool_shares], dim=-1)
    return torch.cat([y, pool], dim=-2), shares * shares.shape[-1]


class _ExactWitness(Witness):
    def __init__(self, head: Exact, x: Tensor, y: Tensor, x_weights: Tensor | None, y_weights: Tensor | None) -> None:
        super().__init__(x)
        self.head, self.n, self.points = head, x.shape[-2], torch.cat([x, y], dim=-2)
        self.x_weights, self.weights = x_weights, signed_weights(x, y, x_weights, y_weights)
        self.weighted = x_weights is not None or y_weights is not None

    def _value(self, z: Tensor) -> Tensor:
        return kernel_sum(self.head.kernel, z, self.points, self.weights)

    def _gradient(self, z: Tensor) -> Tensor:
        # A radial kernel has no gradient at distance 0, and skipping those pairs is faster.
        skip_own = z is self.particles and is_radial(self.head.kernel)
        return kernel_gradient(self.head.kernel, z, self.points, self.weights, skip_own)

    def _force(self, offset: Tensor | None) -> Tensor:
        head, n, radial = self.head, self.n, is_radial(self.head.kernel)
        if (head.leave_out or head.equalise) and n < 2:
            raise InputError("leave_out and equalise need at least 2 particles.")
        apart = head.balance or head.equalise
        terms = head.kernel.terms() if apart else [(1.0, head.kernel)]
        kernels, z = [kernel for _, kernel in terms], self._shifted(offset)
        weights, outer = self.weights.expand(len(terms), *self.weights.shape), None
        if head.equalise:
            emphasis = self._emphasis(kernels)
            weights, outer = emphasis * self.weights, emphasis[..., :n]
        if head.leave_out:
            forces = self._leaving_out(kernels, z, weights, outer)
        else:
            forces = kernel_gradients(kernels, z, self.points, weights, radial, outer)
            if radial and offset is not None:
                own = weights[..., :n] if outer is None else weights[..., :n] * outer
                for force, kernel, weight in zip(forces, kernels, own):
                    force.addcmul_(weight[..., None] * slope_at_offset(kernel, offset), offset)
        return combine([scale for scale, _ in terms], forces, head.balance) if apart else forces[0]

    def _leaving_out(self, kernels: list[Kernel], z: Tensor, weights: Tensor, outer: Tensor | None) -> Tensor:
        """The forces when each particle is repelled by the mean of the others."""
        n, stretch = self.n, self._stretch()
        if not isinstance(stretch, Tensor):  # the same for every particle, so one pass serves both samples
            weights = torch.cat([stretch * weights[..., :n], weights[..., n:]], dim=-1)
            return kernel_gradients(kernels, z, self.points, weights, True, outer)
        repulsion = kernel_gradients(kernels, z, self.particles, weights[..., :n], True, outer)
        attraction = kernel_gradients(kernels, z, self.points[..., n:, :], weights[..., n:], False, outer)
        return attraction.addcmul_(repulsion, stretch[..., None])

    def _stretch(self) -> Tensor | float:
        """For each particle, the factor that makes the other particles' weights sum to 1."""
        if self.x_weights is None:
            return self.n / (self.n - 1)
        return self.n / others_weight(self.x_weights, "leave_out or equalise")

    def _emphasis(self, kernels: list[Kernel]) -> Tensor:
        """The factor ``w`` of ``equalise`` for each kernel and each point of both samples, scaled to a mean of 1."""
        x_weights = or_equal(self.x_weights, self.particles)
        density = kernel_totals(kernels, self.points, self.particles, x_weights, skip_own=True)
        density[..., : self.n] *= self._stretch()
        # The floor bounds the weight of an outlier. A kernel with negative values has no density, and gets 1.
        floor = 1e-6 * self._mean(density).clamp_min(1e-20)
        emphasis = (density.clamp_min(0) + floor) ** -self.head.equalise
        return emphasis / self._mean(emphasis)

    def _mean(self, values: Tensor) -> Tensor:
        """The mean over the points of both samples, in which each counts by its weight."""
        if self.weighted:
            m = self.points.shape[-2] - self.n
            values = values * torch.cat([self.n * self.weights[..., : self.n], -m * self.weights[..., self.n :]], -1)
        return values.mean(-1, keepdim=True)
