import pytest
import torch
from support import reference as ref

from mmdgen import InputError, NoisyFlow, mmd2
from mmdgen.heads import Exact, Head, Nystrom, RandomFeatures, Sinkhorn, Sobolev
from mmdgen.kernels import Gaussian, Laplace

HEADS = {
    "features": lambda: RandomFeatures(Gaussian([0.5, 2.0]), 128),
    "nystrom": lambda: Nystrom(Laplace([0.5, 2.0]), 40),
    "sinkhorn": lambda: Sinkhorn(0.2),
    "sobolev": lambda: Sobolev(Gaussian(1.0), 32, ridge=1.0),
}


@pytest.mark.parametrize("name", HEADS)
def test_grad_is_the_slope_of_the_witness(name):
    x, y = ref.samples(6, batch=(2,), dtype=torch.float64)
    witness, z, direction = HEADS[name]()(x, y), x + 0.1, torch.randn_like(x)
    slopes = (witness(z + 1e-6 * direction) - witness(z - 1e-6 * direction)) / 2e-6
    assert ref.error((witness.grad(z) * direction).sum(-1), slopes) < 1e-6


@pytest.mark.parametrize("name", HEADS)
def test_autocast_and_batching_change_nothing(name, device):
    x, y = ref.samples(6, batch=(2,), device=device)
    torch.manual_seed(1)
    with torch.autocast(device, dtype=torch.bfloat16):
        batched = HEADS[name]()(x, y).grad_at_particles()
    torch.manual_seed(1)
    assert ref.error(batched[1], HEADS[name]()(x[1], y[1]).grad_at_particles()) < 1e-4


@pytest.mark.parametrize("head", [*HEADS.values(), lambda: Exact(Gaussian())])
def test_every_head_moves_particles_to_the_data(head):
    x, y = ref.samples(2)
    moved = NoisyFlow(head(), step_size=0.2, noise=0.01).run(x - 1, y, steps=150)
    assert mmd2(moved, y, Gaussian()) < mmd2(x - 1, y, Gaussian()) / 30


@pytest.mark.parametrize("head", [RandomFeatures(Gaussian(4.0), 4000), Nystrom(Gaussian(4.0), 400)], ids=["rf", "ny"])
def test_one_huge_cell_leaves_other_heads_right(head):
    x, y = torch.randn(2, 200, 16)
    y += 0.5
    y[5, 0] = 1e12
    assert ref.error(head(x, y).grad(x), ref.gradient("gaussian", 4.0, x, x, y)) < 0.1


WEIGHTED_HEADS = {
    "exact": Exact(Laplace(0.5)),
    "features": RandomFeatures(Gaussian(), 64),
    "nystrom": Nystrom(Laplace(0.5), 1000, ridge=1e-12),
    "sinkhorn": Sinkhorn(0.2),
    "sobolev": Sobolev(Gaussian(), 16, ridge=1.0),
}


@pytest.mark.parametrize("name", WEIGHTED_HEADS)
def test_every_head_takes_a_whole_weight_as_that_many_copies(name):
    (x, y), z = ref.samples(3, 40, 9, batch=(2,), dtype=torch.float64), torch.randn(2, 7, 3, dtype=torch.float64) / 2
    a, b = torch.randint(0, 4, (40,)), torch.randint(1, 4, (9,))
    torch.manual_seed(1)
    weighted = WEIGHTED_HEADS[name](x, y, a, b.expand(2, -1))
    torch.manual_seed(1)
    copied = WEIGHTED_HEADS[name](x.repeat_interleave(a, 1), y.repeat_interleave(b, 1))
    assert ref.error(weighted(z), copied(z)) < 1e-8
    assert ref.error(weighted.grad(z), copied.grad(z)) < 1e-8


@pytest.mark.parametrize("base, arguments", [(Head, []), (Exact, [Gaussian()])])
def test_a_head_that_knows_no_weights_works_without_them_and_refuses_them(base, arguments):
    class Swapped(base):
        def witness(self, x, y):
            return Exact(Laplace())(y, x)

    x, y, a, _ = ref.weighted_samples(2)
    assert ref.error(Swapped(*arguments)(x, y).grad(x), ref.gradient("laplace", 1.0, x, y, x)) < 1e-5
    with pytest.raises(InputError, match="Swapped takes no weights"):
        Swapped(*arguments)(x, y, a)
