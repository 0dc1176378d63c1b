"""The MMD witness projected onto a few landmarks."""

import torch
from torch import Tensor

from mmdgen.errors import require_positive
from mmdgen.heads.base import Head, Witness, combine, signed_weights
from mmdgen.kernels import Kernel, as_kernel
from mmdgen.sums import kernel_gradient, kernel_sum, pair_values
from mmdgen.sums.distances import in_float64, moved_like


class Nystrom(Head):
    """The Nyström approximation ``f(z) = sum_l alpha_l k(landmark_l, z)``, equal to `Exact` at the landmarks.

    Its time is linear in the points, and it works with any kernel. Landmarks are drawn uniformly from both samples,
    whatever their weights, afresh on every call. If every point is a landmark, it is the exact witness.

    Args:
        kernel: Any kernel, or a function ``k(x, y)`` of two matrices.
        num_landmarks: How many landmarks. Solving for ``alpha`` is cubic in this.
        balance: In a flow, scale each bandwidth's gradient to a root-mean-square length of 1.
        ridge: Added to the diagonal of the landmarks' kernel matrix, relative to its largest entry.
    """

    def __init__(self, kernel: Kernel, num_landmarks: int = 256, balance: bool = False, ridge: float = 1e-6) -> None:
        super().__init__()
        require_positive(num_landmarks=num_landmarks, ridge=ridge)
        self.kernel, self.num_landmarks, self.balance, self.ridge = as_kernel(kernel), num_landmarks, balance, ridge

    def weighted_witness(self, x: Tensor, y: Tensor, x_weights: Tensor | None, y_weights: Tensor | None) -> Witness:
        return _NystromWitness(self, x, y, signed_weights(x, y, x_weights, y_weights))


class _NystromWitness(Witness):
    def __init__(self, head: Nystrom, x: Tensor, y: Tensor, signs: Tensor) -> None:
        super().__init__(x)
        points = torch.cat([x, y], dim=-2)
        self.landmarks = points[..., torch.randperm(points.shape[-2], device=x.device)[: head.num_landmarks], :]
        self.balance = head.balance
        self.weights, self.parts = [], []
        landmarks = in_float64(self.landmarks)
        identity = torch.eye(landmarks.shape[-2], dtype=torch.float64, device=landmarks.device)
        for weight, term in head.kernel.terms():
            exact = in_float64(kernel_sum(term, self.landmarks, points, signs))
            gram = pair_values(term, landmarks, landmarks)
            gram = gram + (head.ridge * gram.abs().amax((-2, -1), keepdim=True) + 1e-300) * identity
            self.weights.append(weight)
            self.parts.append((term, moved_like(torch.linalg.solve_ex(gram, exact[..., None]).result[..., 0], x)))

    def _value(self, z: Tensor) -> Tensor:
        values = [kernel_sum(term, z, self.landmarks, alpha) for term, alpha in self.parts]
        return combine(self.weights, values, balance=False)

    def _gradient(self, z: Tensor, balance: bool = False) -> Tensor:
        forces = [kernel_gradient(term, z, self.landmarks, alpha) for term, alpha in self.parts]
        return combine(self.weights, forces, balance)

    def _force(self, offset: Tensor | None) -> Tensor:
        return self._gradient(self._shifted(offset), self.balance)
