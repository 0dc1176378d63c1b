"""Feature maps: random functions ``psi`` with ``k(a, b) = E psi(a) psi(b)``."""

import math

import torch
from torch import Tensor, nn

from mmdgen.errors import InputError
from mmdgen.kernels import Kernel, draw_frequencies, has_spectrum
from mmdgen.sums.cpu import waves
from mmdgen.sums.dispatch import compiles, worth_compiling
from mmdgen.sums.tiled.blockwise import pullback


class FeatureMap(nn.Module):
    """Random features ``psi`` with ``k(a, b) = E psi(a) psi(b)``, for `RandomFeatures` and `Sobolev`.

    A subclass writes `draw` and `forward`. It may replace `total`, `gradient` and `gram` by closed forms, for speed.
    """

    def draw(self, count: int, like: Tensor) -> Tensor:
        """Draw the random parameters of ``count`` features, for points ``(..., d)`` such as ``like``."""
        raise NotImplementedError

    def forward(self, z: Tensor, drawn: Tensor) -> Tensor:
        """Evaluate the features whose parameters are ``drawn``: points ``(..., q, d)`` to ``(..., q, features)``."""
        raise NotImplementedError

    def total(self, z: Tensor, drawn: Tensor, weights: Tensor) -> Tensor:
        """``sum_i weights_i psi(z_i)``, of shape ``(..., 1, features)``, for weights of shape ``(..., q)``."""
        return weights[..., None, :] @ self(z, drawn)

    def streams(self, z: Tensor, *others: Tensor, count: int) -> bool:
        """Whether `total` and `gradient` can take all of ``z`` at once, because they store no matrix of features."""
        return False

    def gradient(self, z: Tensor, drawn: Tensor, coefficients: Tensor) -> Tensor:
        """``sum_r coefficients_r grad psi_r(z)``, shaped like ``z``, for coefficients ``(..., 1, features)``."""
        return pullback(lambda q: self(q, drawn.clone()) * coefficients.clone(), z)

    def gram(self, z: Tensor, drawn: Tensor) -> Tensor:
        """``sum_i grad psi_r(z_i) . grad psi_s(z_i)``, of shape ``(..., features, features)``."""
        jacobian = torch.func.vmap(torch.func.jacrev(lambda point: self(point[None], drawn)[0]))
        slopes = jacobian(z.flatten(0, -2)).unflatten(0, z.shape[:-1])
        return torch.einsum("...ird,...isd->...rs", slopes, slopes)


class Fourier(FeatureMap):
    """Random Fourier features of a kernel with one bandwidth: ``sqrt(2) cos(w . z)`` and ``sqrt(2) sin(w . z)``."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        if not has_spectrum(kernel):
            raise InputError(
                f"{type(kernel).__name__} has no random features. Add a method frequencies(count, dim) that "
                "samples its spectral density at bandwidth 1, or use the Exact or Nystrom head. Laplace and Energy "
                "cannot have one (their gradient estimates do not converge); Matern is the nearest that does."
            )
        self.kernel = kernel

    def draw(self, count: int, like: Tensor) -> Tensor:
        return draw_frequencies(self.kernel, count, like)

    def forward(self, z: Tensor, drawn: Tensor) -> Tensor:
        phase = z @ drawn.T
        return torch.cat([phase.cos(), phase.sin()], dim=-1) * math.sqrt(2)

    def total(self, z: Tensor, drawn: Tensor, weights: Tensor) -> Tensor:
        if self.streams(z, drawn, weights, count=len(drawn)):
            flat = weights.expand(z.shape[:-1]).reshape(-1, z.shape[-2])
            sums = waves.totals(z.reshape(-1, *z.shape[-2:]), drawn, flat).reshape(*z.shape[:-2], 1, -1)
        else:
            phase, rows = z @ drawn.T, weights[..., None, :]
            sums = torch.cat([rows @ phase.cos(), rows @ phase.sin()], dim=-1)
        return sums * math.sqrt(2)

    def gradient(self, z: Tensor, drawn: Tensor, coefficients: Tensor) -> Tensor:
        of_cos, of_sin = (coefficients * math.sqrt(2)).chunk(2, dim=-1)
        # The slope of a cos(t) + b sin(t) is one shifted wave, which halves the trigonometry.
        amplitudes, shifts = torch.hypot(of_cos, of_sin), torch.atan2(of_cos, of_sin)
        if not self.streams(z, drawn, coefficients, count=len(drawn)):
            return (z @ drawn.T).add_(shifts).cos_().mul_(amplitudes) @ drawn
        flat = (each.expand(*z.shape[:-2], 1, -1).reshape(-1, len(drawn)) for each in (amplitudes, shifts))
        return waves.gradients(z.reshape(-1, *z.shape[-2:]), drawn, *flat).reshape(z.shape)

    def streams(self, z: Tensor, *others: Tensor, count: int) -> bool:
        tracked = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (z, *others))
        # With few points, or many dimensions, torch's one batched product is faster than a program for each problem.
        suited = z.shape[-2] >= 256 and z.shape[-1] <= 512
        worthwhile = suited and not tracked and worth_compiling(z, z.shape[:-1].numel() * count)
        return worthwhile and compiles("waves", False) and compiles("waves", True)
