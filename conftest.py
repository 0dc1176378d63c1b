"""Shared by the tests and the docstring examples."""

import os

import pytest
import torch
from hypothesis import settings

from mmdgen.sums import dispatch
from mmdgen.sums.cpu import native

os.environ["OMP_NUM_THREADS"] = "1"  # tests run two at a time, and so do their subprocesses
torch.set_num_threads(1)
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def _compiled_programs(tmp_path_factory):
    return tmp_path_factory.mktemp("compiled")


@pytest.fixture(autouse=True)
def _isolated(tmp_path_factory, monkeypatch, doctest_namespace, _compiled_programs):
    doctest_namespace["torch"] = torch
    torch.manual_seed(0)
    monkeypatch.setattr(dispatch, "history", dispatch.History())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv(native.FOLDER_VARIABLE, str(_compiled_programs))  # so that no subprocess compiles again


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
