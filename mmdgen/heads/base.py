"""What all heads and witnesses have in common: checks, precision, and balancing."""

import functools

import torch
from torch import Tensor, nn

from mmdgen.errors import InputError
from mmdgen.sums.precision import full_precision


def as_samples(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Check two samples, and give them one batch shape and one dtype of float32 or better."""
    if x.ndim < 2 or y.ndim < 2 or x.shape[-1] != y.shape[-1] or 0 in (*x.shape[-2:], y.shape[-2]):
        raise InputError(
            f"expected two non-empty samples of shapes (..., n, d) and (..., m, d), but got "
            f"{tuple(x.shape)} and {tuple(y.shape)}. Flatten images, and write 1-D data as a column."
        )
    dtype = torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32
    if x.shape[:-2] != y.shape[:-2]:
        batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        x, y = x.expand(*batch, -1, -1), y.expand(*batch, -1, -1)
    return x.to(dtype), y.to(dtype)


class Witness:
    """A function ``f`` that is high where the particles are in excess and low where the data are.

    A subclass writes `_value` and `_gradient`. They are called with autocast off, and with
    queries of the particles' dtype.
    """

    def __init__(self, particles: Tensor) -> None:
        self.particles = particles

    def __call__(self, z: Tensor) -> Tensor:
        """``f`` at queries ``(..., q, d)``, with shape ``(..., q)``."""
        with full_precision(z.device):
            return self._value(self._query(z))

    def grad(self, z: Tensor) -> Tensor:
        """The gradient of ``f`` at queries ``(..., q, d)``, with the same shape. Not differentiable."""
        with torch.no_grad(), full_precision(z.device):
            return self._gradient(self._query(z))

    def grad_at_particles(self, offset: Tensor | None = None) -> Tensor:
        """The gradient at each particle plus its ``offset``: the call that a flow makes.

        A head's ``leave_out``, ``balance`` and ``equalise`` settings act here and nowhere else.
        """
        with torch.no_grad(), full_precision(self.particles.device):
            return self._force(None if offset is None else offset.to(self.particles.dtype))

    def _query(self, z: Tensor) -> Tensor:
        if z.ndim < 2 or z.shape[-1] != self.particles.shape[-1]:
            raise InputError(f"queries must have shape (..., q, {self.particles.shape[-1]}), not {tuple(z.shape)}.")
        z = z.to(self.particles.dtype)
        return z if z.ndim >= self.particles.ndim else z.expand(*self.particles.shape[:-2], -1, -1)

    def _shifted(self, offset: Tensor | None) -> Tensor:
        return self.particles if offset is None else self.particles + offset

    def _value(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _gradient(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _force(self, offset: Tensor | None) -> Tensor:
        return self._gradient(self._shifted(offset))


class Head(nn.Module):
    """Turns particles ``x`` ``(..., n, d)`` and data ``y`` ``(..., m, d)`` into a `Witness`.

    Leading dimensions are independent problems. A subclass writes `witness`, which changes nothing.
    A head with a memory keeps it in buffers, and changes it in `fit` and `observe` alone.
    """

    needs_data = True
    """False for a head that takes all it needs of the data in `fit`. Training then gives it a stand-in for ``y``."""

    @property
    def has_state(self) -> bool:
        """Whether the head remembers what it is shown, and so cannot serve two feature spaces at once."""
        return type(self).fit is not Head.fit or type(self).observe is not Head.observe

    def fit(self, y: Tensor) -> None:
        """Learn from real samples ``(..., m, d)``. Training calls this once, before its first step."""

    def observe(self, x: Tensor, y: Tensor, labels: Tensor | None = None) -> None:
        """Update the head's state. A flow calls this once a step, with detached samples, before any witness.

        Args:
            labels: In training, the class or cluster of each problem along the first dimension.
        """

    def forward(self, x: Tensor, y: Tensor) -> Witness:
        x, y = as_samples(x, y)
        with full_precision(x.device):
            return self.witness(x, y)

    def witness(self, x: Tensor, y: Tensor) -> Witness:
        raise NotImplementedError


def combine(weights: list[float], forces: list[Tensor], balance: bool) -> Tensor:
    """Add weighted forces. With ``balance``, first scale each to a root-mean-square length of 1.

    The result is then the witness gradient of a reweighted mixture. A force that is nearly 0
    everywhere stays small: it holds nothing but rounding.
    """
    scales: list = list(weights)
    if balance:
        norms = (torch.linalg.vector_norm(force, dim=(-2, -1), keepdim=True) for force in forces)
        scales = [w * forces[0].shape[-2] ** 0.5 / (norm + 1e-15) for w, norm in zip(weights, norms)]
    return functools.reduce(Tensor.add_, (force * scale for force, scale in zip(forces, scales)))
