"""Test statistics of two samples, computed at once for many labellings (permutations) of their pooled rows.

``in_x`` is a boolean ``(rows, labellings)``, and says which rows each labelling puts in the first sample.
"""

from collections.abc import Callable, Iterable
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor

_BLOCK = 512
_BINS = 16  # the most quantile bins of a column of numbers
_COLUMNS_AT_ONCE = 64


def unbiased_mmd2(
    pair_values: Callable[[slice, slice], Iterable[Tensor]], kernels: int, in_x: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """The unbiased MMD² ``(kernels, labellings)`` in float64, a bound on each kernel's rounding, and its row sums.

    With ``K`` the kernel matrix less its diagonal, and ``c`` a labelling less its mean ``share``, it follows from
    ``c K c``, ``c K 1`` and ``1 K 1``. Only the first takes a matrix product, and centring keeps that from cancelling.

    Args:
        pair_values: Gives each kernel's values between two ranges of rows, as new float64 tensors.
        dtype: Of the matrix products.
    """
    count, n = len(in_x), int(in_x[:, 0].sum())
    m, share = count - n, n / count
    quadratic, linear = torch.zeros(2, kernels, in_x.shape[1], dtype=torch.float64, device=in_x.device)
    row_sums, size = quadratic.new_zeros(kernels, count), quadratic.new_zeros(kernels)
    bands = [slice(start, start + _BLOCK) for start in range(0, count, _BLOCK)]
    for rows, columns in combinations_with_replacement(bands, 2):
        left, right = (in_x[band].to(dtype) - share for band in (rows, columns))
        for k, pairs in enumerate(pair_values(rows, columns)):
            if rows == columns:
                pairs.fill_diagonal_(0).mul_(0.5)  # every block is counted with its transpose
            row_sums[k, rows] += pairs.sum(1)
            row_sums[k, columns] += pairs.sum(0)
            size[k] += 2 * torch.linalg.vector_norm(pairs, 1)
            quadratic[k] += 2 * (pairs.to(dtype) @ right).mul_(left).sum(0)
    for band in bands:
        linear += row_sums[:, band] @ (in_x[band].double() - share)
    total = row_sums.sum(1, keepdim=True)
    within_x = quadratic + 2 * share * linear + share**2 * total
    within_y = quadratic - 2 * (1 - share) * linear + (1 - share) ** 2 * total
    across = (total - within_x - within_y) / 2
    statistics = within_x / (n * (n - 1)) + within_y / (m * (m - 1)) - 2 * across / (n * m)
    return statistics, 16 * torch.finfo(dtype).eps * size / count**2 / min(n, m) ** 0.5, row_sums


def density_gaps(row_sums: Tensor, in_x: Tensor) -> Tensor:
    """How much denser the pooled rows are around one sample than around the other, as ``(kernels, labellings)``.

    A kernel's row sums estimate the density, and the square root stabilises their variance. A sample that is more
    spread out, as a whole or in one mode, has more rows where the density is low. The MMD sees this only faintly.
    """
    roots = row_sums.sqrt()
    roots -= roots.mean(1, keepdim=True)
    parts = zip(roots.split(_BLOCK, dim=1), in_x.split(_BLOCK))
    return torch.stack([some @ labels.double() for some, labels in parts]).sum(0).abs()


def column_differences(columns: list[np.ndarray], in_x: Tensor) -> Tensor:
    """For each column alone, two statistics ``(2, columns, labellings)`` that depend on no units.

    The first adds up the squared gaps, each over its variance, between the samples' shares of some sets of rows. For a
    category those are its levels, which gives chi-squared. For numbers they are the empty cells, and the rows below
    each of some quantiles, which gives the Anderson-Darling statistic on a grid. The second is the largest of those
    gaps, which sees a new level or new empty cells in a few rows.
    """
    count, share, found = len(in_x), in_x[:, 0].double().mean(), []
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        sets = [_sets(column) for column in columns[start : start + _COLUMNS_AT_ONCE]]
        members = torch.from_numpy(np.concatenate(sets)).to(in_x.device)
        parts = zip(members.split(4096, dim=1), in_x.split(4096))
        from_x = sum((some.float() @ labels.float()).double() for some, labels in parts)  # whole numbers, so exact
        sizes = members.sum(1, keepdim=True).double()
        gaps = (from_x - share * sizes).square() / (sizes * (count - sizes)).clamp_min(1)
        found += [torch.stack([part.sum(0), part.amax(0)]) for part in gaps.split([len(each) for each in sets])]
    return torch.stack(found, dim=1)


def _sets(column: np.ndarray) -> np.ndarray:
    """The sets of rows that `column_differences` compares for one column, as a boolean ``(sets, rows)``."""
    if column.dtype.kind != "f":
        return column == np.arange(column.max() + 1)[:, None]
    ordered = np.sort(column[~np.isnan(column)])
    edges = ordered[np.arange(1, _BINS) * len(ordered) // _BINS] if len(ordered) else ordered
    recurring = np.unique(edges[1:][edges[1:] == edges[:-1]])  # very common values, which get a ``<`` set too
    return np.concatenate([column <= np.unique(edges)[:, None], column < recurring[:, None], np.isnan(column)[None]])


def surprise(statistics: Tensor, rounding: Tensor) -> Tensor:
    """``-log p`` of each labelling's statistic among all ``(statistics, labellings)``, so that all share a scale.

    Ranks cannot tell a labelling that just leads from one that leads by far. So the largest also gains its lead over
    the next, in units of the decay length of the others' upper tail. Values within ``rounding`` of each other are ties.
    """
    count, ordered = statistics.shape[1], statistics.sort().values
    as_large = count - torch.searchsorted(ordered, statistics - rounding[:, None])
    tail = (ordered[:, (count - 2) * 9 // 10] - ordered[:, (count - 2) // 2]) / np.log(5)
    tail = torch.maximum(tail, ordered[:, :-1].std(1, correction=0) / 2) + rounding + 1e-300
    lead = (statistics - (ordered[:, -2] + rounding)[:, None]).clamp_min(0) / tail[:, None]
    return (count / as_large.double()).log() + lead
