"""The witness for particles that stay in place, and whose weights are learned."""

import torch
from torch import Tensor

from mmdgen.errors import require_not_negative
from mmdgen.heads.base import Head, Witness, signed_weights
from mmdgen.kernels import Kernel, as_kernel
from mmdgen.sums import kernel_gradient, kernel_sum
from mmdgen.sums.pair_matrix import pair_values


class Discrete(Head):
    """The witness ``f(z) = (p(z) - q(z)) / (p(z) + ridge) + smoothing · g(z)``, for laws on a finite set of points.

    ``p(z)`` and ``q(z)`` are the weights that the particles and the data have at ``z`` itself, and ``g`` is the MMD
    witness of the ``kernel``. The first term is the witness of the kernel that only tells equal points from
    different ones, whitened by the particles' own weights. A plain MMD hardly feels a rare wrong value, and this
    does. With no ``ridge`` and no ``smoothing``, weights that follow it descend the log score exactly.

    Args:
        kernel: Tells near points from far ones. In a table it compares the ranks, from 0 to 1, of an ordered column.
        smoothing: The weight of the kernel's term.
        ridge: A real value to which the particles give less weight than this pulls less, as an outlier should.

    Example:
        >>> from mmdgen.kernels import Laplace
        >>> x, weights = torch.tensor([[0.0], [1.0]]), torch.tensor([0.8, 0.2])
        >>> Discrete(Laplace(), smoothing=0, ridge=0)(x, x[1:], x_weights=weights)(x)
        tensor([ 1., -4.])
    """

    def __init__(self, kernel: Kernel, smoothing: float = 1.0, ridge: float = 1e-5) -> None:
        super().__init__()
        require_not_negative(smoothing=smoothing, ridge=ridge)
        self.kernel, self.smoothing, self.ridge = as_kernel(kernel), smoothing, ridge

    def weighted_witness(self, x: Tensor, y: Tensor, x_weights: Tensor | None, y_weights: Tensor | None) -> Witness:
        return _DiscreteWitness(self, x, y, x_weights, y_weights)

    @torch.no_grad()
    def gram(self, places: Tensor, parts: Tensor, beta: float = 0.0) -> Tensor:
        """Return the kernel between all ``places`` ``(sets, k, d)``, for `at_places`.

        Args:
            parts: ``(sets, k)``. The kernel is 0 between places with different numbers, and where one is negative.
            beta: The witness is read at places with this much noise added.
        """
        noised = places + beta * torch.randn_like(places) if beta else places
        are_comparable = (parts[:, :, None] == parts[:, None]) & (parts[:, None] >= 0)
        return pair_values(self.kernel, places, noised).to(places) * are_comparable

    @torch.no_grad()
    def at_places(self, p: Tensor, q: Tensor, gram: Tensor | None) -> Tensor:
        """Return the witness at each particle, for many problems whose particles and data share the same places.

        Args:
            p: ``(sets, problems, k)``: the particles' weights, which sum to 1; and ``q``, the data's.
            gram: What `gram` returns, or None if the places have no order.
        """
        values = self.whitened(gap := p - q, p)
        return values if gram is None or not self.smoothing else values.baddbmm_(gap, gram, alpha=self.smoothing)

    def whitened(self, gap: Tensor, p: Tensor) -> Tensor:
        """Return the witness's first term, from ``p`` and from ``gap``, which is ``p - q``."""
        return gap / (p + max(self.ridge, 1e-30))


class _DiscreteWitness(Witness):
    def __init__(
        self, head: Discrete, x: Tensor, y: Tensor, x_weights: Tensor | None, y_weights: Tensor | None
    ) -> None:
        super().__init__(x)
        self.head, self.points = head, torch.cat([x, y], dim=-2)
        self.weights = signed_weights(x, y, x_weights, y_weights)

    def _value(self, z: Tensor) -> Tensor:
        at = (z[..., :, None, :] == self.points[..., None, :, :]).all(-1) * self.weights[..., None, :]
        whitened = self.head.whitened(at.sum(-1), at[..., : self.particles.shape[-2]].sum(-1))
        return whitened + self.head.smoothing * kernel_sum(self.head.kernel, z, self.points, self.weights)

    def _gradient(self, z: Tensor) -> Tensor:
        return self.head.smoothing * kernel_gradient(self.head.kernel, z, self.points, self.weights, False)
