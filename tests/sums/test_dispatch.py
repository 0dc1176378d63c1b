import warnings

import torch
from support import reference as ref
from support.profiles import Custom

from mmdgen import mmd2
from mmdgen.heads import Exact
from mmdgen.kernels import Laplace
from mmdgen.sums import dispatch, kernel_gradient, many_calls
from mmdgen.sums.cpu import native


def test_the_path_of_a_first_call_follows_from_the_call_alone(compiled_jobs):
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


def test_a_loop_of_small_calls_comes_to_run_compiled_unless_told_otherwise(compiled_jobs):
    x, y = torch.randn(2, 50, 2)
    first = mmd2(x, y, Laplace())
    with many_calls(False):
        assert all(torch.equal(mmd2(x, y, Laplace()), first) for _ in range(9))
    mmd2(x, y, Laplace())
    assert not compiled_jobs
    torch.testing.assert_close([mmd2(x, y, Laplace()) for _ in range(15)][-1], first)
    assert compiled_jobs
    with many_calls(False):
        assert torch.equal(mmd2(x, y, Laplace()), first)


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
