"""Distances between two sets of vectors, ``(n, d)`` and ``(m, d)``. All are seeded."""

import torch
from torch import Tensor, nn

from mmdgen.sums.distances import in_float64


def frechet_distance(fake: Tensor, real: Tensor) -> float:
    """Return the Fréchet distance between Gaussians fitted to each set. It is biased upwards for small samples."""
    fake, real = fake.cpu().double(), real.cpu().double()
    a, b = _covariance_root(fake), _covariance_root(real)
    # The trace of the root of the covariances' product, from a symmetric matrix no larger than either set.
    cross = a @ b.T if len(a) <= len(b) else b @ a.T
    overlap = torch.linalg.eigvalsh(cross @ cross.T).clamp_min(0).sqrt().sum()
    total = (fake.mean(0) - real.mean(0)).square().sum() + a.square().sum() + b.square().sum() - 2 * overlap
    return max(0.0, total.item())


def _covariance_root(x: Tensor) -> Tensor:
    """Return a matrix ``r``, of at most as many rows as columns, for which ``r.T @ r`` is the covariance."""
    centred = (x - x.mean(0)) / (len(x) - 1) ** 0.5
    return centred if len(x) <= x.shape[1] else torch.linalg.qr(centred, mode="r").R


def kernel_distance(fake: Tensor, real: Tensor, seed: int = 0) -> float:
    """Return the kernel Inception distance (KID): the unbiased MMD² under a cubic kernel, averaged over subsets."""
    size, rng = min(1000, len(fake), len(real)), torch.Generator().manual_seed(seed)
    fake = in_float64(fake)
    real = in_float64(real).to(fake.device)

    def of_subsets() -> float:
        x, y = (each[torch.randperm(len(each), generator=rng)[:size]] for each in (fake, real))
        xx, yy, xy = ((a @ b.T / a.shape[1] + 1) ** 3 for a, b in [(x, x), (y, y), (x, y)])
        return ((xx.sum() - xx.trace() + yy.sum() - yy.trace()) / (size * (size - 1)) - 2 * xy.mean()).item()

    subsets = 1 if size == len(fake) == len(real) else 20  # which would all be the same
    return sum(of_subsets() for _ in range(subsets)) / subsets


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
