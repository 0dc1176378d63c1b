"""Kernels: formulas only. `mmdgen.sums` decides how sums of them are computed."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mmdgen.errors import InputError, require_positive


class Kernel(nn.Module):
    """A symmetric, (conditionally) positive definite function of two points.

    A kernel that depends on distance alone subclasses `RadialKernel`. Any other subclasses this
    class and writes `forward`. Kernels add and scale: ``k1 + 0.5 * k2``.
    """

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Map points of shapes ``(n, d)`` and ``(m, d)`` to kernel values of shape ``(n, m)``."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(x, y).")

    def terms(self) -> list[tuple[float, "Kernel"]]:
        """Split the kernel into weighted parts that have one bandwidth each."""
        return [(1.0, self)]

    def __add__(self, other: "Kernel") -> "Sum":
        return Sum([self, other]) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: int) -> "Kernel":
        return self if other == 0 else NotImplemented  # the built-in sum() starts from 0

    def __mul__(self, weight: float) -> "Sum":
        return Sum([self], [weight]) if isinstance(weight, int | float) else NotImplemented

    __rmul__ = __mul__


class Sum(Kernel):
    """A weighted sum of kernels, as built by ``+`` and ``*``.

    Args:
        kernels: The parts.
        weights: One positive number for each part. All 1 by default.
    """

    def __init__(self, kernels: list[Kernel], weights: list[float] | None = None) -> None:
        super().__init__()
        self.kernels = nn.ModuleList(kernels)
        self.weights = [1.0] * len(kernels) if weights is None else list(weights)
        if not kernels or len(self.weights) != len(kernels):
            raise InputError(f"a sum of {len(kernels)} kernels cannot take {len(self.weights)} weights.")
        for weight in self.weights:
            require_positive(weight=weight)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.stack([weight * kernel(x, y) for weight, kernel in self.terms()]).sum(0)

    def terms(self) -> list[tuple[float, Kernel]]:
        parts: list[Kernel] = list(self.kernels)  # type: ignore[arg-type]
        return [(w * inner, term) for w, part in zip(self.weights, parts) for inner, term in part.terms()]


class RadialKernel(Kernel):
    """A kernel that depends on distance alone. A subclass writes `profile` and nothing else.

    To work with `RandomFeatures` it also writes ``frequencies(count, dim)``, which returns
    ``count`` draws from the kernel's spectrum at bandwidth 1, with shape ``(count, dim)``.

    Args:
        bandwidth: The length scale, in the units of the points. A list gives the sum of the
            kernel at each of those bandwidths. An `nn.Parameter` is learnable through `mmd2`.

    Example:
        >>> class Cauchy(RadialKernel):
        ...     def profile(self, sq_dist):
        ...         return 1 / (1 + sq_dist)
        >>> Cauchy(bandwidth=2.0)(torch.tensor([[0.0]]), torch.tensor([[0.0], [2.0]]))
        tensor([[1.0000, 0.5000]])
    """

    def __init__(self, bandwidth: float | list[float] | Tensor = 1.0) -> None:
        super().__init__()
        if isinstance(bandwidth, Tensor) and bandwidth.numel() != 1:
            raise InputError("a tensor bandwidth holds one number. For a mixture, give a list.")
        values = torch.as_tensor(bandwidth, dtype=torch.float64).detach().flatten().tolist()
        for value in values or [0.0]:
            require_positive(bandwidth=value)
        self.bandwidth = bandwidth

    def profile(self, sq_dist: Tensor) -> Tensor:
        """Map squared distances, already divided by ``bandwidth**2``, to kernel values.

        It acts on each element alone. It never receives an exact 0, so ``sqrt`` needs no guard.
        """
        raise NotImplementedError(f"{type(self).__name__} must define profile(sq_dist).")

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        sq_dist = torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist").square()
        return radial_value(self, sq_dist + sq_dist_floor(self, sq_dist.dtype))

    def terms(self) -> list[tuple[float, Kernel]]:
        if not isinstance(self.bandwidth, Sequence):
            return [(1.0, self)]
        parts = [copy.copy(self) for _ in self.bandwidth]  # shallow, so parameters stay shared
        for part, bandwidth in zip(parts, self.bandwidth):
            part.bandwidth = bandwidth
        return [(1.0, part) for part in parts]

    def extra_repr(self) -> str:
        return f"bandwidth={self.bandwidth}"


def is_radial(kernel: Kernel) -> bool:
    """Whether every term is fully described by its `profile`."""
    return all(type(term).forward is RadialKernel.forward for _, term in kernel.terms())


def radial_value(kernel: Kernel, sq_dist: Tensor) -> Tensor:
    """The value of a radial kernel, or of a sum of them, at squared distances in data units."""
    terms: list = kernel.terms()
    values = [weight * term.profile(sq_dist / term.bandwidth**2) for weight, term in terms]
    return sum(values[1:], values[0])


def sq_dist_floor(kernel: Kernel, dtype: torch.dtype) -> Tensor | float:
    """The squared distance that stands in for 0: too small to change a value, with a finite slope."""
    terms: list = kernel.terms()
    floor = sum(term.bandwidth**2 for _, term in terms) * (1e-60 if dtype == torch.float64 else 1e-22)
    return floor.detach() if isinstance(floor, Tensor) else floor


def _gamma(shape: float, rate: float, count: int) -> Tensor:
    return torch.distributions.Gamma(torch.full((count, 1), shape), rate, validate_args=False).sample()


class Gaussian(RadialKernel):
    """``exp(-r² / 2)``, where ``r`` is the distance over the bandwidth. Smooth, with a short reach."""

    def profile(self, sq_dist: Tensor) -> Tensor:
        return torch.exp(-sq_dist / 2)

    def frequencies(self, count: int, dim: int) -> Tensor:
        return torch.randn(count, dim)


class Laplace(RadialKernel):
    """``exp(-r)``. It decays more slowly than the Gaussian, so distant samples still feel a pull.

    It has no `frequencies`: its spectrum is Cauchy, so a random-feature gradient never converges.

    Example:
        >>> x = torch.tensor([[0.0, 0.0], [3.0, 4.0]])  # 5 apart
        >>> Laplace(bandwidth=5.0)(x, x)
        tensor([[1.0000, 0.3679],
                [0.3679, 1.0000]])
    """

    def profile(self, sq_dist: Tensor) -> Tensor:
        return torch.exp(-sq_dist.sqrt())


class Energy(RadialKernel):
    """``-r``. Conditionally positive definite; its MMD² is the energy distance."""

    def profile(self, sq_dist: Tensor) -> Tensor:
        return -sq_dist.sqrt()


class InverseMultiquadric(RadialKernel):
    """``1 / sqrt(1 + r²)``. Smooth, with a long reach."""

    def profile(self, sq_dist: Tensor) -> Tensor:
        return torch.rsqrt(1 + sq_dist)

    def frequencies(self, count: int, dim: int) -> Tensor:
        return torch.randn(count, dim) * (2 * _gamma(0.5, 1.0, count)).sqrt()


class RationalQuadratic(RadialKernel):
    """``(1 + r² / (2 alpha)) ** -alpha``, a mixture of Gaussians of all widths.

    Args:
        alpha: Small values give heavy tails; large ones approach the Gaussian.
    """

    def __init__(self, bandwidth: float | list[float] | Tensor = 1.0, alpha: float = 1.0) -> None:
        super().__init__(bandwidth)
        require_positive(alpha=alpha)
        self.alpha = alpha

    def profile(self, sq_dist: Tensor) -> Tensor:
        return torch.exp(-self.alpha * torch.log1p(sq_dist / (2 * self.alpha)))

    def frequencies(self, count: int, dim: int) -> Tensor:
        return torch.randn(count, dim) * _gamma(self.alpha, self.alpha, count).sqrt()


class Matern(RadialKernel):
    """The Matérn kernel, between `Laplace` (which is ``nu=0.5``) and `Gaussian` in smoothness.

    Args:
        nu: 1.5 or 2.5.
    """

    def __init__(self, bandwidth: float | list[float] | Tensor = 1.0, nu: float = 1.5) -> None:
        super().__init__(bandwidth)
        if nu not in (1.5, 2.5):
            raise InputError(f"Matern takes nu=1.5 or nu=2.5, not {nu}. For nu=0.5, use Laplace.")
        self.nu = nu

    def profile(self, sq_dist: Tensor) -> Tensor:
        r = math.sqrt(2 * self.nu) * sq_dist.sqrt()
        return (1 + r if self.nu == 1.5 else 1 + r + 5 / 3 * sq_dist) * torch.exp(-r)

    def frequencies(self, count: int, dim: int) -> Tensor:
        return torch.randn(count, dim) * _gamma(self.nu, self.nu, count).rsqrt()  # Student's t


def median_bandwidth(points: Tensor, max_points: int = 1000) -> float:
    """The median distance between distinct points of shape ``(n, d)``.

    Coincident pairs are left out, so the result is positive however many there are.

    Example:
        >>> Gaussian(median_bandwidth(torch.tensor([[0.0], [1.0], [3.0]])))
        Gaussian(bandwidth=2.0)
    """
    chosen = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:max_points]
    distances = torch.pdist(points.detach().cpu()[chosen].double())
    if not (distances > 0).any():
        raise InputError("the points all coincide, so they have no median distance. Give a bandwidth.")
    return distances[distances > 0].median().item()
