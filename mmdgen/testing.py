"""A conformance check for kernels, your own included."""

import copy
import functools
from collections.abc import Callable

import torch
from torch import Tensor

from mmdgen.heads import Exact
from mmdgen.heads.features import Fourier
from mmdgen.kernels import Anisotropic, Kernel, Product, as_kernel, has_spectrum
from mmdgen.randomness import seeded


class KernelCheckError(AssertionError):
    """Raised by `check_kernel`. The message starts with the name of the property that the kernel lacks."""


def check_kernel(kernel: Kernel | Callable[[Tensor, Tensor], Tensor], dim: int | None = None) -> None:
    """Test that ``kernel`` is valid, and raise a `KernelCheckError` that names the first property it lacks.

    The properties are finite values, symmetry, conditional positive definiteness, gradients that
    match finite differences, a finite gradient where two points are equal, and agreement with its random
    features if it has ``frequencies``. They are tried on random points spread over 0.3, 1 and 4
    bandwidths, so passing is evidence, not proof.

    Args:
        dim: The dimension of the points. By default 1, 3 and 16, or an anisotropic kernel's own.

    Example:
        >>> from mmdgen.kernels import Matern
        >>> check_kernel(Matern(bandwidth=2.0), dim=3)
    """
    with seeded(0):
        for _, term in as_kernel(kernel).terms():
            precise = copy.deepcopy(term).cpu().double()
            bandwidth = _length_scale(precise)
            for d in [dim] if dim else [len(bandwidth)] if bandwidth.ndim else [1, 3, 16]:
                for spread in (0.3, 1.0, 4.0):
                    points = torch.randn(96, d, dtype=torch.float64) * (bandwidth * spread / d**0.5)
                    for name, check in _CHECKS.items():
                        if problem := check(precise, points):
                            raise KernelCheckError(f"{name}: {type(term).__name__} in {d} dimension(s) {problem}")


def _length_scale(term: Kernel) -> Tensor:
    """The distance over which a term varies: one number, or one for each dimension."""
    if isinstance(term, Anisotropic):
        return _length_scale(term.kernel) * torch.as_tensor(term.bandwidths).detach()
    if isinstance(term, Product):
        return functools.reduce(torch.minimum, map(_length_scale, term.kernels))
    return torch.as_tensor(getattr(term, "bandwidth", 1.0), dtype=torch.float64).detach().reshape(())


def _finite(kernel: Kernel, points: Tensor) -> str | None:
    values = kernel(points[:5], points[5:])
    if values.shape != (5, len(points) - 5):
        return f"gives shape {tuple(values.shape)} for 5 and {len(points) - 5} points."
    finite = kernel(points, points).isfinite().fill_diagonal_(True)
    return None if finite.all() else "gives NaN or infinity for distinct points."


def _coincident(kernel: Kernel, points: Tensor) -> str | None:
    for dtype in (torch.float32, torch.float64):
        x = points.to(dtype)
        witness = Exact(copy.deepcopy(kernel).to(dtype))(x[:4], x[2:8])
        if not (witness(x).isfinite().all() and witness.grad(x).isfinite().all()):
            return f"gives a {dtype} value or gradient that is not finite where two points are equal."
    step = 1e-9 * points.std(0)
    nearby, scale = kernel(points + step, points).diagonal(), kernel(points[:5], points[5:]).abs().max()
    jump = (kernel(points, points).diagonal() - nearby).abs().max()
    return None if jump <= 0.05 * scale else f"jumps by {jump:.2g} as two points meet."


def _symmetry(kernel: Kernel, points: Tensor) -> str | None:
    a, b = points.chunk(2)
    gap = (kernel(a, b) - kernel(b, a).T).abs().max()
    return None if gap <= 1e-6 * kernel(a, b).abs().max() else f"has k(a, b) and k(b, a) differing by {gap:.2g}."


def _definiteness(kernel: Kernel, points: Tensor) -> str | None:
    # MMD² is a quadratic form in weights that sum to 0, so only those need be considered.
    centring = torch.eye(len(points), dtype=points.dtype) - 1 / len(points)
    eigenvalues = torch.linalg.eigvalsh(centring @ kernel(points, points) @ centring)
    if eigenvalues[0] >= -1e-6 * eigenvalues.abs().max():
        return None
    return f"has the eigenvalue {eigenvalues[0]:.2g} on weights that sum to 0, so its MMD² can be negative."


def _gradients(kernel: Kernel, points: Tensor) -> str | None:
    z, x, y = points[:8], points[8:16], points[16:24]
    direction, step = torch.randn_like(z) * points.std(0), 1e-6
    ahead, behind = (kernel(q, x).mean(1) - kernel(q, y).mean(1) for q in (z + step * direction, z - step * direction))
    expected = (ahead - behind) / (2 * step)
    try:
        actual = (Exact(kernel)(x, y).grad(z) * direction).sum(1)
    except RuntimeError as error:
        return f"cannot be differentiated: {error}"
    gap = (actual - expected).norm()
    return None if gap <= 1e-4 * expected.norm() + 1e-12 / step else f"is off its finite differences by {gap:.2g}."


def _features(kernel: Kernel, points: Tensor, count: int = 20_000) -> str | None:
    if not has_spectrum(kernel):
        return None
    features, x = Fourier(kernel), points[:16]
    drawn = features.draw(count, x)
    if drawn.shape != (count, x.shape[1]):
        return f"draws frequencies of shape {tuple(drawn.shape)}, not (count, dim)."
    psi = features(x, drawn)
    gap = (psi @ psi.T / psi.shape[1] - kernel(x, x)).abs().max()
    return None if gap <= 5 / count**0.5 else f"differs from the mean product of its features by {gap:.2g}."


_CHECKS: dict[str, Callable[[Kernel, Tensor], str | None]] = {
    "finite values": _finite,
    "symmetry": _symmetry,
    "coincident points": _coincident,
    "positive definiteness": _definiteness,
    "gradients": _gradients,
    "random features": _features,
}
