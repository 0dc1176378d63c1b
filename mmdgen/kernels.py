"""Kernel functions ``k(x, y)``. This module holds their formulas, and `mmdgen.sums` computes sums of them."""

import copy
import functools
import itertools
import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmdgen.errors import InputError, require_positive


class Kernel(nn.Module):
    """A symmetric, (conditionally) positive definite function of two points.

    A kernel that depends on distance alone subclasses `RadialKernel`. Any other subclasses this
    class and writes `forward`. Kernels add, scale and multiply: ``k1 + 0.5 * k2 * k3``.
    """

    __array_ufunc__ = None  # so that a NumPy number times a kernel is left to the kernel

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Map points of shapes ``(n, d)`` and ``(m, d)`` to kernel values of shape ``(n, m)``."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(x, y).")

    def terms(self) -> list[tuple[float, "Kernel"]]:
        """The kernel as a weighted sum: a list of ``(weight, term)``, where each term has one bandwidth."""
        return [(1.0, self)]

    def __add__(self, other: "Kernel") -> "Sum":
        return Sum([self, other]) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: int) -> "Kernel":
        return self if other == 0 else NotImplemented  # the built-in sum() starts from 0

    def __mul__(self, other: "float | Kernel") -> "Kernel":
        if isinstance(other, Kernel):
            return Product([self, other])
        return Sum([self], [other]) if isinstance(other, numbers.Real) else NotImplemented

    __rmul__ = __mul__


class Sum(Kernel):
    """The kernel ``sum_i weights[i] * kernels[i](x, y)``, as built by ``k1 + 0.5 * k2``.

    Args:
        kernels: The kernels to add.
        weights: One positive number for each kernel. All 1 by default.
    """

    def __init__(self, kernels: list[Kernel], weights: list[float] | None = None) -> None:
        super().__init__()
        self.kernels = nn.ModuleList(kernels)
        self.weights = [1.0] * len(kernels) if weights is None else [float(weight) for weight in weights]
        if not kernels or len(self.weights) != len(kernels):
            raise InputError(
                f"a sum needs kernels and a weight for each, but got {len(kernels)} and weights={weights}."
            )
        for weight in self.weights:
            require_positive(weight=weight)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.stack([weight * kernel(x, y) for weight, kernel in self.terms()]).sum(0)

    def terms(self) -> list[tuple[float, Kernel]]:
        parts: list[Kernel] = list(self.kernels)  # type: ignore[arg-type]
        return [(w * inner, term) for w, part in zip(self.weights, parts) for inner, term in part.terms()]


class Product(Kernel):
    """The kernel ``prod_i kernels[i](x, y)``, as built by ``k1 * k2``. Radial factors keep their full speed.

    It is positive definite if every factor is, which `Energy` is not.

    Args:
        kernels: The factors.

    Example:
        >>> (Laplace() * Gaussian())(torch.tensor([[0.0]]), torch.tensor([[2.0]])).log()
        tensor([[-4.]])
    """

    def __init__(self, kernels: list[Kernel]) -> None:
        super().__init__()
        if not kernels:
            raise InputError("a product needs at least one kernel.")
        self.kernels: Any = nn.ModuleList(kernels)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return functools.reduce(operator.mul, (kernel(x, y) for kernel in self.kernels))

    def terms(self) -> list[tuple[float, Kernel]]:
        choices = list(itertools.product(*(kernel.terms() for kernel in self.kernels)))
        if list(choices[0]) == [(1.0, kernel) for kernel in self.kernels] and len(choices) == 1:
            return [(1.0, self)]
        return [(math.prod(w for w, _ in choice), Product([term for _, term in choice])) for choice in choices]


