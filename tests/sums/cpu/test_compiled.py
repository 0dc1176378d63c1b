"""The compiled CPU path. Each new formula takes a second to compile, so the cases share a few."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import reference as ref
from support.profiles import TRACEABLE, Custom

from mmdgen import mmd2
from mmdgen.heads import Exact, RandomFeatures
from mmdgen.kernels import Gaussian, Laplace
from mmdgen.sums import kernel_sum, many_calls
from mmdgen.sums.cpu import compiled, native, threads
from mmdgen.sums.job import Job

BANDWIDTHS = (0.3, 1.0)
SHAPES = {  # (dimension, queries, points), for each program and across the edges of its blocks
    "few dimensions": (2, 37, 1100),
    "four dimensions": (4, 40, 33),
    "differences": (70, 9, 23),
    "products": (21, 50, 700),
    "products, padded stride": (96, 35, 101),
}


def run(job):
    return compiled.run(job, compiled.traced(job))


def whole_job(z, points, skip_own):
    weights, outer = torch.randn(2, *points.shape[:2]), torch.randn(2, *z.shape[:2])
    return Job([Laplace(h) for h in BANDWIDTHS], z, points, weights, skip_own, outer, True, True, True)


def assert_matches_definition(job, found, tolerance=1e-5):
    z, points, weights, outer = map(ref.array, (job.z, job.points, job.weights, job.outer))
    for k, b in np.ndindex(weights.shape[:2]):
        mask = (1 - job.skip_own * np.eye(z.shape[1], points.shape[1])) * weights[k, b]
        values = ref.matrix("laplace", BANDWIDTHS[k], z[b], points[b]) * mask
        slopes = (
            ref.pair_gradients("laplace", BANDWIDTHS[k], z[b], points[b]) * (outer[k, b, :, None] * mask)[..., None]
        )
        for actual, terms, axis in zip(found, (values, slopes, -slopes), (1, 1, 0)):
            size = np.sqrt((terms**2).sum())  # of the sum, had its terms not happened to cancel
            assert np.linalg.norm(ref.array(actual[k, b]) - terms.sum(axis)) <= tolerance * size


@pytest.fixture
def three_threads(monkeypatch):
    monkeypatch.setattr(threads, "_SHARE", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("skip_own", [False, True])
def test_values_and_both_gradients_with_near_and_equal_points_far_from_the_origin(name, skip_own):
    z, points = (sample + 100 for sample in ref.samples(*SHAPES[name], batch=(2,)))
    points[:, 3], points[:, 4], points[:, -1] = z[:, 3], z[:, 1] + 1e-4, z[:, -1]
    job = whole_job(z, points, skip_own)
    assert_matches_definition(job, run(job))


@given(st.sampled_from([2, 5, 15, 16, 33]), st.integers(1, 70), st.integers(1, 200), st.booleans(), st.integers(1, 3))
def test_any_shape(dim, queries, count, skip_own, problems):
    torch.manual_seed(queries * count)
    job = whole_job(*ref.samples(dim, queries, count, batch=(problems,)), skip_own)
    assert_matches_definition(job, run(job))


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("problems", [1, 3])
def test_threads_share_the_work_and_repeat_their_bits(name, problems, three_threads):
    job = whole_job(*ref.samples(*SHAPES[name], batch=(problems,)), skip_own=True)
    found = run(job)
    assert_matches_definition(job, found)
    assert all(map(torch.equal, found, run(job)))


def test_tight_clusters_far_apart():
    centres = torch.randn(3, 1, 12)
    z, points = ((centres + 1e-3 * torch.randn(3, n, 12)).flatten(0, 1)[None] for n in (10, 2000))
    job = whole_job(z, points, skip_own=False)
    assert_matches_definition(job, run(job))


@pytest.mark.parametrize("name", TRACEABLE)
def test_every_step_that_can_be_traced(name):
    profile, distances = TRACEABLE[name], torch.logspace(-2, 0.4, 300)
    z = torch.zeros(1, 300, 40)
    z[0, :, 0] = distances
    found = run(Job([Custom(profile)], z, torch.zeros(1, 1, 40), torch.ones(1, 1, 1), values=True, by_z=True))
    r = distances.double().requires_grad_()
    expected = profile(r**2 / 0.8**2)
    (slopes,) = torch.autograd.grad(expected.sum(), r)
    np.testing.assert_allclose(found.values[0, 0], expected.detach(), rtol=3e-6, atol=1e-6)
    np.testing.assert_allclose(found.by_z[0, 0, :, 0], slopes, rtol=1e-5, atol=2e-5)


@pytest.mark.parametrize("name", ["few dimensions", "differences", "products"])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_point_that_is_not_finite_spoils_the_gradient(name, bad):
    z, points = ref.samples(*SHAPES[name], batch=(1,))
    points[0, 5, 0] = bad
    assert not run(whole_job(z, points, skip_own=False)).by_z.isfinite().all(-1).any()


@pytest.mark.parametrize("shape", [(2, 32, 32), (40, 8, 16), (40, 60, 75)])
@pytest.mark.parametrize("leave_out", [False, True])
def test_the_heads_of_training_agree_with_float64(shape, leave_out, compiled_jobs):
    x, y = (sample.transpose(0, 1) for sample in ref.samples(*shape, batch=(2, 3)))
    head, offset = Exact(Laplace([0.05, 0.2, 1.0]), leave_out, balance=True, equalise=0.5), 1e-2 * torch.randn_like(x)
    with many_calls(), torch.inference_mode():
        actual = head(x, y).grad_at_particles(offset)
    assert len(compiled_jobs) == 2
    assert ref.error(actual, head(x.double(), y.double()).grad_at_particles(offset.double())) < 2e-5


@pytest.mark.parametrize("dim", [2, 9])
def test_mmd2_gets_its_gradients_from_the_forward_pass(dim, compiled_jobs):
    x, y = (sample.requires_grad_() for sample in ref.samples(dim, 700, 50))
    with many_calls():
        value = mmd2(x, y, Laplace(0.7))
        pairs = sum(job.z.shape[1] * job.points.shape[1] for job in compiled_jobs)
        compiled_jobs.clear()
        value.backward()
    assert 0 < pairs < 700**2
    assert not compiled_jobs
    expected = ref.witness("laplace", 0.7, x, x, y).mean() - ref.witness("laplace", 0.7, y, x, y).mean()
    assert value.item() == pytest.approx(expected, abs=1e-6)
    assert ref.error(x.grad, 2 * ref.gradient("laplace", 0.7, x, x, y) / len(x)) < 1e-5
    assert ref.error(y.grad, -2 * ref.gradient("laplace", 0.7, y, x, y) / len(y)) < 1e-5


def test_a_gradient_by_the_points_alone():
    z, points = ref.samples(9)
    with many_calls():
        kernel_sum(Laplace(), z, points.requires_grad_(), torch.full((75,), 2.0)).sum().backward()
    assert ref.error(points.grad, 2 * ref.pair_gradients("laplace", 1.0, points, z).sum(1)) < 1e-5


def test_a_new_bandwidth_takes_effect_and_compiles_nothing():
    (x, y), kernel = ref.samples(2), Laplace(torch.tensor(1.0))
    with many_calls():
        Exact(kernel)(x, y).grad(x)
        loaded = len(native._loaded)
        kernel.bandwidth.fill_(0.3)
        assert ref.error(Exact(kernel)(x, y).grad(x), ref.gradient("laplace", 0.3, x, x, y)) < 1e-5
    assert len(native._loaded) == loaded


@pytest.mark.parametrize("dim, features", [(2, 7), (35, 200)])
def test_random_features_agree_with_eager_ones(dim, features, three_threads):
    (x, y), weights = ref.samples(dim, 300, 257, batch=(2,)), torch.rand(2, 300)
    head = RandomFeatures(Gaussian([0.1, 1.0]), features)
    torch.manual_seed(1)
    expected = head(x, y, weights).grad_at_particles()
    torch.manual_seed(1)
    with many_calls():
        actual = head(x, y, weights).grad_at_particles()
    assert 0 < ref.error(actual, expected) < 1e-5
