"""Distances between two sets of vectors, ``(n, d)`` and ``(m, d)``. All are seeded."""

import warnings

import torch
from torch import Tensor, nn

from mmdgen.randomness import seeded
from mmdgen.sums.distances import in_float64


class _Given(nn.Identity):
    """Hands torchmetrics features that are already computed."""

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.num_features = num_features


def frechet_distance(fake: Tensor, real: Tensor) -> float:
    """Return the Fréchet distance between Gaussians fitted to each set. It is biased upwards for small samples."""
    from torchmetrics.image.fid import FrechetInceptionDistance  # slow to import, and points do without

    metric = FrechetInceptionDistance(_Given(real.shape[1]), sync_on_compute=False)  # only one rank scores
    metric.update(real.cpu().double(), real=True)
    metric.update(fake.cpu().double(), real=False)
    return max(0.0, metric.compute().item())


def kernel_distance(fake: Tensor, real: Tensor, seed: int = 0) -> float:
    """Return the kernel Inception distance (KID): the unbiased MMD² under a cubic kernel, averaged over subsets."""
    from torchmetrics.image.kid import KernelInceptionDistance

    size = min(1000, len(fake), len(real))
    subsets = 1 if size == len(fake) == len(real) else 20  # which would all be the same
    with warnings.catch_warnings(action="ignore"):  # it warns that it keeps the features in memory
        metric = KernelInceptionDistance(
            _Given(real.shape[1]), subsets=subsets, subset_size=size, sync_on_compute=False
        )
    metric.update(real.cpu().double(), real=True)
    metric.update(fake.cpu().double(), real=False)
    with seeded(seed):
        return metric.compute()[0].item()


def precision_recall(fake: Tensor, real: Tensor, neighbours: int = 3) -> tuple[float, float]:
    """Return the share of each set within the other's nearest-neighbour balls (Kynkäänniemi et al., 2019)."""
    fake, real = in_float64(fake), in_float64(real)
    shares = [within_reach(*pair, neighbours).double().mean().item() for pair in [(fake, real), (real, fake)]]
    return shares[0], shares[1]


def within_reach(points: Tensor, others: Tensor, neighbours: int = 3) -> Tensor:
    """Return which ``points`` lie in the ball of any of the ``others``, which reaches to its nearest ``neighbours``."""
    k = min(neighbours, len(others) - 1) + 1  # each point is its own nearest neighbour
    radii = torch.cat([torch.cdist(part, others).topk(k, largest=False).values[:, -1] for part in others.split(1024)])
    return torch.cat([(torch.cdist(part, others) <= radii).any(1) for part in points.split(1024)])


def sliced_wasserstein(fake: Tensor, real: Tensor, seed: int = 0, directions: int = 256) -> float:
    """Return the root mean square, over random directions, of the 2-Wasserstein distance between projections."""
    rng = torch.Generator().manual_seed(seed)
    axes = nn.functional.normalize(torch.randn(real.shape[1], directions, generator=rng, dtype=torch.float64), dim=0)
    count = max(len(fake), len(real))
    levels = (torch.arange(count, dtype=torch.float64) + 0.5) / count
    a, b = ((x.cpu().double() @ axes).sort(0).values[(levels * len(x)).long()] for x in (fake, real))
    return (a - b).square().mean().sqrt().item()