class Anisotropic(Kernel):
    """A kernel with a bandwidth for each dimension (ARD): ``kernel(x / bandwidths, y / bandwidths)``.

    Args:
        kernel: Any kernel. Its own bandwidth multiplies these.
        bandwidths: ``d`` positive numbers. A `torch.nn.Parameter` gets a gradient from `mmdgen.mmd2`.

    Example:
        >>> Anisotropic(Energy(), [1.0, 10.0])(torch.zeros(1, 2), torch.tensor([[3.0, 40.0]]))
        tensor([[-5.]])
    """

    def __init__(self, kernel: Kernel, bandwidths: list[float] | Tensor) -> None:
        super().__init__()
        self.kernel, self.bandwidths = as_kernel(kernel), _checked_bandwidths(bandwidths)
        if torch.as_tensor(self.bandwidths).ndim != 1:
            raise InputError(f"bandwidths must list one number for each dimension, but is {bandwidths}.")

    def scales(self, like: Tensor) -> Tensor:
        """The bandwidths as a ``(d,)`` tensor, with the dtype and device of the points ``like``."""
        if len(self.bandwidths) != (dim := like.shape[-1]):
            raise InputError(f"the kernel has {len(self.bandwidths)} bandwidths, but the points have {dim} dimensions.")
        return torch.as_tensor(self.bandwidths, dtype=like.dtype, device=like.device)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        scales = self.scales(x)
        return self.kernel(x / scales, y / scales)

    def terms(self) -> list[tuple[float, Kernel]]:
        parts: list[tuple[float, Kernel]] = []
        for weight, term in self.kernel.terms():
            part = copy.copy(self)  # shallow, so the bandwidths stay shared
            part._modules = {"kernel": term}
            parts.append((weight, part))
        return parts

    def extra_repr(self) -> str:
        return f"bandwidths={self.bandwidths}"


class Pairwise(Kernel):
    """A plain function ``k(x, y)`` as a `Kernel`. Heads and `mmdgen.mmd2` wrap a function in this for you.

    Args:
        function: Maps tensors of shapes ``(n, d)`` and ``(m, d)`` to a tensor of shape ``(n, m)``.
    """

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        values = self.function(x, y)
        if not isinstance(values, Tensor) or values.shape != (len(x), len(y)):
            found = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else f"a {type(values).__name__}"
            raise InputError(
                f"a kernel function must map {len(x)} and {len(y)} points to a tensor of shape "
                f"{(len(x), len(y))}, but gave {found}. Write it with torch, for all pairs at once."
            )
        return values


def as_kernel(kernel: Kernel | Callable[[Tensor, Tensor], Tensor]) -> Kernel:
    """Return a `Kernel` unchanged, wrap a function ``k(x, y)`` in `Pairwise`, and refuse anything else."""
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, type) or not callable(kernel):
        raise InputError(f"expected a kernel such as Gaussian(1.0), or a function k(x, y), but got {kernel!r}.")
    return Pairwise(kernel)


def _checked_bandwidths(given: Any) -> Any:
    """Check that bandwidths are positive. A tensor is returned unchanged, and anything else as Python floats."""
    if type(given) is float:
        require_positive(bandwidth=given)
        return given
    if isinstance(given, Sequence) and any(isinstance(entry, Tensor) and entry.requires_grad for entry in given):
        raise InputError("a list cannot hold learnable bandwidths. Write Gaussian(a) + Gaussian(b), for example.")
    values = np.asarray(given.detach().cpu().double() if isinstance(given, Tensor) else given, dtype=np.float64)
    if values.ndim > 1 and not isinstance(given, Tensor):
        raise InputError(f"bandwidths must be a number or a flat list, but have shape {values.shape}.")
    for value in values.flatten().tolist() or [0.0]:
        require_positive(bandwidth=value)
    return given if isinstance(given, Tensor) else values.tolist()


