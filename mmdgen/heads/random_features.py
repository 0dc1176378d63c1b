"""Witnesses that are linear in random features."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from mmdgen.errors import require_positive
from mmdgen.heads.base import Head, Witness, combine, or_equal
from mmdgen.heads.features import FeatureMap, Fourier
from mmdgen.kernels import Kernel, as_kernel
from mmdgen.sums.distances import in_float64, moved_like, robust_centre


class RandomFeatures(Head):
    """The MMD witness in random features: ``f(z) = mean_r psi_r(z) (mean_i psi_r(x_i) - mean_j psi_r(y_j))``.

    Its time is linear in the points. Features are drawn afresh from torch's global generator on every call.

    Args:
        kernel: A kernel with a ``frequencies`` method, for random Fourier features, or any `FeatureMap`.
        num_features: Draws for each bandwidth. A Fourier draw is a cosine and a sine.
        balance: In a flow, scale each bandwidth's gradient to a root-mean-square length of 1.
    """

    suits_conditions = True

    def __init__(self, kernel: Kernel | FeatureMap, num_features: int = 1024, balance: bool = False) -> None:
        super().__init__()
        require_positive(num_features=num_features)
        self.kernel = kernel if isinstance(kernel, FeatureMap) else as_kernel(kernel)
        self.num_features, self.balance = num_features, balance
        self._maps()  # refuses a kernel without features now, not at the first step

    def _maps(self) -> list[tuple[float, FeatureMap]]:
        if isinstance(self.kernel, FeatureMap):
            return [(1.0, self.kernel)]
        return [(weight, Fourier(term)) for weight, term in self.kernel.terms()]

    def coefficients(
        self, features: FeatureMap, drawn: Tensor, x: Tensor, gap: Tensor, weights: Tensor | None
    ) -> Tensor:
        """The witness's coefficient on each feature, ``(..., 1, features)``.

        ``gap`` is the mean feature of the particles ``x``, under their ``weights``, minus that of the data.
        """
        return gap / gap.shape[-1]

    def weighted_witness(self, x: Tensor, y: Tensor, x_weights: Tensor | None, y_weights: Tensor | None) -> Witness:
        return _FeatureWitness(self, x, y, x_weights, y_weights)


class Sobolev(RandomFeatures):
    """Kernel Sobolev descent (Mroueh et al., 2019), the baseline that Arbel et al. (2019) call "KSD".

    It is `RandomFeatures` with the coefficients multiplied by ``(G + ridge)^-1``, where ``G`` is the Gram matrix of
    the features' gradients at the particles. The cost is cubic in the number of features.

    Args:
        ridge: Added to the diagonal of ``G``.
    """

    suits_conditions = False

    def __init__(
        self, kernel: Kernel | FeatureMap, num_features: int = 128, balance: bool = False, ridge: float = 1e-6
    ) -> None:
        super().__init__(kernel, num_features, balance)
        require_positive(ridge=ridge)
        self.ridge = ridge

    def coefficients(
        self, features: FeatureMap, drawn: Tensor, x: Tensor, gap: Tensor, weights: Tensor | None
    ) -> Tensor:
        count = gap.shape[-1]
        gram = features.gram(x, drawn) if weights is None else _weighted_gram(features, drawn, x, weights)
        gram = in_float64(gram) / (x.shape[-2] * count)
        ridge = self.ridge * torch.eye(count, dtype=torch.float64, device=gram.device)
        return moved_like(torch.linalg.solve(gram + ridge, in_float64(gap.mT)).mT, gap) / count


def _weighted_gram(features: FeatureMap, drawn: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    """`FeatureMap.gram` with a weight on each point, found by posing each point as a problem of its own."""
    parts = (
        (features.gram(points[..., None, :], drawn) * w[..., None, None]).sum(-3)
        for points, w in zip(x.split(32, dim=-2), weights.split(32, dim=-1))
    )
    return functools.reduce(torch.add, parts)


class _FeatureWitness(Witness):
    def __init__(
        self, head: RandomFeatures, x: Tensor, y: Tensor, x_weights: Tensor | None, y_weights: Tensor | None
    ) -> None:
        super().__init__(x)
        self.head = head
        # Fourier features depend on differences alone, and large phases lose their precision.
        self.centre = robust_centre(y) if isinstance(head.kernel, Kernel) else 0.0
        self.weights, self.parts = [], []
        for weight, features in head._maps():
            drawn = features.draw(head.num_features, x)
            gap = self._mean(features, drawn, x, x_weights) - self._mean(features, drawn, y, y_weights)
            self.weights.append(weight)
            self.parts.append((features, drawn, head.coefficients(features, drawn, x - self.centre, gap, x_weights)))

    def _chunk_size(self, z: Tensor) -> int:
        budget = 2**18 if z.device.type == "cpu" else 2**25
        return max(64, budget // (self.head.num_features * z.shape[:-2].numel()))

    def _mean(self, features: FeatureMap, drawn: Tensor, z: Tensor, weights: Tensor | None) -> Tensor:
        weights = or_equal(weights, z)
        whole = features.streams(z, drawn, weights, count=self.head.num_features)
        size = z.shape[-2] if whole else self._chunk_size(z)
        chunks = zip(z.split(size, dim=-2), weights.split(size, dim=-1))
        sums = (features.total(chunk - self.centre, drawn, w) for chunk, w in chunks)
        return functools.reduce(torch.add, sums) / z.shape[-2]

    def _map(self, function: Callable[[Tensor], Tensor], z: Tensor, width: int) -> Tensor:
        out, start = z.new_empty(*z.shape[:-1], width), 0
        for chunk in z.split(self._chunk_size(z), dim=-2):
            out[..., start : start + chunk.shape[-2], :] = function(chunk - self.centre)
            start += chunk.shape[-2]
        return out

    def _value(self, z: Tensor) -> Tensor:
        parts = [self._map(lambda q: f(q, drawn) @ c.mT, z, 1) for f, drawn, c in self.parts]  # noqa: B023
        return combine(self.weights, parts, balance=False)[..., 0]

    def _gradient(self, z: Tensor, balance: bool = False) -> Tensor:
        forces = []
        for features, drawn, coefficients in self.parts:
            gradient = functools.partial(features.gradient, drawn=drawn, coefficients=coefficients)
            whole = features.streams(z, count=self.head.num_features)
            forces.append(gradient(z - self.centre) if whole else self._map(gradient, z, z.shape[-1]))
        return combine(self.weights, forces, balance)

    def _force(self, offset: Tensor | None) -> Tensor:
        return self._gradient(self._shifted(offset), self.head.balance)
