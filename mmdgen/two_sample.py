"""A permutation test of whether two samples come from one distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor

from mmdgen.discrepancy import pooled_median
from mmdgen.errors import InputError
from mmdgen.heads.base import as_samples
from mmdgen.kernels import Gaussian, Kernel, as_kernel
from mmdgen.sums import pair_values
from mmdgen.sums.precision import full_precision

_MEDIANS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1.0, 2.0)  # the default bandwidths, in median distances
_BLOCK = 512


@dataclass(frozen=True)
class TwoSampleResult:
    """What `two_sample_test` found.

    Attributes:
        statistic: The unbiased MMD² under ``kernel``.
        p_value: The share of all labellings, the true one included, that differ at least as much as it does.
        kernel: The kernel that was given, or else the default one under which the samples differ most.
    """

    statistic: float
    p_value: float
    kernel: Kernel


@torch.no_grad()
def two_sample_test(
    x: Tensor | np.ndarray,
    y: Tensor | np.ndarray,
    kernel: Kernel | Callable[[Tensor, Tensor], Tensor] | None = None,
    permutations: int = 1000,
    seed: int = 0,
) -> TwoSampleResult:
    """Test whether the rows of ``x`` ``(n, d)`` and of ``y`` ``(m, d)`` are independent draws from one distribution.

    Each kernel value is computed once, and serves every permutation. Memory is a byte for each
    point and permutation.

    Args:
        kernel: By default, Gaussians from 1/16 to 2 median distances wide. The MMD² of each is
            standardised over the labellings, and the largest counts. Every permutation gets the same
            choice, so the test keeps its level.
        permutations: The smallest possible p-value is ``1 / (permutations + 1)``.
        seed: Of the permutations. Torch's global generator is not used.

    Example:
        >>> x, y = torch.randn(100, 2), torch.randn(100, 2)
        >>> two_sample_test(x, y + 1, permutations=999).p_value
        0.001
    """
    x, y = as_samples(x, y)
    if x.ndim != 2 or min(len(x), len(y)) < 2:
        raise InputError(f"the test needs two matrices of at least 2 rows, not {tuple(x.shape)} and {tuple(y.shape)}.")
    if not isinstance(permutations, int | np.integer) or permutations < 1:
        raise InputError(f"permutations must be a whole number of at least 1, but is {permutations}.")
    rng, count = torch.Generator().manual_seed(seed), len(x) + len(y)
    in_x = torch.empty(count, permutations + 1, dtype=torch.bool, device="cpu")  # a column for each labelling
    order = torch.randperm(count, generator=rng, device="cpu")  # so that the median's subsample ignores the labels
    in_x[:, 0] = order < len(x)
    for column in range(1, permutations + 1):
        in_x[:, column] = torch.randperm(count, generator=rng, device="cpu") < len(x)
    points, in_x = torch.cat([x, y])[order.to(x.device)], in_x.to(x.device)
    if kernel is None:
        median = pooled_median(points)
        kernels: list[Kernel] = [Gaussian(median * factor) for factor in _MEDIANS]
    else:
        kernels = [as_kernel(kernel)]
    with full_precision(x.device):
        found = [_unbiased_mmd2(each, points, in_x, len(x)) for each in kernels]
    statistics, rounding = (torch.stack(parts) for parts in zip(*found))
    if not statistics.isfinite().all():
        raise InputError("the kernel's values are not finite. Check the samples for NaN and infinity.")
    spread = statistics.std(1) + rounding + 1e-300
    scores = (statistics - statistics.mean(1, keepdim=True)) / spread[:, None]
    best = int(scores[:, 0].argmax())
    # Labellings that differ from the true one by rounding alone are ties, and count against rejecting.
    reached = (scores + (rounding / spread)[:, None]).amax(0) >= scores[best, 0]
    return TwoSampleResult(statistics[best, 0].item(), reached.sum().item() / len(reached), kernels[best])


def _unbiased_mmd2(kernel: Kernel, points: Tensor, in_x: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """The statistic of each labelling in float64, and a bound on its rounding.

    With ``K`` the kernel matrix less its diagonal, and ``c`` a labelling less its mean ``share``, it follows from
    ``c K c``, ``c K 1`` and ``1 K 1``. Only the first takes a matrix product, and centring keeps that from cancelling.
    """
    count, share = len(points), n / len(points)
    m = count - n
    quadratic, linear = torch.zeros(2, in_x.shape[1], dtype=torch.float64, device=points.device)
    row_sums, size = torch.zeros(count, dtype=torch.float64, device=points.device), quadratic.new_zeros(())
    bands = [slice(start, start + _BLOCK) for start in range(0, count, _BLOCK)]
    for rows, columns in combinations_with_replacement(bands, 2):
        pairs = pair_values(kernel, points[rows], points[columns]).to(torch.float64, copy=True)
        pairs.masked_fill_(pairs.abs() < 1e-30, 0)  # denormal numbers would slow the product tenfold
        if rows == columns:
            pairs.fill_diagonal_(0).mul_(0.5)  # every block is counted with its transpose
        row_sums[rows] += pairs.sum(1)
        row_sums[columns] += pairs.sum(0)
        size += 2 * pairs.abs().sum()
        left, right = (in_x[band].to(points.dtype) - share for band in (rows, columns))
        quadratic += 2 * (pairs.to(points.dtype) @ right).mul_(left).sum(0)
    for band in bands:
        linear += row_sums[band] @ (in_x[band].double() - share)
    total = row_sums.sum()
    within_x = quadratic + 2 * share * linear + share**2 * total
    within_y = quadratic - 2 * (1 - share) * linear + (1 - share) ** 2 * total
    across = (total - within_x - within_y) / 2
    statistics = within_x / (n * (n - 1)) + within_y / (m * (m - 1)) - 2 * across / (n * m)
    return statistics, 16 * torch.finfo(points.dtype).eps * size / count**2 / min(n, m) ** 0.5
