import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import reference as ref

from mmdgen import InputError
from mmdgen.heads import Exact
from mmdgen.kernels import Energy, Gaussian, Kernel, Laplace
from mmdgen.sums.tiled import tiles

ROUGH = ["laplace", "energy"]


@pytest.mark.parametrize("name", ref.KERNELS)
@pytest.mark.parametrize("dim", [2, 33])
@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-5), (torch.float64, 1e-11)])
def test_witness_matches_its_definition(name, dim, dtype, tolerance, device):
    x, y = ref.samples(dim, device=device, dtype=dtype)
    z = torch.cat([x[:5] * 0.5, y[:5] + 0.1])
    witness = Exact(ref.KERNELS[name][0](0.7))(x, y)
    assert witness.grad(z).dtype == dtype
    assert ref.error(witness(z), ref.witness(name, 0.7, z, x, y)) < tolerance
    assert ref.error(witness.grad(z), ref.gradient(name, 0.7, z, x, y)) < tolerance


@pytest.mark.parametrize("dim", [3, 8])
def test_many_ragged_tiles_give_the_same_answer(dim, device):
    x, y = ref.samples(dim, n=800, m=711, device=device)
    assert len(list(tiles.blocks(x[None].cpu(), torch.cat([x, y])[None]))) > 4
    offset = 0.01 * torch.randn_like(x)
    expected = ref.gradient("laplace", 0.5, ref.array(x) + ref.array(offset), x, y)
    assert ref.error(Exact(Laplace(0.5))(x, y).grad_at_particles(offset), expected) < 1e-5


@pytest.mark.parametrize("dim", [2, 20, 200, 700])
def test_leading_dimensions_are_separate_problems(dim, device):
    x, y = ref.samples(dim, n=9, m=11, batch=(2, 3), device=device)
    actual = Exact(Laplace(0.5))(x, y[0]).grad_at_particles()  # y broadcasts
    for i, j in np.ndindex(2, 3):
        assert ref.error(actual[i, j], ref.gradient("laplace", 0.5, x[i, j], x[i, j], y[0, j])) < 1e-5


@pytest.mark.parametrize("name", ROUGH)
@pytest.mark.parametrize("dim", [2, 40])
def test_identical_points_add_no_gradient(name, dim, device):
    x, y = ref.samples(dim, device=device)
    x[1], y[0] = x[0], x[2]
    witness = Exact(ref.KERNELS[name][0](1.0))(x, y)
    for actual in (witness.grad(x.clone()), witness.grad(x), witness.grad_at_particles()):
        assert ref.error(actual, ref.gradient(name, 1.0, x, x, y)) < 1e-5


@pytest.mark.parametrize("dim", [2, 40])
def test_samples_far_from_the_origin(dim, device):
    x, y = (sample + 1e4 for sample in ref.samples(dim, device=device))
    assert ref.error(Exact(Gaussian(0.5))(x, y).grad_at_particles(), ref.gradient("gaussian", 0.5, x, x, y)) < 1e-5


@pytest.mark.parametrize("name", ROUGH)
@pytest.mark.parametrize("dim", [2, 40])
@pytest.mark.parametrize("beta", [1e-4, 1e-7])
def test_small_noise_on_the_own_pair(name, dim, beta, device):
    x, y = ref.samples(dim, device=device)
    offset = beta * torch.randn_like(x)
    actual = Exact(ref.KERNELS[name][0](1.0))(x, y).grad_at_particles(offset)
    assert ref.error(actual, ref.gradient(name, 1.0, ref.array(x) + ref.array(offset), x, y)) < 1e-5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_changes_nothing(dtype, device):
    x, y = (sample.to(dtype) for sample in ref.samples(40, device=device))
    with torch.autocast(device, dtype=dtype):
        witness = Exact(Laplace(0.5))(x, y)
        values, gradient = witness(y), witness.grad_at_particles()
    assert ref.error(values, ref.witness("laplace", 0.5, y, x, y)) < 1e-5
    assert ref.error(gradient, ref.gradient("laplace", 0.5, x, x, y)) < 1e-5


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_a_global_matmul_precision_changes_nothing(precision, device):
    x, y = ref.samples(600, device=device)
    torch.set_float32_matmul_precision(precision)
    try:
        actual = Exact(Gaussian(0.3))(x, y).grad_at_particles()
        assert torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_float32_matmul_precision("highest")
    assert ref.error(actual, ref.gradient("gaussian", 0.3, x, x, y)) < 1e-5


