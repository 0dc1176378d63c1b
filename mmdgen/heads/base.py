"""The base classes `Head` and `Witness`, and the checks of samples and weights that all heads share."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmdgen.errors import InputError
from mmdgen.kernels import as_tensor
from mmdgen.sums.precision import full_precision

_KEPT_WEIGHTS = 2**15  # the most points whose equal weights are kept on a GPU


def as_samples(x: Tensor | np.ndarray, y: Tensor | np.ndarray) -> tuple[Tensor, Tensor]:
    """Check two samples, and give them one batch shape and one dtype of float32 or better.

    An array becomes a tensor on the other sample's device.
    """
    if not isinstance(x, Tensor):
        x = _beside(x, y) if isinstance(y, Tensor) else as_tensor(x)
    if not isinstance(y, Tensor):
        y = _beside(y, x)
    if x.ndim < 2 or y.ndim < 2 or x.shape[-1] != y.shape[-1] or 0 in (*x.shape[-2:], y.shape[-2]):
        raise InputError(
            f"expected two non-empty samples of shapes (..., n, d) and (..., m, d), but got "
            f"{tuple(x.shape)} and {tuple(y.shape)}. Flatten images, and write 1-D data as a column."
        )
    dtype = torch.float64 if torch.float64 in (x.dtype, y.dtype) else torch.float32
    if x.shape[:-2] != y.shape[:-2]:
        batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        x, y = x.expand(*batch, -1, -1), y.expand(*batch, -1, -1)
    return (x, y) if x.dtype is y.dtype is dtype else (x.to(dtype), y.to(dtype))


def _beside(array: np.ndarray, sample: Tensor) -> Tensor:
    """An array as a tensor on a sample's device. Apple's GPUs have no float64."""
    return (as_tensor(array).float() if sample.is_mps else as_tensor(array)).to(sample.device)


def as_weights(weights: Any, sample: Tensor, name: str) -> Tensor | None:
    """Check weights ``(..., n)`` for a sample ``(..., n, d)``, and give them its batch shape and a mean of 1."""
    if weights is None:
        return None
    weights, shape = as_tensor(weights), sample.shape[:-1]
    fits = 0 < weights.ndim <= len(shape) and all(a in (1, b) for a, b in zip(weights.shape[::-1], shape[::-1]))
    if not fits or weights.shape[-1] != shape[-1]:
        raise InputError(f"{name} must have shape {tuple(shape)}, one for each point, but has {tuple(weights.shape)}.")
    weights = weights.to(sample.dtype if sample.is_mps else torch.promote_types(weights.dtype, sample.dtype))
    weights = weights.to(sample.device)
    mean = weights.mean(-1, keepdim=True)
    if not ((weights >= 0).all() & (mean > 0).all() & mean.isfinite().all()):
        raise InputError(f"{name} must be finite and not negative, with at least one above 0 in each sample.")
    return (weights / mean).to(sample.dtype).expand(shape)


def or_equal(weights: Tensor | None, sample: Tensor) -> Tensor:
    """The weights from `as_weights`, or all 1 if there were none."""
    return sample.new_ones(sample.shape[-2]) if weights is None else weights


def signed_weights(x: Tensor, y: Tensor, x_weights: Tensor | None, y_weights: Tensor | None) -> Tensor:
    """Weights for ``x`` followed by ``y``, which sum to 1 over the first and to -1 over the second."""
    n, m = x.shape[-2], y.shape[-2]
    if x_weights is None and y_weights is None and x.is_cuda and n + m <= _KEPT_WEIGHTS and _is_immediate(x):
        return _equal_weights(n, m, x.dtype, x.device, torch._C._cuda_getCurrentRawStream(x.get_device()))
    a = x.new_full((n,), 1 / n) if x_weights is None else x_weights / n
    b = y.new_full((m,), -1 / m) if y_weights is None else y_weights / -m
    if a.ndim != b.ndim:
        a, b = a.expand(x.shape[:-1]), b.expand(y.shape[:-1])
    return torch.cat([a, b], dim=-1)


def _is_immediate(x: Tensor) -> bool:
    """Whether work on a CUDA tensor is done now, and not traced or recorded for later."""
    return type(x) is Tensor and not (torch.compiler.is_compiling() or torch.cuda.is_current_stream_capturing())


@functools.lru_cache(maxsize=32)
@torch.inference_mode(False)
def _equal_weights(n: int, m: int, dtype: torch.dtype, device: torch.device, stream: int) -> Tensor:
    """Kept for each stream, since filling them would be half of a small call's launches."""
    return torch.cat([torch.full((k,), sign / k, dtype=dtype, device=device) for k, sign in [(n, 1), (m, -1)]])


def others_weight(weights: Tensor, purpose: str) -> Tensor:
    """For each point, the total weight of all the others. Subtracting its own from the whole could cancel."""
    before = nn.functional.pad(weights[..., :-1].cumsum(-1), (1, 0))
    after = nn.functional.pad(weights[..., 1:].flip(-1).cumsum(-1).flip(-1), (0, 1))
    others = before + after
    if not (others > 0).all():
        raise InputError(f"{purpose} needs at least 2 points with a weight above 0.")
    return others


