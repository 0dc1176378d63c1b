"""The squared maximum mean discrepancy."""

from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.heads.base import as_samples
from mmdgen.kernels import Kernel, is_radial, radial_value, sq_dist_floor
from mmdgen.sums import kernel_sum
from mmdgen.sums.precision import full_precision


def mmd2(x: Tensor, y: Tensor, kernel: Kernel, unbiased: bool = False) -> Tensor:
    """MMD² between samples ``(..., n, d)`` and ``(..., m, d)``, with shape ``(...)``.

    It is differentiable (once) by both samples and by the kernel's parameters. Memory is linear
    in the points, in the backward pass too.

    Args:
        unbiased: Leave out the pair of each point with itself. The unbiased estimate **may be
            negative**, so take no root of it. The biased one is never below 0.

    Example:
        >>> from mmdgen.kernels import Energy
        >>> mmd2(torch.tensor([[0.0]]), torch.tensor([[3.0]]), Energy())
        tensor(6.)
    """
    x, y = as_samples(x, y)
    n, m = x.shape[-2], y.shape[-2]
    if unbiased and min(n, m) < 2:
        raise InputError("the unbiased MMD² needs at least 2 points in each sample.")
    across = kernel_sum(kernel, x, y, y.new_full((m,), 1 / m)).mean(-1)
    value = (_within(kernel, x, unbiased) - across) + (_within(kernel, y, unbiased) - across)
    # Rounding alone can take it below 0. Lift the value, but keep its gradient.
    return value if unbiased else value - value.detach().clamp_max(0)


def _within(kernel: Kernel, x: Tensor, unbiased: bool) -> Tensor:
    n, radial = x.shape[-2], is_radial(kernel)
    mean = kernel_sum(kernel, x, x, x.new_full((n,), 1 / (n - unbiased)), skip_own=unbiased or radial).mean(-1)
    if unbiased or not radial:
        return mean
    with full_precision(x.device):
        return mean + radial_value(kernel, x.new_zeros(1) + sq_dist_floor(kernel, x.dtype))[0] / n
