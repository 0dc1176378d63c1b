"""The squared maximum mean discrepancy."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.heads.base import as_samples, as_weights, or_equal, others_weight, signed_weights
from mmdgen.kernels import Gaussian, Kernel, as_kernel, is_radial, median_bandwidth, radial_value, sq_dist_floor
from mmdgen.sums import pair_total
from mmdgen.sums.precision import full_precision

# Below this, one sum over both samples is faster than three sums of fewer pairs.
_LITTLE_WORK, _LITTLE_WORK_FOR_A_GPU = 2**22, 2**30


def mmd2(
    x: Tensor | np.ndarray,
    y: Tensor | np.ndarray,
    kernel: Kernel | Callable[[Tensor, Tensor], Tensor] | None = None,
    unbiased: bool = False,
    *,
    x_weights: Tensor | np.ndarray | None = None,
    y_weights: Tensor | np.ndarray | None = None,
) -> Tensor:
    """The squared maximum mean discrepancy, ``MMD² = mean k(x, x') + mean k(y, y') - 2 mean k(x, y)``.

    Samples have shapes ``(..., n, d)`` and ``(..., m, d)``, and the result ``(...)``. It is differentiable twice, by
    both samples, the weights and the kernel's parameters. Memory is linear in the points, in the backward passes too.

    Args:
        kernel: A kernel, or a function ``k(x, y)`` of two matrices. By default a Gaussian whose bandwidth is the
            median distance among the points, held fixed in gradients. Give a kernel if you will compare values.
        unbiased: Leave out the pair of each point with itself. The unbiased estimate **may be
            negative**, so do not take its square root. The biased one is never below 0.
        x_weights: A weight for each point of ``x``, ``(..., n)`` and not negative. They are normalised to sum to 1.
        y_weights: The same for ``y``, ``(..., m)``.

    Example:
        >>> from mmdgen.kernels import Energy
        >>> mmd2(torch.tensor([[0.0]]), torch.tensor([[3.0]]), Energy())
        tensor(6.)
    """
    x, y = as_samples(x, y)
    n, m = x.shape[-2], y.shape[-2]
    if unbiased and min(n, m) < 2:
        raise InputError("the unbiased MMD² needs at least 2 points in each sample.")
    a, b = as_weights(x_weights, x, "x_weights"), as_weights(y_weights, y, "y_weights")
    kernel = Gaussian(pooled_median(x, y)) if kernel is None else as_kernel(kernel)
    own = None if unbiased else _at_zero(kernel, x)
    work = x.shape[:-2].numel() * (n + m) ** 2 * (x.shape[-1] + 8)
    if own is not None and work <= (_LITTLE_WORK if x.is_cpu else _LITTLE_WORK_FOR_A_GPU):
        points, weights = torch.cat([x, y], dim=-2), signed_weights(x, y, a, b)
        squares = 1 / n + 1 / m if a is None and b is None else weights.square().sum(-1)
        value = pair_total(kernel, points, weights, points, weights, skip_own=True) + own * squares
    else:
        across = pair_total(kernel, x, or_equal(a, x), y, or_equal(b, y)) / (n * m)
        value = (_within(kernel, x, a, unbiased, own) - across) + (_within(kernel, y, b, unbiased, own) - across)
    # Rounding alone can take it below 0. Lift the value, but keep its gradient.
    return value if unbiased else value - value.detach().clamp_max(0)


def pooled_median(*samples: Tensor) -> float:
    """The median distance among the points of all samples, whatever their weights. 1 if they all coincide.

    Leading dimensions are pooled too, so that every problem gets the same kernel.
    """
    points = torch.cat([sample.detach().flatten(0, -2) for sample in samples])
    if not points.isfinite().all():
        raise InputError("the samples hold NaN or infinity, so they have no median distance.")
    if (points == points[0]).all():
        return 1.0
    try:
        return median_bandwidth(points)
    except InputError:  # so few points differ from the rest that the median's subsample missed them
        return median_bandwidth(points.unique(dim=0))


def _at_zero(kernel: Kernel, like: Tensor) -> Tensor | None:
    """A radial kernel's value for a point and itself. The sums would redo such pairs slowly."""
    if not is_radial(kernel):
        return None
    with full_precision(like.device):
        return radial_value(kernel, like.new_zeros(1) + sq_dist_floor(kernel, like.dtype)).reshape(())


def _within(kernel: Kernel, x: Tensor, weights: Tensor | None, unbiased: bool, own: Tensor | None) -> Tensor:
    """The mean of the kernel over the pairs of one sample. ``own`` is its value at distance 0, if known."""
    n, w = x.shape[-2], or_equal(weights, x)
    total = pair_total(kernel, x, w, x, w, skip_own=unbiased or own is not None)
    if unbiased:
        return total / (n * (n - 1) if weights is None else (w * others_weight(w, "the unbiased MMD²")).sum(-1))
    if own is None:
        return total / n**2
    return (total.add(own, alpha=n) if weights is None else total + own * w.square().sum(-1)) / n**2
