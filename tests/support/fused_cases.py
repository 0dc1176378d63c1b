"""Checks of the Triton path. `test_fused.py` runs them on a GPU, and on the CPU under Triton's interpreter."""

from unittest import mock

import numpy as np
import torch

from mmdgen.kernels import Gaussian, Laplace
from mmdgen.sums import dispatch
from mmdgen.sums.gpu import fused
from support import reference as ref
from support.profiles import TRACEABLE, Custom

BY_PRODUCTS = mock.patch.object(fused, "_FEW_PAIRS", 0)  # however small the problem


@BY_PRODUCTS
def check_shapes(device):
    for dim, n, m, skip_own in [(1, 5, 9, False), (3, 20, 21, True), (20, 70, 150, True), (150, 9, 70, False)]:
        z, points = (sample + 100 for sample in ref.samples(dim, n, m, batch=(2,), device=device))
        weights = torch.randn(2, m, device=device)
        outs = fused.gradients([Gaussian(0.5), Laplace(0.2)], z, points, weights.expand(2, -1, -1), skip_own)
        mask = (1 - skip_own * np.eye(n, m)) * ref.array(weights[1])
        for out, (name, h) in zip(outs, [("gaussian", 0.5), ("laplace", 0.2)]):
            expected = (ref.pair_gradients(name, h, z[1], points[1]) * mask[..., None]).sum(1)
            assert ref.error(out[1], expected) < 1e-5, (dim, name)


@BY_PRODUCTS
@mock.patch.object(fused, "_STORED_PAIRS", 1)
def check_queries_in_pieces(device):
    z, points = ref.samples(130, 140, 141, device=device)
    points[135] = z[135] + 1e-3  # it would dominate if it were not skipped
    points[0] = z[139] + 1e-5
    (out,) = fused.gradients([Laplace(0.2)], z[None], points[None], torch.ones(1, 1, 141, device=device), True)
    expected = (ref.pair_gradients("laplace", 0.2, z, points) * (1 - np.eye(140, 141))[..., None]).sum(1)
    assert ref.error(out[0], expected) < 1e-5


def check_small_problems_and_values(device):
    for dim, n, m, skip_own in [(2, 5, 140, False), (784, 4, 12, True)]:
        z, points = ref.samples(dim, n, m, device=device)
        weights = torch.rand(m, device=device)
        job = [Laplace(0.7)], z[None], points[None], weights[None, None], skip_own
        mask = (1 - skip_own * np.eye(n, m)) * ref.array(weights)
        values = np.exp(-np.linalg.norm(ref.array(z)[:, None] - ref.array(points), axis=-1) / 0.7)
        gradients = ref.pair_gradients("laplace", 0.7, z, points)
        assert ref.error(fused.values(*job)[0, 0], (values * mask).sum(1)) < 1e-5
        assert ref.error(fused.gradients(*job)[0, 0], (gradients * mask[..., None]).sum(1)) < 1e-5


@BY_PRODUCTS
def check_near_and_coincident_pairs(device):
    z, points = ref.samples(20, 10, 30, device=device)
    points[0], points[1] = z[0], z[1] + 1e-5
    (out,) = fused.gradients([Laplace()], z[None], points[None], torch.ones(1, 1, 30, device=device), False)
    assert ref.error(out[0], ref.pair_gradients("laplace", 1.0, z, points).sum(1)) < 1e-5


@BY_PRODUCTS
def check_custom_profiles(device):
    z, points = ref.samples(12, 10, 30, device=device)
    for name, profile in TRACEABLE.items():
        (out,) = fused.gradients([Custom(profile)], z[None], points[None], torch.ones(1, 1, 30, device=device), False)
        at = z.double().requires_grad_()
        total = profile((at[:, None] - points).square().sum(-1) / 0.8**2).sum()
        assert ref.error(out[0], torch.autograd.grad(total, at)[0]) < 1e-5, name


@BY_PRODUCTS
def check_huge_cells(device):
    for huge in (1e10, 9.97e36):
        z, points = ref.samples(20, 10, 30, device=device)
        z[2, 0] = points[5, 0] = huge
        (out,) = fused.gradients([Gaussian()], z[None], points[None], torch.ones(1, 1, 30, device=device), False)
        assert ref.error(out[0], ref.pair_gradients("gaussian", 1.0, z, points).sum(1)) < 1e-5


def check_first_use(device):
    dispatch._check_fused(torch.device(device))


CHECKS = [check for name, check in dict(globals()).items() if name.startswith("check_")]

if __name__ == "__main__":
    torch.manual_seed(0)
    for check in CHECKS:
        check("cpu")
    print(f"{len(CHECKS)} checks done")