def test_narrow_laplace_in_two_dimensions(device):
    x, y = (4 * sample for sample in ref.samples(2, n=400, m=400, device=device))
    assert ref.error(Exact(Laplace(0.05))(x, y).grad_at_particles(), ref.gradient("laplace", 0.05, x, x, y)) < 1e-5


@pytest.mark.parametrize("dim", [6, 64])
def test_tight_clusters_far_apart(dim, device):
    centres = torch.randn(3, 1, dim)
    x, y = ((centres + 1e-3 * torch.randn(3, 30, dim)).flatten(0, 1).to(device) for _ in range(2))
    assert ref.error(Exact(Laplace(0.01))(x, y).grad_at_particles(), ref.gradient("laplace", 0.01, x, x, y)) < 1e-5


def test_sums_and_multiples(device):
    x, y = ref.samples(10, device=device)
    parts = [ref.gradient(name, h, x, x, y) for name, h in [("gaussian", 0.5), ("laplace", 0.2), ("laplace", 1.0)]]
    actual = Exact(Gaussian(0.5) + 0.5 * Laplace([0.2, 1.0]))(x, y).grad_at_particles()
    assert ref.error(actual, parts[0] + 0.5 * (parts[1] + parts[2])) < 1e-5


def test_leave_out_and_balance(device):
    x, y = ref.samples(10, device=device)
    offset = 0.05 * torch.randn_like(x)
    z, expected = ref.array(x) + ref.array(offset), 0
    for h in (0.1, 1.0):
        others = ref.pair_gradients("laplace", h, z, x) * (1 - np.eye(len(x)))[..., None]
        force = others.sum(1) / (len(x) - 1) - ref.pair_gradients("laplace", h, z, y).mean(1)
        expected += force / np.sqrt((force**2).sum(1).mean())
    head = Exact(Laplace([0.1, 1.0]), leave_out=True, balance=True)
    assert ref.error(head(x, y).grad_at_particles(offset), expected) < 1e-5


@pytest.mark.parametrize("repeats", [None, 3])
def test_guidance_pushes_each_problem_away_from_the_data_of_all(repeats, device):
    x, y = ref.samples(10, m=12, batch=(3, 2), device=device)
    weights = repeats and torch.tensor([repeats] + [1] * 11)
    witness = Exact(Gaussian(0.7), guidance=0.4)(x, y, y_weights=weights)
    x, y = ref.array(x[2, 1]), ref.array(y[:, 1]).repeat([repeats or 1] + [1] * 11, axis=1)
    own, pool = y[2], y[:, : 3 + (repeats or 1)].reshape(-1, 10)
    expected = 1.4 * ref.gradient("gaussian", 0.7, x, x, own) - 0.4 * ref.gradient("gaussian", 0.7, x, x, pool)
    assert ref.error(witness.grad_at_particles()[2, 1], expected) < 1e-5


def test_guidance_leaves_a_single_problem_alone_and_is_checked():
    x, y = ref.samples(3, batch=(1,))
    assert torch.equal(Exact(Gaussian(), guidance=1)(x, y)(x), Exact(Gaussian())(x, y)(x))
    for arguments in ({"guidance": -0.1}, {"guidance": float("nan")}, {"guidance": 0.1, "equalise": 0.5}):
        with pytest.raises(InputError, match="guidance"):
            Exact(Gaussian(), **arguments)


@pytest.mark.parametrize("leave_out", [False, True])
def test_equalising_weights_both_points_of_a_pair_by_the_particles_density(leave_out, device):
    x, y = ref.samples(10, batch=(2,), device=device)
    offset = 0.05 * torch.randn_like(x)
    actual = Exact(Laplace([0.3, 1.0]), leave_out, equalise=0.5)(x, y).grad_at_particles(offset)[1]
    x, y, z, expected = ref.array(x[1]), ref.array(y[1]), ref.array(x[1]) + ref.array(offset[1]), 0
    for h in (0.3, 1.0):
        at_x, at_y = (
            (ref.matrix("laplace", h, x, x).sum(1) - 1) / (len(x) - 1),
            ref.matrix("laplace", h, y, x).mean(1),
        )
        w_x, w_y = (density**-0.5 / (np.r_[at_x, at_y] ** -0.5).mean() for density in (at_x, at_y))
        pushes = ref.pair_gradients("laplace", h, z, x) * (w_x * (1 - leave_out * np.eye(len(x))))[..., None]
        pulls = ref.pair_gradients("laplace", h, z, y) * w_y[:, None]
        expected += w_x[:, None] * (pushes.sum(1) / (len(x) - leave_out) - pulls.mean(1))
    assert ref.error(actual, expected) < 2e-5


