"""Checks of the Triton path. `test_fused.py` runs them on a GPU, and on the CPU under Triton's interpreter."""

import itertools
from unittest import mock

import numpy as np
import torch

from mmdgen.kernels import Gaussian, Laplace
from mmdgen.sums import dispatch
from mmdgen.sums.gpu import fused
from support import reference as ref
from support.profiles import TRACEABLE, Custom

PRODUCTS = ("at_once", "by_products")


def gradients(program, kernels, z, points, skip_own=False):
    """The gradients of one problem, with weights of 1."""
    weights = torch.ones(1, 1, len(points), device=z.device)
    return fused.gradients(program, fused.traced(kernels), z[None], points[None], weights, skip_own)[0, 0]


def check_shapes(device):
    cases = [("by_differences", 1, 5, 9, False), ("by_differences", 3, 20, 21, True)]
    cases += [(program, *shape) for program in PRODUCTS for shape in [(20, 70, 150, True), (150, 9, 70, False)]]
    for program, dim, n, m, skip_own in cases:
        z, points = (sample + 100 for sample in ref.samples(dim, n, m, batch=(2,), device=device))
        weights, kernels = torch.randn(2, m, device=device), fused.traced([Gaussian(0.5), Laplace(0.2)])
        outs = fused.gradients(program, kernels, z, points, weights.expand(2, -1, -1), skip_own)
        mask = (1 - skip_own * np.eye(n, m)) * ref.array(weights[1])
        for out, (name, h) in zip(outs, [("gaussian", 0.5), ("laplace", 0.2)]):
            expected = (ref.pair_gradients(name, h, z[1], points[1]) * mask[..., None]).sum(1)
            assert ref.error(out[1], expected) < 1e-5, (program, dim, name)


@mock.patch.object(fused, "_STORED_PAIRS", 1)
def check_own_pairs_of_later_blocks(device):
    for program, dim in [("by_differences", 2), ("at_once", 12), ("by_products", 130)]:
        z, points = ref.samples(dim, 140, 170, device=device)
        points[135] = z[135] + 1e-3  # it would dominate if it were not skipped
        points[0] = z[139] + 1e-5
        expected = (ref.pair_gradients("laplace", 0.2, z, points) * (1 - np.eye(140, 170))[..., None]).sum(1)
        assert ref.error(gradients(program, [Laplace(0.2)], z, points, skip_own=True), expected) < 1e-5, program


def check_small_problems_and_values(device):
    for dim, n, m, skip_own in [(2, 5, 140, False), (784, 4, 12, True)]:
        z, points = ref.samples(dim, n, m, device=device)
        weights, kernels = torch.rand(m, device=device), [Laplace(0.7)]
        job = z[None], points[None], weights[None, None], skip_own
        mask = (1 - skip_own * np.eye(n, m)) * ref.array(weights)
        values = np.exp(-np.linalg.norm(ref.array(z)[:, None] - ref.array(points), axis=-1) / 0.7)
        slopes = (ref.pair_gradients("laplace", 0.7, z, points) * mask[..., None]).sum(1)
        assert ref.error(fused.values(fused.traced(kernels, False), *job)[0, 0], (values * mask).sum(1)) < 1e-5
        assert ref.error(fused.gradients("by_differences", fused.traced(kernels), *job)[0, 0], slopes) < 1e-5


def check_near_and_coincident_pairs(device):
    z, points = ref.samples(20, 10, 30, device=device)
    points[0], points[1] = z[0], z[1] + 1e-5
    for program in PRODUCTS:
        found = gradients(program, [Laplace()], z, points)
        assert ref.error(found, ref.pair_gradients("laplace", 1.0, z, points).sum(1)) < 1e-5, program


def check_custom_profiles(device):
    z, points = ref.samples(12, 10, 30, device=device)
    for name, profile in TRACEABLE.items():
        at = z.double().requires_grad_()
        total = profile((at[:, None] - points).square().sum(-1) / 0.8**2).sum()
        assert (
            ref.error(gradients("at_once", [Custom(profile)], z, points), torch.autograd.grad(total, at)[0]) < 1e-5
        ), name


def check_huge_cells(device):
    for program, huge, row in itertools.product(PRODUCTS, (1e10, 9.97e36), (0, 2)):
        z, points = ref.samples(20, 10, 30, device=device)
        z[row, 0] = points[5, 0] = huge
        found = gradients(program, [Gaussian()], z, points)
        assert ref.error(found, ref.pair_gradients("gaussian", 1.0, z, points).sum(1)) < 1e-5, program


def check_first_use(device):
    for program in ("by_differences", *PRODUCTS):
        dispatch._check_fused(torch.device(device), program)


CHECKS = [check for name, check in dict(globals()).items() if name.startswith("check_")]

if __name__ == "__main__":
    torch.manual_seed(0)
    for check in CHECKS:
        check("cpu")
    print(f"{len(CHECKS)} checks done")
