"""The permutation test. A labelling assigns the pooled rows to the two samples: the true way, or at random."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from mmdgen.errors import InputError
from mmdgen.kernels import Anisotropic, Gaussian, Kernel, as_kernel
from mmdgen.sums import pair_values
from mmdgen.sums.pair_matrix import sq_distances
from mmdgen.sums.precision import full_precision
from mmdgen.two_sample.pooling import Pool, pool, spreads
from mmdgen.two_sample.statistics import column_differences, density_gaps, surprise, unbiased_mmd2

if TYPE_CHECKING:
    import pandas as pd

_MOST_BANDWIDTHS = 8
_WEIGHTS = (0.3, 0.5, 0.2)  # of three families of p-values: MMD², MMD² with the density gaps, and single columns
_MEASURED_ROWS = 1000  # the most rows whose distances set the bandwidths


@dataclass(frozen=True)
class TwoSampleResult:
    """The result of `two_sample_test`.

    Attributes:
        statistic: The unbiased MMD² under ``kernel``.
        p_value: The share of permutations, the given split included, under which the samples differ at least as much.
        kernel: The kernel that was given, or else the default Gaussian under which the samples differ most.
        columns: A p-value for each column, by its name or number, with those that differ most first. They are
            corrected for multiple testing. Empty if a kernel was given.
    """

    statistic: float
    p_value: float
    kernel: Kernel
    columns: dict[Any, float] = field(default_factory=dict)


class ScaledGaussian(Anisotropic):
    """A Gaussian kernel on columns that are each divided by their own spread."""

    @property
    def bandwidth(self) -> float:
        """The geometric mean of the columns' bandwidths, in their own units."""
        return math.exp(np.log(self.bandwidths).mean())


@torch.no_grad()
def two_sample_test(
    x: "Tensor | np.ndarray | pd.DataFrame",
    y: "Tensor | np.ndarray | pd.DataFrame",
    kernel: Kernel | Callable[[Tensor, Tensor], Tensor] | None = None,
    permutations: int = 1000,
    seed: int = 0,
) -> TwoSampleResult:
    """A permutation test of whether the rows of ``x`` ``(n, d)`` and ``y`` ``(m, d)`` have one distribution.

    Rows must be independent. Two DataFrames are matched by column name, and may hold categories, dates and empty
    cells. Time is quadratic in the rows, and memory is a byte for each row and permutation.

    Args:
        kernel: The test is of the MMD² under this kernel. By default, it combines a test of each column with the
            MMD² of whole rows under Gaussians of several bandwidths, and does not depend on the columns' units.
        permutations: How many random splits to draw. The smallest possible p-value is ``1 / (permutations + 1)``.
        seed: Seeds the permutations. Torch's global generator is not used.

    Example:
        >>> x, y = torch.randn(100, 3), torch.randn(100, 3)
        >>> result = two_sample_test(x, y + torch.tensor([0, 2, 0]), permutations=999)
        >>> result.p_value, next(iter(result.columns))
        (0.001, 1)
    """
    rows = pool(x, y)
    if not isinstance(permutations, int | np.integer) or permutations < 1:
        raise InputError(f"permutations must be a whole number of at least 1, but is {permutations}.")
    rng, count, device = torch.Generator().manual_seed(seed), len(rows.points), rows.points.device
    in_x = torch.empty(permutations + 1, count, dtype=torch.bool, device="cpu")  # the true labelling comes first
    in_x[0] = torch.arange(count, device="cpu") < rows.first
    for labelling in in_x[1:]:
        labelling.copy_(torch.randperm(count, generator=rng, device="cpu") < rows.first)
    in_x = in_x.T.to(device)
    with full_precision(device):
        if kernel is None:
            return _default_test(rows, in_x, torch.randperm(count, generator=rng, device="cpu").to(device))
        return _test_with(as_kernel(kernel), rows.points, in_x)


def _test_with(kernel: Kernel, points: Tensor, in_x: Tensor) -> TwoSampleResult:
    def values(rows: slice, columns: slice) -> list[Tensor]:
        pairs = pair_values(kernel, points[rows], points[columns]).to(torch.float64, copy=True)
        return [pairs.masked_fill_(pairs.abs() < 1e-30, 0)]  # denormal numbers would slow the product tenfold

    (statistics,), rounding, _ = unbiased_mmd2(values, 1, in_x, points.dtype)
    if not statistics.isfinite().all():
        raise InputError("the kernel's values are not finite on these samples.")
    return TwoSampleResult(statistics[0].item(), _share_reaching(statistics, statistics[0] - rounding), kernel)


def _default_test(rows: Pool, in_x: Tensor, shuffled: Tensor) -> TwoSampleResult:
    scales = np.where(rows.is_indicator, 1, spreads(rows.points.cpu().double().numpy()))
    points = rows.points.double() / torch.from_numpy(scales).to(in_x.device)
    bandwidths = _bandwidths(points[shuffled[:_MEASURED_ROWS]])

    def values(first: slice, second: slice) -> Iterator[Tensor]:
        sq_dist = sq_distances(points[first], points[second])[0]
        for bandwidth in bandwidths:  # the floor keeps out denormal numbers, which are slow
            yield (sq_dist / (-2 * bandwidth**2)).clamp_min_(-60).exp_()

    by_kernel, rounding, row_sums = unbiased_mmd2(values, len(bandwidths), in_x, torch.float32)
    by_column = column_differences(list(rows.columns.values()), in_x)
    kernels = surprise(by_kernel, rounding)
    columns = torch.logaddexp(*(surprise(each, 1e-9 * each.amax(1)) for each in by_column)) - math.log(2)
    both = kernels + surprise(density_gaps(row_sums, in_x), 1e-9 * row_sums.sqrt().sum(1))
    families = kernels, both - both.log1p(), columns  # the second is Fisher's rule for two p-values
    # The weighted harmonic mean of all the p-values, which is itself compared over the labellings.
    combined = torch.cat([each + math.log(weight / len(each)) for each, weight in zip(families, _WEIGHTS)]).logsumexp(0)

    best, names, worst = int(kernels[:, 0].argmax()), list(rows.columns), columns.amax(0)
    widths = (bandwidths[best] * scales).tolist()
    order = columns[:, 0].argsort(descending=True, stable=True).tolist()
    return TwoSampleResult(
        by_kernel[best, 0].item(),
        _share_reaching(combined, combined[0] - 1e-9),
        Gaussian(widths[0]) if len(set(widths)) == 1 else ScaledGaussian(Gaussian(), widths),
        {names[j]: _share_reaching(worst, columns[j, 0] - 1e-9) for j in order},
    )


def _bandwidths(points: Tensor) -> list[float]:
    """Bandwidths from the first percentile of the distances up to their median, each about twice the last."""
    distances = sq_distances(points, points)[0].fill_diagonal_(0).sqrt().cpu().numpy()
    distances = distances[(distances > 0) & np.isfinite(distances)]
    if not len(distances):
        return [1.0]
    small, median = np.quantile(distances, [0.01, 0.5])
    narrowest = min(small, median / 4)
    count = min(_MOST_BANDWIDTHS, 1 + round(math.log2(median / narrowest)))
    return np.geomspace(narrowest, median, count).tolist()


def _share_reaching(values: Tensor, level: Tensor) -> float:
    """The share of ``values`` at or above ``level``. Callers lower it by their rounding, so that ties count."""
    return (values >= level).sum().item() / len(values)
