import re
import runpy
from pathlib import Path

import pytest
import torch
from support import reference as ref
from torch import nn
from torch.autograd import forward_ad, grad, gradcheck, gradgradcheck

from mmdgen import mmd2
from mmdgen.heads import Exact, Nystrom, RandomFeatures, Sinkhorn, Sobolev
from mmdgen.kernels import Anisotropic, Gaussian, Laplace, Matern


def leaves(*tensors):
    return [torch.as_tensor(tensor, dtype=torch.float64).clone().requires_grad_() for tensor in tensors]


def check_both_orders(function, inputs):
    assert gradcheck(function, inputs, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("name", ref.KERNELS)  # the rough ones too, as no two points here coincide
@pytest.mark.parametrize("dim, unbiased", [(2, False), (6, True)])
def test_mmd2_by_points_weights_and_bandwidth(name, dim, unbiased):
    def function(x, y, a, b, h):
        return mmd2(x, y, ref.KERNELS[name][0](h), unbiased, x_weights=a, y_weights=b)

    inputs = leaves(*ref.samples(dim, 4, 3, batch=(2,)), 0.5 + torch.rand(2, 4), 0.5 + torch.rand(3), 0.8)
    check_both_orders(function, inputs)


HEADS = {
    "exact": lambda h: Exact(Matern(h, nu=2.5)),
    "product": lambda h: Exact(Gaussian(h) * Laplace([1.0, 2.0])),
    "anisotropic": lambda h: Exact(Anisotropic(Gaussian(), h * torch.arange(1, 6))),
    "function": lambda h: Exact(lambda a, b: (h + a @ b.T) ** 3),
    "features": lambda h: RandomFeatures(Gaussian(h), 8),
    "nystrom": lambda h: Nystrom(Laplace(h), 5),
    "sinkhorn": lambda h: Sinkhorn(0.5, iterations=2),
    "sobolev": lambda h: Sobolev(Gaussian(h), 4, ridge=0.1),
}


@pytest.mark.parametrize("name", HEADS)
def test_a_witness_by_queries_samples_weights_and_bandwidth(name):
    def function(z, x, y, a, h):
        torch.manual_seed(0)
        return HEADS[name](h)(x, y, a)(z)

    check_both_orders(function, leaves(torch.randn(3, 5) / 3, *ref.samples(5, 4, 3), 0.5 + torch.rand(4), 0.8))


@pytest.mark.parametrize("dim", [2, 6])
@pytest.mark.parametrize(
    "name, curvature",
    [("gaussian", -1), ("imq", -1), ("rq", -1), ("matern32", -3), ("matern52", -5 / 3), ("laplace", 0)],
)
def test_the_hessian_where_two_points_coincide(name, curvature, dim):
    x, far = torch.randn(1, dim, dtype=torch.float64), torch.full((1, dim), 1e3, dtype=torch.float64)
    witness = Exact(ref.KERNELS[name][0](0.5))(x, far)
    hessian = torch.autograd.functional.hessian(lambda z: witness(z[None])[0], x[0].clone())
    torch.testing.assert_close(hessian, curvature / 0.5**2 * torch.eye(dim).double(), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("through", ["mmd2", "witness"])
def test_a_critics_gradient_penalty_matches_dense_autograd_over_several_blocks(through, device):
    critic, (x, y) = nn.Sequential(nn.Linear(3, 6), nn.Tanh()).to(device), ref.samples(3, 530, 300, device=device)

    def dense(a, b):
        return torch.exp(-(a[:, None] - b).square().sum(-1) / 0.98).mean(1)

    def penalty_gradient(x, y, reference):
        z = x.clone().requires_grad_()
        a, b, c = critic(z), critic(x), critic(y)
        if through == "witness":
            value = dense(a, b) - dense(a, c) if reference else Exact(Gaussian(0.7))(b, c)(a)
        elif reference:
            value = dense(a, a).mean() + dense(c, c).mean() - 2 * dense(a, c).mean()
        else:
            value = mmd2(a, c, Gaussian(0.7))
        (slope,) = grad(value.sum(), z, create_graph=True)
        return grad(slope.square().sum(), critic[0].weight)[0]

    actual = penalty_gradient(x, y, reference=False)
    critic.double()
    assert ref.error(actual, penalty_gradient(x.double(), y.double(), reference=True)) < 1e-4


def test_autograd_keeps_nothing_larger_than_the_points():
    (x, y), sizes = leaves(*ref.samples(2, 900, 900)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        (slope,) = grad(mmd2(x, y, Gaussian()), x, create_graph=True)
        assert max(sizes) <= x.numel()
        slope.square().sum().backward()
    assert x.numel() < max(sizes) <= 2**16  # the second derivative holds one block at a time


@pytest.mark.parametrize(
    "function", [lambda x, y: mmd2(x, y, Gaussian()), lambda x, y: Exact(Gaussian())(y, -y)(x).sum()]
)
def test_what_is_not_supported_raises(function):
    x, y = leaves(*ref.samples(2, 4, 3))
    (slope,) = grad(function(x, y), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="not three times"):
        grad(slope.square().sum(), x, create_graph=True)
    for transform, at in [(torch.func.grad, x), (torch.func.jacfwd, x), (torch.func.vmap, x[None])]:
        with pytest.raises(NotImplementedError, match=r"torch\.func"):
            transform(lambda z: function(z, y))(at)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        function(forward_ad.make_dual(x, torch.ones_like(x)), y)


def test_the_mmd_gan_example_lowers_the_mmd(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/mmd_gan.py"), run_name="__main__")
    before, after = re.search(r"fell from (\S+) to (\S+)", capsys.readouterr().out).groups()
    assert float(after) < float(before) / 10
