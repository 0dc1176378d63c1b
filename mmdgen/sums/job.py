"""The input (`Job`) and the output (`Sums`) that all three paths share."""

from typing import NamedTuple

import torch
from torch import Tensor

from mmdgen.kernels import Kernel

NOTHING = torch.empty(0, dtype=torch.float32, device="cpu")
"""Stands for any of the `Sums` that was not asked for."""


class Job(NamedTuple):
    """The sums ``sum_j weights_j k(z_i, points_j)`` of ``b`` problems, for ``k`` kernels that share their distances.

    Gradients are those of the total of these sums over ``i``, each multiplied by ``outer_i``.
    No tensor here requires a gradient.
    """

    kernels: list[Kernel]
    z: Tensor  # (b, q, d)
    points: Tensor  # (b, m, d)
    weights: Tensor  # (k, b, m)
    skip_own: bool = False  # query i ignores point i
    outer: Tensor | None = None  # (k, b, q), all 1 by default
    values: bool = False  # this and the next two say which of the `Sums` are wanted
    by_z: bool = False
    by_points: bool = False

    def swapped(self) -> "Job":
        """The job with queries and points exchanged: its ``by_z`` is this job's ``by_points``."""
        outer = self.z.new_ones(len(self.kernels), *self.z.shape[:2]) if self.outer is None else self.outer
        return Job(self.kernels, self.points, self.z, outer, self.skip_own, self.weights, by_z=True)


class Sums(NamedTuple):
    """The values and gradients of a `Job`. Those that it did not ask for are `NOTHING`."""

    values: Tensor  # (k, b, q), without ``outer``
    by_z: Tensor  # (k, b, q, d)
    by_points: Tensor  # (k, b, m, d)