def test_equalising_leaves_a_kernel_with_negative_values_alone():
    x, y = ref.samples(3)
    assert ref.error(Exact(Energy(), equalise=0.5)(x, y).grad_at_particles(), ref.gradient("energy", 1, x, x, y)) < 1e-5


def test_balancing_no_force_gives_no_force():
    x = torch.ones(5, 3)
    assert Exact(Laplace([0.1, 1.0]), balance=True)(x, x).grad_at_particles().abs().max() == 0


class Quadratic(Kernel):
    def forward(self, x, y):
        return (x @ y.T + 1) ** 2


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_kernel_that_is_not_radial(mode, device):
    with mode():
        x, y = ref.samples(3, batch=(2,), device=device)
        actual = Exact(Quadratic() + Gaussian())(x, y).grad_at_particles()[1]
    a, b = ref.array(x[1]), ref.array(y[1])
    expected = 2 * (a @ a.T + 1) @ a / len(a) - 2 * (a @ b.T + 1) @ b / len(b)
    assert ref.error(actual, expected + ref.gradient("gaussian", 1.0, a, a, b)) < 1e-5


@given(st.integers(1, 12), st.integers(1, 30), st.integers(1, 30), st.floats(-6, 6))
def test_swapping_the_samples_negates_and_rescaling_rescales(dim, n, m, log_scale):
    torch.manual_seed(dim + n + m)
    (x, y), z, scale = ref.samples(dim, n, m), torch.randn(4, dim), 10**log_scale
    swapped = Exact(Laplace(scale))(scale * y, scale * x).grad(scale * z)
    torch.testing.assert_close(-scale * swapped, Exact(Laplace())(x, y).grad(z), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("x, y", [((5,), (5,)), ((5, 2), (5, 3)), ((0, 2), (5, 2))])
def test_wrong_shapes_are_named(x, y):
    with pytest.raises(InputError, match="expected two non-empty samples"):
        Exact(Energy())(torch.zeros(x), torch.zeros(y))


@pytest.mark.parametrize("leave_out", [False, True])
@pytest.mark.parametrize("equalise", [0.0, 0.5])
def test_the_force_with_weights(leave_out, equalise, device):
    x, y, a, b = ref.weighted_samples(6, batch=(2,), device=device)
    offset = 0.05 * torch.randn_like(x)
    actual = Exact(Laplace(), leave_out, equalise=equalise)(x, y, a, b).grad_at_particles(offset)[1]
    x, y, a, b, offset = (ref.array(tensor[1]) for tensor in (x, y, a, b, offset))
    a, b = a / a.sum(), b / b.sum()
    others = a * (1 - np.eye(len(a))) / (1 - a[:, None])
    w_x = (ref.matrix("laplace", 1.0, x, x) * others).sum(1) ** -equalise
    w_y = (ref.matrix("laplace", 1.0, y, x) @ a) ** -equalise
    mean = (len(a) * a @ w_x + len(b) * b @ w_y) / (len(a) + len(b))
    pushes = ref.pair_gradients("laplace", 1.0, x + offset, x) * ((others if leave_out else a) * w_x)[..., None]
    pulls = ref.pair_gradients("laplace", 1.0, x + offset, y) * (b * w_y)[:, None]
    assert ref.error(actual, w_x[:, None] * (pushes.sum(1) - pulls.sum(1)) / mean**2) < 2e-5


def test_guidance_passes_over_rows_of_no_weight():
    x, y = ref.samples(3, 10, 12, batch=(4,))
    head, weights = Exact(Gaussian(), guidance=0.5), (torch.arange(12) >= 3).float()
    found = head(x, y, y_weights=weights).grad(x)
    pool = y[:, 3:6].flatten(0, 1)
    for problem in range(4):
        own, of_all = (ref.gradient("gaussian", 1.0, x[problem], x[problem], data) for data in (y[problem, 3:], pool))
        assert ref.error(found[problem], 1.5 * own - 0.5 * of_all) < 1e-5
