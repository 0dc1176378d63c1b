"""Kernels and witnesses from their definitions, in float64. Nothing here uses the library's sums."""

import numpy as np
import torch

from mmdgen import kernels

# name: (kernel at bandwidth h, k(r), dk/dr), where r is the distance over h
KERNELS = {
    "gaussian": (kernels.Gaussian, lambda r: np.exp(-(r**2) / 2), lambda r: -r * np.exp(-(r**2) / 2)),
    "laplace": (kernels.Laplace, lambda r: np.exp(-r), lambda r: -np.exp(-r)),
    "energy": (kernels.Energy, lambda r: -r, lambda r: -np.ones_like(r)),
    "imq": (kernels.InverseMultiquadric, lambda r: (1 + r**2) ** -0.5, lambda r: -r * (1 + r**2) ** -1.5),
    "rq": (
        lambda h: kernels.RationalQuadratic(h, alpha=2.0),
        lambda r: (1 + r**2 / 4) ** -2,
        lambda r: -r * (1 + r**2 / 4) ** -3,
    ),
    "matern32": (
        kernels.Matern,
        lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
        lambda r: -3 * r * np.exp(-(3**0.5) * r),
    ),
    "matern52": (
        lambda h: kernels.Matern(h, nu=2.5),
        lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
        lambda r: -5 / 3 * r * (1 + 5**0.5 * r) * np.exp(-(5**0.5) * r),
    ),
}


def array(x):
    return x.detach().cpu().double().numpy() if isinstance(x, torch.Tensor) else x


def matrix(name, h, a, b):
    return KERNELS[name][1](np.linalg.norm(array(a)[:, None] - array(b)[None], axis=-1) / h)


def pair_gradients(name, h, z, points):
    difference = array(z)[:, None] - array(points)[None]
    distance = np.linalg.norm(difference, axis=-1, keepdims=True)
    return KERNELS[name][2](distance / h) / h * difference / np.where(distance > 0, distance, 1)


def witness(name, h, z, x, y):
    return matrix(name, h, z, x).mean(1) - matrix(name, h, z, y).mean(1)


def gradient(name, h, z, x, y):
    return pair_gradients(name, h, z, x).mean(1) - pair_gradients(name, h, z, y).mean(1)


def error(actual, expected):
    return np.linalg.norm(array(actual) - array(expected)) / np.linalg.norm(array(expected))


def samples(dim, n=60, m=75, batch=(), device="cpu", dtype=torch.float32):
    """Two different clouds, with distances of about 1 in any dimension."""
    x, y = torch.randn(*batch, n, dim, dtype=dtype), 0.8 * torch.randn(*batch, m, dim, dtype=dtype) + 0.3
    return (x / (2 * dim) ** 0.5).to(device), (y / (2 * dim) ** 0.5).to(device)


def weighted_samples(dim, n=20, m=25, **options):
    x, y = samples(dim, n, m, **options)
    a, b = (3 * torch.rand_like(sample[..., 0]) for sample in (x, y))
    return x, y, a, b


def dense_mmd2(x, y, a, b, unbiased):
    """The definition under the Gaussian at bandwidth 0.7, for autograd."""

    def mean(p, q, weights):
        return (torch.exp(-(p[:, None] - q).square().sum(-1) / 0.98) * weights).sum() / weights.sum()

    within = [mean(p, p, torch.outer(w, w) - unbiased * torch.diag(w * w)) for p, w in [(x, a), (y, b)]]
    return sum(within) - 2 * mean(x, y, torch.outer(a, b))
