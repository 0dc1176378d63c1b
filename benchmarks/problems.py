"""The samples and the custom kernel that the benchmarks of kernel sums share."""

import torch
from torch import Tensor

from mmdgen.kernels import RadialKernel

BANDWIDTH = 0.5  # typical distances are 1


class UsersGaussian(RadialKernel):
    def profile(self, sq_dist: Tensor) -> Tensor:
        return (-0.5 * sq_dist).exp()


def clouds(problems: int, n: int, dim: int, device: str) -> tuple[Tensor, Tensor]:
    x, y = torch.randn(2, problems, n, dim, device=device) / (2 * dim) ** 0.5
    return x, 0.8 * y + 0.3 / dim**0.5