class RadialKernel(Kernel):
    """A kernel of distance alone: ``k(x, y) = profile(|x - y|² / bandwidth²)``. A subclass writes `profile`.

    To work with `mmdgen.heads.RandomFeatures` it also writes ``frequencies(count, dim)``, which returns
    ``count`` draws from the kernel's spectral density at bandwidth 1, with shape ``(count, dim)``.

    Args:
        bandwidth: The length scale, in the units of the points. A list gives the sum of the
            kernel at each of those bandwidths. A `torch.nn.Parameter` gets a gradient from `mmdgen.mmd2`.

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
            raise InputError(
                "a tensor bandwidth holds one number. For a mixture, give a list. For a bandwidth for each "
                "dimension, use Anisotropic."
            )
        self.bandwidth = _checked_bandwidths(bandwidth)

    def profile(self, sq_dist: Tensor) -> Tensor:
        """Map squared distances, already divided by ``bandwidth**2``, to kernel values.

        It acts on each element alone. It never receives an exact 0, so ``sqrt`` needs no guard.
        """
        raise NotImplementedError(f"{type(self).__name__} must define profile(sq_dist).")

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        sq_dist = torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist").square()
        return radial_value(self, sq_dist + sq_dist_floor(self, sq_dist.dtype))

    def terms(self) -> list[tuple[float, Kernel]]:
        if isinstance(self.bandwidth, float | Tensor) or np.ndim(self.bandwidth) == 0:
            return [(1.0, self)]
        parts = [copy.copy(self) for _ in self.bandwidth]  # shallow, so parameters stay shared
        for part, bandwidth in zip(parts, self.bandwidth):
            part.bandwidth = float(bandwidth)
        return [(1.0, part) for part in parts]

    def extra_repr(self) -> str:
        return f"bandwidth={self.bandwidth}"


def is_radial(kernel: Kernel) -> bool:
    """Whether the kernel depends on distance alone: a `RadialKernel`, or sums and products of them."""
    if isinstance(kernel, RadialKernel):
        return type(kernel).forward is RadialKernel.forward
    return all(type(factor).forward is RadialKernel.forward for _, term in kernel.terms() for factor in _factors(term))


def radial_value(kernel: Kernel, sq_dist: Tensor) -> Tensor:
    """The value of a radial kernel at each squared distance, which is not yet divided by the bandwidth."""
    values = []
    for weight, term in kernel.terms():
        profiles = (factor.profile(sq_dist / factor.bandwidth**2) for factor in _factors(term))
        values.append(weight * functools.reduce(operator.mul, profiles))
    return sum(values[1:], values[0])


def sq_dist_floor(kernel: Kernel, dtype: torch.dtype) -> Tensor | float:
    """The tiny squared distance used in place of 0. It changes no kernel value, and keeps slopes finite."""
    scale = sum(factor.bandwidth**2 for _, term in kernel.terms() for factor in _factors(term))
    if isinstance(scale, Tensor):
        scale = scale.detach().to(dtype).reshape(())
    return scale * (1e-60 if dtype == torch.float64 else 1e-22)


def without_scales(kernels: list[Kernel], *samples: Tensor) -> tuple[list[Kernel], Tensor | None, tuple[Tensor, ...]]:
    """Unwrap `Anisotropic` kernels that share their bandwidths, and divide the samples by those instead.

    Returns the inner kernels, the divisors and the samples. Other kernels come back unchanged, with None as divisors.
    """
    wrapped = [kernel for kernel in kernels if isinstance(kernel, Anisotropic)]
    if len(wrapped) < len(kernels) or any(kernel.bandwidths is not wrapped[0].bandwidths for kernel in wrapped):
        return kernels, None, samples
    scales = wrapped[0].scales(samples[0])
    return [kernel.kernel for kernel in wrapped], scales, tuple(sample / scales for sample in samples)


def has_spectrum(term: Kernel) -> bool:
    """Whether one of a kernel's `Kernel.terms` has random Fourier features, so that `draw_frequencies` works."""
    return all(
        has_spectrum(factor.kernel) if isinstance(factor, Anisotropic) else hasattr(factor, "frequencies")
        for factor in _factors(term)
    )


def draw_frequencies(term: Kernel, count: int, like: Tensor) -> Tensor:
    """Draw ``(count, d)`` frequencies from a term's spectral density, with the dtype and device of ``like``."""
    draws = []
    for factor in _factors(term):
        if isinstance(factor, Anisotropic):
            draws.append(draw_frequencies(factor.kernel, count, like) / factor.scales(like))
        else:
            with like.device:
                draws.append(factor.frequencies(count, like.shape[-1]).to(like) / getattr(factor, "bandwidth", 1.0))
    return sum(draws[1:], draws[0])  # multiplying kernels convolves their spectra


def _factors(term: Kernel) -> list[Any]:
    return [factor for part in term.kernels for factor in _factors(part)] if isinstance(term, Product) else [term]


def _gamma(shape: float, rate: float, count: int) -> Tensor:
    return torch.distributions.Gamma(torch.full((count, 1), shape), rate, validate_args=False).sample()


class Gaussian(RadialKernel):
    """The Gaussian (RBF) kernel ``exp(-r² / 2)``, where ``r = |x - y| / bandwidth``. Smooth, with a short reach."""

    def profile(self, sq_dist: Tensor) -> Tensor:
        return torch.exp(-sq_dist / 2)

    def frequencies(self, count: int, dim: int) -> Tensor:
        """Draw ``(count, dim)`` frequencies for bandwidth 1: standard normal ones."""
        return torch.randn(count, dim)


class Laplace(RadialKernel):
    """The Laplace kernel ``exp(-r)``, where ``r = |x - y| / bandwidth``.

    It decays more slowly than the Gaussian, so distant samples still feel a pull. It has no random
    features: its spectral density is Cauchy, so their estimate of the gradient never converges.

    Example:
        >>> x = torch.tensor([[0.0, 0.0], [3.0, 4.0]])  # 5 apart
        >>> Laplace(bandwidth=5.0)(x, x)
        tensor([[1.0000, 0.3679],
                [0.3679, 1.0000]])
    """

    def profile(self, sq_dist: Tensor) -> Tensor:
        return torch.exp(-sq_dist.sqrt())