class Witness:
    """The witness function ``f`` of two samples: high where there are too many particles, and low where too few.

    A `Head` builds it from the particles ``(..., n, d)`` and the data. A subclass writes ``_value(z)`` and
    ``_gradient(z)``, which are called with autocast off and with queries of the particles' dtype.
    """

    def __init__(self, particles: Tensor) -> None:
        self.particles = particles

    def __call__(self, z: Tensor | np.ndarray) -> Tensor:
        """``f`` at queries ``(..., q, d)``, with shape ``(..., q)``. Differentiable twice, by the samples too."""
        with full_precision(self.particles.device):
            return self._value(self._query(z))

    def grad(self, z: Tensor | np.ndarray) -> Tensor:
        """The gradient of ``f`` at queries ``(..., q, d)``, with the same shape.

        It is not differentiable. For a gradient penalty, differentiate the value with ``create_graph=True``.
        """
        with torch.no_grad(), full_precision(self.particles.device):
            return self._gradient(self._query(z))

    def grad_at_particles(self, offset: Tensor | None = None) -> Tensor:
        """The gradient of ``f`` at ``particles + offset``, ``(..., n, d)``. A flow moves the particles against it.

        A head's ``leave_out``, ``balance`` and ``equalise`` settings act here, and not in `grad` or the values.
        """
        with torch.no_grad(), full_precision(self.particles.device):
            return self._force(None if offset is None else offset.to(self.particles.dtype))

    def _query(self, z: Tensor | np.ndarray) -> Tensor:
        if not isinstance(z, Tensor):
            z = _beside(z, self.particles)
        if z.ndim < 2 or z.shape[-1] != self.particles.shape[-1]:
            raise InputError(f"queries must have shape (..., q, {self.particles.shape[-1]}), not {tuple(z.shape)}.")
        z = z.to(self.particles.dtype)
        return z if z.ndim >= self.particles.ndim else z.expand(*self.particles.shape[:-2], -1, -1)

    def _shifted(self, offset: Tensor | None) -> Tensor:
        return self.particles if offset is None else offset + self.particles  # in the layout of the first

    def _value(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _gradient(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _force(self, offset: Tensor | None) -> Tensor:
        return self._gradient(self._shifted(offset))


class Head(nn.Module):
    """A head turns particles ``x`` ``(..., n, d)`` and data ``y`` ``(..., m, d)`` into a `Witness`.

    Leading dimensions are independent two-sample problems. A subclass writes `witness`, or `weighted_witness`
    if it takes weights. Neither may change the head: state is kept in buffers, and changed only in `fit` and `observe`.
    """

    needs_data = True
    """False if the head reads the data only in `fit`. Training then passes the particles in place of ``y``."""

    suits_conditions = False
    """True if the witness is linear in each sample, so that a single real sample gives an unbiased one."""

    @property
    def has_state(self) -> bool:
        """Whether the head defines `fit` or `observe`. If so, training gives each feature block its own copy."""
        return type(self).fit is not Head.fit or type(self).observe is not Head.observe

    def fit(self, y: Tensor) -> None:
        """Learn from real samples ``(..., m, d)``. Training calls this once, before its first step."""

    def observe(self, x: Tensor, y: Tensor, labels: Tensor | None = None) -> None:
        """Update the head's state. A flow calls this once a step, with detached samples, before any witness.

        Args:
            labels: In training, the class or cluster of each problem along the first dimension.
        """

    def forward(
        self, x: Tensor, y: Tensor, x_weights: Tensor | None = None, y_weights: Tensor | None = None
    ) -> Witness:
        """The witness of two samples. Weights ``(..., n)`` and ``(..., m)`` are normalised to sum to 1."""
        x, y = as_samples(x, y)
        with full_precision(x.device):
            if x_weights is None and y_weights is None:
                return self.witness(x, y)
            writer = next(cls for cls in type(self).__mro__ if {"witness", "weighted_witness"} & vars(cls).keys())
            if "weighted_witness" not in vars(writer):
                raise InputError(f"{writer.__name__} takes no weights. For that it must define weighted_witness.")
            weights = as_weights(x_weights, x, "x_weights"), as_weights(y_weights, y, "y_weights")
            return self.weighted_witness(x, y, *weights)

    def witness(self, x: Tensor, y: Tensor) -> Witness:
        """Build the witness of two unweighted samples, which have been checked and share a dtype and a batch shape."""
        return self.weighted_witness(x, y, None, None)

    def weighted_witness(self, x: Tensor, y: Tensor, x_weights: Tensor | None, y_weights: Tensor | None) -> Witness:
        """Build the witness of two checked samples whose weights have a mean of 1. None stands for equal weights."""
        raise NotImplementedError(f"{type(self).__name__} must define witness(x, y).")


def combine(weights: list[float], forces: Sequence[Tensor] | Tensor, balance: bool) -> Tensor:
    """The weighted sum of ``forces``: witness gradients ``(..., n, d)``, usually one for each bandwidth.

    With ``balance``, each is first scaled to a root-mean-square length of 1, so the sum is the witness gradient of
    a reweighted mixture of kernels. A force that is nearly 0 everywhere holds only rounding, and stays small.
    """
    if not balance:
        return sum((weight * force for weight, force in zip(weights[1:], forces[1:])), weights[0] * forces[0])
    norms = torch.stack([torch.linalg.vector_norm(force, dim=(-2, -1), keepdim=True) for force in forces])
    scales = forces[0].shape[-2] ** 0.5 / (norms + 1e-15)
    total = forces[0] * (weights[0] * scales[0])
    for index in range(1, len(weights)):
        total.addcmul_(forces[index], scales[index], value=weights[index])
    return total
