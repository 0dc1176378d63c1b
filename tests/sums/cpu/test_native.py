"""The disk cache of compiled programs."""

import os
import re
import subprocess
import sys

import pytest

from mmdgen.sums.cpu import native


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
