"""Witnesses that are linear in random features."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from mmdgen.errors import require_positive
from mmdgen.heads.base import Head, Witness, combine
from mmdgen.heads.features import FeatureMap, Fourier
from mmdgen.kernels import Kernel


class RandomFeatures(Head):
    """The MMD witness through random features, in time linear in the points.

    Features are drawn afresh from torch's global generator on every call.

    Args:
        kernel: A kernel whose terms have a ``frequencies`` method, or any `FeatureMap`.
        num_features: Draws for each bandwidth. A Fourier draw is a cosine and a sine.
        balance: In a flow, scale the force of each bandwidth to a root-mean-square length of 1.
    """

    def __init__(self, kernel: Kernel | FeatureMap, num_features: int = 1024, balance: bool = False) -> None:
        super().__init__()
        require_positive(num_features=num_features)
        self.kernel, self.num_features, self.balance = kernel, num_features, balance
        self._maps()  # refuses a kernel without features now, not at the first step

    def _maps(self) -> list[tuple[float, FeatureMap]]:
        if isinstance(self.kernel, FeatureMap):
            return [(1.0, self.kernel)]
        return [(weight, Fourier(term)) for weight, term in self.kernel.terms()]

    def coefficients(self, features: FeatureMap, drawn: Tensor, x: Tensor, gap: Tensor) -> Tensor:
        """The witness's weight on each feature, given the ``gap`` between the two mean features."""
        return gap / gap.shape[-1]

    def witness(self, x: Tensor, y: Tensor) -> Witness:
        return _FeatureWitness(self, x, y)


class Sobolev(RandomFeatures):
    """Kernel Sobolev descent (Mroueh et al., 2019), which the paper compares with as "KSD".

    It preconditions the witness by the Gram matrix of the features' gradients at the particles,
    at a cost cubic in the number of features.

    Args:
        ridge: Added to the diagonal of that matrix.
    """

    def __init__(
        self, kernel: Kernel | FeatureMap, num_features: int = 128, balance: bool = False, ridge: float = 1e-6
    ) -> None:
        super().__init__(kernel, num_features, balance)
        require_positive(ridge=ridge)
        self.ridge = ridge

    def coefficients(self, features: FeatureMap, drawn: Tensor, x: Tensor, gap: Tensor) -> Tensor:
        count = gap.shape[-1]
        gram = features.gram(x.detach(), drawn).double() / (x.shape[-2] * count)
        gram.diagonal(0, -2, -1).add_(self.ridge)
        return torch.linalg.solve(gram, gap.mT.double()).mT.to(gap) / count


class _FeatureWitness(Witness):
    def __init__(self, head: RandomFeatures, x: Tensor, y: Tensor) -> None:
        super().__init__(x)
        self.head = head
        # Fourier features depend on differences alone, and large phases lose their precision.
        self.centre = y.detach().mean(-2, keepdim=True) if isinstance(head.kernel, Kernel) else 0.0
        self.weights, self.parts = [], []
        for weight, features in head._maps():
            drawn = features.draw(head.num_features, x)
            gap = self._mean(features, drawn, x) - self._mean(features, drawn, y)
            self.weights.append(weight)
            self.parts.append((features, drawn, head.coefficients(features, drawn, x - self.centre, gap)))

    def _chunks(self, z: Tensor) -> tuple[Tensor, ...]:
        budget = 2**18 if z.device.type == "cpu" else 2**25
        return z.split(max(64, budget // (self.head.num_features * z.shape[:-2].numel())), dim=-2)

    def _mean(self, features: FeatureMap, drawn: Tensor, z: Tensor) -> Tensor:
        sums = (features(chunk - self.centre, drawn).sum(-2, keepdim=True) for chunk in self._chunks(z))
        return functools.reduce(torch.add, sums) / z.shape[-2]

    def _map(self, function: Callable[[Tensor], Tensor], z: Tensor, width: int) -> Tensor:
        out, start = z.new_empty(*z.shape[:-1], width), 0
        for chunk in self._chunks(z):
            out[..., start : start + chunk.shape[-2], :] = function(chunk - self.centre)
            start += chunk.shape[-2]
        return out

    def _value(self, z: Tensor) -> Tensor:
        parts = [self._map(lambda q: f(q, drawn) @ c.mT, z, 1) for f, drawn, c in self.parts]  # noqa: B023
        return combine(self.weights, parts, balance=False)[..., 0]

    def _gradient(self, z: Tensor, balance: bool = False) -> Tensor:
        forces = [
            self._map(functools.partial(features.gradient, drawn=drawn, coefficients=coefficients), z, z.shape[-1])
            for features, drawn, coefficients in self.parts
        ]
        return combine(self.weights, forces, balance)

    def _force(self, offset: Tensor | None) -> Tensor:
        return self._gradient(self._shifted(offset), self.head.balance)
