"""The exact MMD witness."""

import torch
from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.heads.base import Head, Witness, combine
from mmdgen.kernels import Kernel, is_radial
from mmdgen.sums import gradient_at_offset, kernel_gradients, kernel_sum


class Exact(Head):
    """``f(z) = mean_j k(x_j, z) - mean_m k(y_m, z)``, in quadratic time and linear memory.

    Args:
        kernel: Any kernel.
        leave_out: In a flow, leave each particle out of its own repulsion and average over the
            other ``n - 1``, as the unbiased MMD² does.
        balance: In a flow, scale the force of each bandwidth to a root-mean-square length of 1.

    Example:
        >>> from mmdgen.kernels import Energy
        >>> witness = Exact(Energy())(torch.tensor([[0.0]]), torch.tensor([[4.0]]))
        >>> witness(torch.tensor([[1.0]])), witness.grad(torch.tensor([[1.0]]))
        (tensor([2.]), tensor([[-2.]]))
    """

    def __init__(self, kernel: Kernel, leave_out: bool = False, balance: bool = False) -> None:
        super().__init__()
        self.kernel, self.leave_out, self.balance = kernel, leave_out, balance

    def witness(self, x: Tensor, y: Tensor) -> Witness:
        if self.leave_out and x.shape[-2] < 2:
            raise InputError("leave_out needs at least 2 particles.")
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
        return kernel_gradients([self.head.kernel], z, self.points, self._weights(self.n), skip_own)[0]

    def _force(self, offset: Tensor | None) -> Tensor:
        head, radial = self.head, is_radial(self.head.kernel)
        scales, kernels = map(list, zip(*(head.kernel.terms() if head.balance else [(1.0, head.kernel)])))
        weights = self._weights(self.n - head.leave_out)
        forces = kernel_gradients(kernels, self._shifted(offset), self.points, weights, head.leave_out or radial)
        if radial and offset is not None and not head.leave_out:
            forces = [force + gradient_at_offset(kernel, offset) / self.n for force, kernel in zip(forces, kernels)]
        return combine(scales, forces, balance=True) if head.balance else forces[0]
