"""The compiled CPU path. Each new formula takes a second to compile, so the cases share a few."""

import os
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest
import reference as ref
import torch
from hypothesis import given
from hypothesis import strategies as st
from profiles import TRACEABLE, Custom

from mmdgen import mmd2
from mmdgen.heads import Exact
from mmdgen.kernels import Laplace
from mmdgen.sums import dispatch, kernel_gradient, kernel_sum, many_calls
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


@pytest.fixture
def compiled_jobs(monkeypatch):
    """The jobs that the compiled path has answered."""
    jobs, answer = [], compiled.run

    def recording(job, kernels):
        found = answer(job, kernels)
        jobs.append(job)
        return found

    monkeypatch.setattr(compiled, "run", recording)
    return jobs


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


def test_the_path_follows_from_the_call_alone(compiled_jobs):
    def compiles(count, kernel=None, dtype=torch.float32):
        compiled_jobs.clear()
        points = torch.randn(count, 2, dtype=dtype)
        kernel_gradient(kernel or Laplace(), points, points, torch.ones(count, dtype=dtype))
        return bool(compiled_jobs)

    assert compiles(4096)
    assert not compiles(100)  # although its program is now loaded
    with many_calls():
        assert compiles(100)
        assert not compiles(100, dtype=torch.float64)
        assert not compiles(100, Custom(torch.special.i0e))
    assert not compiles(100)


def test_a_new_bandwidth_takes_effect_and_compiles_nothing():
    (x, y), kernel = ref.samples(2), Laplace(torch.tensor(1.0))
    with many_calls():
        Exact(kernel)(x, y).grad(x)
        loaded = len(native._loaded)
        kernel.bandwidth.fill_(0.3)
        assert ref.error(Exact(kernel)(x, y).grad(x), ref.gradient("laplace", 0.3, x, x, y)) < 1e-5
    assert len(native._loaded) == loaded


def test_torch_compile_leaves_the_sums_to_their_own_path(compiled_jobs):
    x, y = ref.samples(2)
    with many_calls():
        actual = torch.compile(kernel_gradient, backend="eager")(Laplace(), x, y, torch.ones(len(y)))
    assert len(compiled_jobs) == 1
    assert ref.error(actual, ref.pair_gradients("laplace", 1.0, x, y).sum(1)) < 1e-5


def test_a_program_that_cannot_be_compiled_steps_aside_with_one_message(monkeypatch):
    def fail(name, options):
        raise ImportError("Numba needs an older NumPy.")

    assert dispatch._compiler_works()
    monkeypatch.setattr(native, "_loaded", {})
    monkeypatch.setattr(native, "_object_code", fail)
    x, y = ref.samples(3)
    with many_calls(), warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        found = [Exact(Laplace())(x, y).grad(x) for _ in range(2)]
    assert ["needs an older NumPy" in str(each.message) for each in said] == [True]
    assert ref.error(found[1], ref.gradient("laplace", 1.0, x, x, y)) < 1e-5


@pytest.fixture
def cold(monkeypatch):
    """Forgets what is loaded, and runs a small program from the test's own cache. Returns how often it compiled."""
    from mmdgen.sums.cpu import numba_programs

    monkeypatch.delenv(native.FOLDER_VARIABLE)
    builds, build = [], numba_programs.build
    monkeypatch.setattr(numba_programs, "build", lambda *options: builds.append(options) or build(*options))

    def start_afresh():
        monkeypatch.setattr(native, "_loaded", {})
        native.check()
        return len(builds)

    return start_afresh


def test_compiling_is_paid_once_and_a_damaged_file_is_replaced(cold):
    assert (cold(), cold()) == (1, 1)
    (file,) = native.folder().iterdir()
    file.write_bytes(file.read_bytes()[:-10])
    assert (cold(), cold()) == (2, 2)


@pytest.mark.skipif(os.name != "posix", reason="reads permission bits")
def test_the_cache_is_private_and_code_that_others_could_have_written_is_not_run(cold):
    cold()
    assert native.folder().stat().st_mode & 0o777 == 0o700
    native.folder().chmod(0o777)
    assert cold() == 2


def test_a_cache_that_cannot_be_written_only_costs_time(cold, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert (cold(), cold()) == (1, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="forks, so as to import torch only once")
def test_processes_that_race_to_compile_and_one_that_reads_the_cache_get_the_same_bits(tmp_path):
    script = """
import multiprocessing, sys, torch
from mmdgen import NoisyFlow, heads, kernels, mmd2
x, y = torch.randn(2, 50, 2)
mmd2(x, y)
assert "llvmlite" not in sys.modules  # a small call loads nothing

def step():
    loss = NoisyFlow(heads.Exact(kernels.Laplace())).loss(x, y)
    print(f"{'numba' in sys.modules} {loss.item().hex()}", flush=True)

for count in (2, 1):
    processes = [multiprocessing.get_context("fork").Process(target=step) for _ in range(count)]
    [process.start() for process in processes]
    [process.join() for process in processes]
"""
    environment = os.environ | {native.FOLDER_VARIABLE: str(tmp_path / "compiled"), "PATH": ""}  # no C compiler
    command = [sys.executable, "-W", "error::UserWarning", "-c", script]
    done = subprocess.run(command, env=environment | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
    said = re.findall(r"(True|False) (0x[.\w]+p[-+]\d+)", done.stdout)
    assert len(said) == 3, done.stderr
    imported_numba, bits = zip(*said)
    assert ("True" in imported_numba[:2], imported_numba[2]) == (True, "False")
    assert len(set(bits)) == 1
