import pytest
import torch

from mmdgen import NoisyFlow, mmd2
from mmdgen.heads import Exact
from mmdgen.kernels import Gaussian
from mmdgen.schedules import Adaptive, Constant


def final_mmd2(x, y, kernel, step_size, noise, steps):
    """The flow runs in float32, which is compiled, and is scored in float64. Leading dimensions are separate flows."""
    moved = NoisyFlow(Exact(kernel), step_size, noise).run(x.float(), y.float(), steps)
    return mmd2(moved.double(), y, kernel)


def test_noise_ends_100_times_below_the_plain_flow_between_gaussians():
    x, y = torch.randn(2, 5, 100, 2, dtype=torch.float64)
    plain, noisy = (
        final_mmd2(10 + x / 2, y, Gaussian(40**0.5), 5.0, noise, 16_000) for noise in (0.0, Constant(15.0, 8000))
    )
    assert (plain > 100 * noisy).all()


@pytest.mark.parametrize(
    "start, variance, step_size, corners", [(10, 40, 10.0, False), (5, 4, 4.0, False), (0, 1, 2.0, True)]
)
def test_the_adaptive_schedule_beats_the_plain_flow(start, variance, step_size, corners):
    x, y = torch.randn(2, 100, 2, dtype=torch.float64)
    if corners:
        y = 0.3 * y + torch.tensor([[2, 2], [2, -2], [-2, 2], [-2, -2]]).repeat(25, 1)
    h = variance**0.5
    plain, adaptive = (
        final_mmd2(start + x / 2, y, Gaussian(h), step_size, noise, 4000) for noise in (0.0, Adaptive(h))
    )
    assert adaptive < plain / 2
