"""The exact MMD witness."""

import torch
from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.heads.base import Head, Witness, combine
from mmdgen.kernels import Kernel, is_radial
from mmdgen.sums import gradient_at_offset, kernel_gradient, kernel_gradients, kernel_sum, kernel_totals


class Exact(Head):
    """``f(z) = mean_j k(x_j, z) - mean_m k(y_m, z)``, in quadratic time and linear memory.

    Args:
        kernel: Any kernel.
        leave_out: In a flow, leave each particle out of its own repulsion and average over the
            other ``n - 1``, as the unbiased MMD² does.
        balance: In a flow, scale the force of each bandwidth to a root-mean-square length of 1.
        equalise: In a flow, use the kernel ``w(a) k(a, b) w(b)`` at each bandwidth, where ``w`` is
            the particles' density to the power ``-equalise``, held fixed. Without it, a narrow
            kernel spends nearly all its force on the densest region. 0.5 suits training.

    Example:
        >>> from mmdgen.kernels import Energy
        >>> witness = Exact(Energy())(torch.tensor([[0.0]]), torch.tensor([[4.0]]))
        >>> witness(torch.tensor([[1.0]])), witness.grad(torch.tensor([[1.0]]))
        (tensor([2.]), tensor([[-2.]]))
    """

    def __init__(self, kernel: Kernel, leave_out: bool = False, balance: bool = False, equalise: float = 0.0) -> None:
        super().__init__()
        if not 0 <= equalise <= 1:
            raise InputError(f"equalise must be from 0 to 1, but is {equalise}.")
        self.kernel, self.leave_out, self.balance, self.equalise = kernel, leave_out, balance, equalise

    def witness(self, x: Tensor, y: Tensor) -> Witness:
        if (self.leave_out or self.equalise) and x.shape[-2] < 2:
            raise InputError("leave_out and equalise need at least 2 particles.")
        return _ExactWitness(self, x, y)


class _ExactWitness(Witness):
    def __init__(self, head: Exact, x: Tensor, y: Tensor) -> None:
        super().__init__(x)
        self.head, self.points = head, torch.cat([x, y], dim=-2)
        self.n, self.m = x.shape[-2], y.shape[-2]

    def _weights(self, repelling: int) -> Tensor:
        weights = self.points.new_full((self.n + self.m,), -1 / self.m)
        weights[: self.n].fill_(1 / repelling)
        return weights

    def _value(self, z: Tensor) -> Tensor:
        return kernel_sum(self.head.kernel, z, self.points, self._weights(self.n))

    def _gradient(self, z: Tensor) -> Tensor:
        # A radial kernel has no gradient at distance 0, and skipping those pairs is faster.
        skip_own = z is self.particles and is_radial(self.head.kernel)
        return kernel_gradient(self.head.kernel, z, self.points, self._weights(self.n), skip_own)

    def _force(self, offset: Tensor | None) -> Tensor:
        head, n, radial = self.head, self.n, is_radial(self.head.kernel)
        terms = head.kernel.terms() if head.balance or head.equalise else [(1.0, head.kernel)]
        scales, kernels = [scale for scale, _ in terms], [kernel for _, kernel in terms]
        weights = self._weights(n - head.leave_out).expand(len(terms), -1)
        if head.equalise:
            emphasis = self._emphasis(kernels)
            weights = emphasis * weights[0]
        forces = kernel_gradients(kernels, self._shifted(offset), self.points, weights, head.leave_out or radial)
        if radial and offset is not None and not head.leave_out:
            forces = [f + w[..., :n, None] * gradient_at_offset(k, offset) for f, w, k in zip(forces, weights, kernels)]
        if head.equalise:
            forces = [force.mul_(e[..., :n, None]) for force, e in zip(forces, emphasis)]
        return combine(scales, forces, head.balance) if head.balance or head.equalise else forces[0]

    def _emphasis(self, kernels: list[Kernel]) -> Tensor:
        """A weight for each kernel and point, of mean 1: a power of the other particles' density there."""
        density = kernel_totals(kernels, self.points, self.particles, skip_own=True)
        density[..., : self.n] *= self.n / (self.n - 1)
        # The floor bounds the weight of an outlier. A kernel with negative values has no density, and gets 1.
        floor = 1e-6 * density.mean(-1, keepdim=True).clamp_min(1e-20)
        emphasis = (density.clamp_min(0) + floor) ** -self.head.equalise
        return emphasis / emphasis.mean(-1, keepdim=True)