class Energy(RadialKernel):
    """The kernel ``-|x - y| / bandwidth``. It is conditionally positive definite; its MMD² is the energy distance."""

    def profile(self, sq_dist: Tensor) -> Tensor:
        return -sq_dist.sqrt()


class InverseMultiquadric(RadialKernel):
    """The kernel ``1 / sqrt(1 + r²)``, where ``r = |x - y| / bandwidth``. Smooth, with a long reach."""

    def profile(self, sq_dist: Tensor) -> Tensor:
        return torch.rsqrt(1 + sq_dist)

    def frequencies(self, count: int, dim: int) -> Tensor:
        """Draw ``(count, dim)`` frequencies for bandwidth 1: normal ones, whose variance is chi-squared."""
        return torch.randn(count, dim) * (2 * _gamma(0.5, 1.0, count)).sqrt()


class RationalQuadratic(RadialKernel):
    """The kernel ``(1 + r² / (2 alpha)) ** -alpha``, where ``r = |x - y| / bandwidth``: a mixture of Gaussians.

    Args:
        alpha: Small values give heavy tails; large ones approach the Gaussian.
    """

    def __init__(self, bandwidth: float | list[float] | Tensor = 1.0, alpha: float = 1.0) -> None:
        super().__init__(bandwidth)
        require_positive(alpha=alpha)
        self.alpha = alpha if isinstance(alpha, Tensor) else float(alpha)

    def profile(self, sq_dist: Tensor) -> Tensor:
        return torch.exp(-self.alpha * torch.log1p(sq_dist / (2 * self.alpha)))

    def frequencies(self, count: int, dim: int) -> Tensor:
        """Draw ``(count, dim)`` frequencies for bandwidth 1: normal ones, whose variance is gamma distributed."""
        return torch.randn(count, dim) * _gamma(self.alpha, self.alpha, count).sqrt()


class Matern(RadialKernel):
    """The Matérn kernel, between `Laplace` (which is ``nu=0.5``) and `Gaussian` in smoothness.

    Args:
        nu: 1.5 for ``(1 + s) exp(-s)``, or 2.5 for ``(1 + s + s² / 3) exp(-s)``,
            where ``s = sqrt(2 nu) |x - y| / bandwidth``.
    """

    def __init__(self, bandwidth: float | list[float] | Tensor = 1.0, nu: float = 1.5) -> None:
        super().__init__(bandwidth)
        if nu not in (1.5, 2.5):
            raise InputError(f"Matern takes nu=1.5 or nu=2.5, not {nu}. For nu=0.5, use Laplace.")
        self.nu = float(nu)

    def profile(self, sq_dist: Tensor) -> Tensor:
        r = math.sqrt(2 * self.nu) * sq_dist.sqrt()
        return (1 + r if self.nu == 1.5 else 1 + r + 5 / 3 * sq_dist) * torch.exp(-r)

    def frequencies(self, count: int, dim: int) -> Tensor:
        """Draw ``(count, dim)`` frequencies for bandwidth 1, from Student's t with ``2 nu`` degrees of freedom."""
        return torch.randn(count, dim) * _gamma(self.nu, self.nu, count).rsqrt()


def as_tensor(values: Any) -> Tensor:
    """Return a tensor unchanged, and copy an array or nested lists of real numbers into a new one."""
    if isinstance(values, Tensor):
        return values
    array = np.array(values, order="C")  # torch takes no array that is read-only or reversed
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected a tensor or an array of real numbers, but got values of type {array.dtype}.")
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))


def median_bandwidth(points: Tensor | np.ndarray, max_points: int = 1000) -> float:
    """The median heuristic: the median distance among up to ``max_points`` of the points ``(n, d)``.

    Pairs of equal points are left out, so the result is positive however many there are.

    Example:
        >>> Gaussian(median_bandwidth(torch.tensor([[0.0], [1.0], [3.0]])))
        Gaussian(bandwidth=2.0)
    """
    chosen = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:max_points]
    distances = torch.pdist(as_tensor(points).detach()[chosen].cpu().double())
    if not (distances > 0).any():
        raise InputError("the points all coincide, so they have no median distance. Give a bandwidth.")
    return distances[distances > 0].median().item()
