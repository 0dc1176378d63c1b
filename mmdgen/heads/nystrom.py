"""The MMD witness projected onto a few landmarks."""

import torch
from torch import Tensor

from mmdgen.errors import require_positive
from mmdgen.heads.base import Head, Witness, combine
from mmdgen.kernels import Kernel
from mmdgen.sums import kernel_gradient, kernel_matrix, kernel_sum


class Nystrom(Head):
    """The combination of ``k(landmark, z)`` that equals the exact witness at the landmarks.

    Its time is linear in the points and it needs no spectrum. Landmarks are drawn from both
    samples, afresh on every call. With every point a landmark, it is the exact witness.

    Args:
        kernel: Any kernel.
        num_landmarks: The cost of the solve is cubic in this.
        balance: In a flow, scale the force of each bandwidth to a root-mean-square length of 1.
        ridge: Added to the diagonal of the landmarks' kernel matrix, relative to its largest entry.
    """

    def __init__(self, kernel: Kernel, num_landmarks: int = 256, balance: bool = False, ridge: float = 1e-6) -> None:
        super().__init__()
        require_positive(num_landmarks=num_landmarks, ridge=ridge)
        self.kernel, self.num_landmarks, self.balance, self.ridge = kernel, num_landmarks, balance, ridge

    def witness(self, x: Tensor, y: Tensor) -> Witness:
        return _NystromWitness(self, x, y)


class _NystromWitness(Witness):
    def __init__(self, head: Nystrom, x: Tensor, y: Tensor) -> None:
        super().__init__(x)
        n, m = x.shape[-2], y.shape[-2]
        points = torch.cat([x, y], dim=-2).detach()
        signs = torch.cat([x.new_full((n,), 1 / n), x.new_full((m,), -1 / m)])
        self.landmarks = points[..., torch.randperm(n + m, device=x.device)[: head.num_landmarks], :]
        self.balance = head.balance
        self.weights, self.parts = [], []
        for weight, term in head.kernel.terms():
            exact = kernel_sum(term, self.landmarks, points, signs).detach().double()
            gram = kernel_matrix(term, self.landmarks.double())
            gram.diagonal(0, -2, -1).add_(head.ridge * gram.abs().amax((-2, -1))[..., None] + 1e-300)
            self.weights.append(weight)
            self.parts.append((term, torch.linalg.solve_ex(gram, exact[..., None]).result[..., 0].to(x.dtype)))

    def _value(self, z: Tensor) -> Tensor:
        values = [kernel_sum(term, z, self.landmarks, alpha) for term, alpha in self.parts]
        return combine(self.weights, values, balance=False)

    def _gradient(self, z: Tensor, balance: bool = False) -> Tensor:
        forces = [kernel_gradient(term, z, self.landmarks, alpha) for term, alpha in self.parts]
        return combine(self.weights, forces, balance)

    def _force(self, offset: Tensor | None) -> Tensor:
        return self._gradient(self._shifted(offset), self.balance)
