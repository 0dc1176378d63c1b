import os
import subprocess
import sys
import warnings

import pytest
import torch
from support import reference as ref

from mmdgen import heads
from mmdgen.kernels import Gaussian
from mmdgen.sums import dispatch, many_calls
from mmdgen.sums.cpu import native

pytestmark = pytest.mark.usefixtures("workdir")


def test_compiled_code_is_loaded_by_the_engine_that_numba_uses(monkeypatch):
    from llvmlite import binding

    monkeypatch.setattr(binding, "create_lljit_compiler", lambda *_, **__: pytest.fail("OrcJIT is unsafe on Arm"))
    monkeypatch.setattr(native, "_loaded", {})
    native.check()
    assert len(native._loaded) == 1


def test_fourier_features_that_cannot_be_compiled_take_the_tiled_path(monkeypatch):
    def fail(name, options):
        raise RuntimeError("no waves today")

    assert dispatch._compiler_works()
    (x, y), head = ref.samples(3, 300, 300), heads.RandomFeatures(Gaussian(), 64)
    torch.manual_seed(1)
    expected = head(x, y).grad_at_particles()
    monkeypatch.setattr(native, "_loaded", {})
    monkeypatch.setattr(native, "_object_code", fail)
    torch.manual_seed(1)
    with many_calls(), warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert torch.equal(head(x, y).grad_at_particles(), expected)
    assert ["no waves today" in str(each.message) for each in said] == [True]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_fork_while_another_thread_compiles_and_code_for_another_processor(tmp_path):
    script = """
import multiprocessing, os, sys, threading, time
from mmdgen.sums.cpu import native

def succeeds(task):
    child = multiprocessing.get_context("fork").Process(target=task, daemon=True)
    child.start()
    child.join(60)
    return child.exitcode == 0

def for_any_processor():
    os.environ["NUMBA_CPU_NAME"] = "generic"
    native.check()

print(succeeds(for_any_processor))
threading.Thread(target=native.check).start()
while "llvmlite" not in sys.modules:
    time.sleep(0.001)
print(succeeds(native.check), len(list(native.folder().iterdir())))
"""
    environment = os.environ | {native.FOLDER_VARIABLE: str(tmp_path / "compiled")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["True", "True", "2"], done.stderr
