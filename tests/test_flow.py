import numpy as np
import pytest
import torch
from support import reference as ref

from mmdgen import InputError, NoisyFlow, mmd2
from mmdgen.flow import DiffusionFlow
from mmdgen.heads import Exact
from mmdgen.kernels import Gaussian, Laplace
from mmdgen.schedules import Constant, LinearToZero

KERNEL = Gaussian(0.7)
HEAD = Exact(KERNEL)


@pytest.fixture
def x_y():
    return ref.samples(2, dtype=torch.float64)


def test_a_step_is_the_papers_update(x_y):
    x, y = x_y
    torch.manual_seed(1)
    moved = NoisyFlow(HEAD, step_size=0.5, noise=0.3).step(x, y)
    torch.manual_seed(1)
    expected = ref.array(x) - 0.5 * ref.gradient("gaussian", 0.7, x + 0.3 * torch.randn_like(x), x, y)
    assert ref.error(moved, expected) < 1e-12


def test_the_loss_has_the_gradient_of_mmd2(x_y):
    x, y = x_y[0].requires_grad_(), x_y[1]
    NoisyFlow(HEAD, step_size=0.5).loss(x, y).backward()
    torch.testing.assert_close(x.grad, 0.5 * torch.autograd.grad(mmd2(x, y, KERNEL), x)[0])


def test_a_target_of_several_updates(x_y):
    torch.testing.assert_close(NoisyFlow(HEAD, updates=3).target(*x_y), NoisyFlow(HEAD).run(*x_y, steps=3))


def test_the_energy_identity(x_y):
    x, y = x_y
    change = (mmd2(NoisyFlow(HEAD, step_size=1e-6).step(x, y), y, KERNEL) - mmd2(x, y, KERNEL)) / 2
    assert change / 1e-6 == pytest.approx(-(ref.gradient("gaussian", 0.7, x, x, y) ** 2).sum(1).mean(), rel=1e-5)


def test_a_small_step_always_descends(x_y):
    energies = []
    NoisyFlow(HEAD, step_size=0.2).run(*x_y, 100, lambda _, x: energies.append(mmd2(x, x_y[1], KERNEL).item()))
    assert (np.diff(energies) < 0).all()


def test_a_matched_sample_stays_put_under_injected_noise_but_not_under_diffusion(x_y):
    y = x_y[1]
    assert (NoisyFlow(HEAD, 0.5, noise=0.5).run(y, y, 50) - y).abs().max() < 1e-12
    assert mmd2(DiffusionFlow(HEAD, 0.5, noise=0.5).run(y, y, 50), y, KERNEL) > 0.01


def test_the_error_of_the_particle_system_falls_as_one_over_root_n():
    """Probes follow the flow of n particles. Their error is measured against the flow of 3,000."""
    probes = torch.linspace(-1, 2, 8)[:, None]

    def follow(x, y):
        z = probes
        for _ in range(5):
            witness = Exact(Gaussian())(x, y)
            z, x = z - 0.5 * witness.grad(z), x - 0.5 * witness.grad_at_particles()
        return z

    quantiles = torch.special.ndtri((torch.arange(3000)[:, None] + 0.5) / 3000)
    limit, sizes = follow(quantiles + 1, quantiles), [16, 64, 256]
    errors = [(follow(torch.randn(64, n, 1) + 1, torch.randn(64, n, 1)) - limit).square().mean().sqrt() for n in sizes]
    assert np.polyfit(np.log(sizes), np.log(errors), 1)[0] == pytest.approx(-0.5, abs=0.08)


def test_a_schedule_advances_in_the_users_own_loop(x_y):
    flow, plain = NoisyFlow(HEAD, noise=Constant(1.0, until=2)), NoisyFlow(HEAD).loss(*x_y)
    assert [bool(flow.loss(*x_y) == plain) for _ in range(3)] == [False, False, True]
    with pytest.raises(InputError, match="steps="):
        NoisyFlow(HEAD, noise=LinearToZero(1.0)).step(*x_y)


class Remembering(Exact):
    def __init__(self):
        super().__init__(KERNEL)
        self.register_buffer("seen", torch.zeros(()))

    def observe(self, x, y, labels=None):
        assert not x.requires_grad
        self.seen += 1


def test_a_head_observes_once_a_step_and_its_state_is_the_flows(x_y):
    x, y = x_y[0].requires_grad_(), x_y[1]
    flow = NoisyFlow(Remembering(), updates=3)
    flow.head(x, y).grad(x)
    flow.loss(x, y)
    flow.step(x, y)
    flow.run(x, y, steps=4)
    assert flow.state_dict() == {"head.seen": 6}


def test_the_loss_has_the_gradient_of_mmd2_by_particles_and_weights():
    x, y, a, b = ref.weighted_samples(2, dtype=torch.float64)
    inputs = [tensor.requires_grad_() for tensor in (x, a, b)]
    loss = NoisyFlow(Exact(Gaussian(0.7)), step_size=0.5).loss(x, y, x_weights=a, y_weights=b)
    expected = torch.autograd.grad(0.5 * ref.dense_mmd2(x, y, a, b, unbiased=False), inputs)
    torch.testing.assert_close(torch.autograd.grad(loss, inputs), expected)


def test_a_flow_shares_its_particles_by_the_datas_weights():
    x, y = torch.linspace(-1, 1, 20)[:, None], torch.tensor([[-1.0], [1.0]])
    moved = NoisyFlow(Exact(Laplace(2.0)), step_size=0.3).run(x, y, steps=90, y_weights=[1, 3])
    assert (moved > 0).sum() == pytest.approx(15, abs=1)
