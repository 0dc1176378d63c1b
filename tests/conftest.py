import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from support import domains

from mmdgen import devices
from mmdgen.nets import MLP, GrainNet, Model

os.environ["HF_HUB_OFFLINE"] = "1"  # no test reaches the model hub


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """A fresh working directory, for commands that are run in this process."""
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    sys.modules.pop("mine", None)


@pytest.fixture(autouse=True)
def _blank_plots(request, monkeypatch):
    """Plots, and the classifier in a report on rows, are most of a short run. A test that needs them is marked."""
    if not request.node.get_closest_marker("plots"):
        blank = Image.new("RGB", (1, 1))
        monkeypatch.setattr("mmdgen.run.callbacks.monitor._loss_plot", lambda *_: blank)
        monkeypatch.setattr("mmdgen.vectors.modality.Vectors.preview", lambda *_: ({}, blank))


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the model hub, until it is switched off."""
    from support.fake_hub import fetch

    state = SimpleNamespace(online=True)

    def fetch_if_online(*args, **options):
        if not state.online:
            raise OSError("no network")
        return fetch(*args, **options)

    monkeypatch.setattr("timm.create_model", fetch_if_online)
    monkeypatch.setattr("mmdgen.training.validation._FEWEST_SAMPLES", 16)  # such a network takes seconds over 256
    return state


@pytest.fixture
def pictures(workdir, hub):
    """A folder of a few colour pictures in two classes."""
    for i, pixels in enumerate(np.random.default_rng(0).integers(256, size=(6, 18, 22, 3), dtype=np.uint8)):
        (folder := workdir / "my [red] photos" / ("cats" if i % 2 else "dögs")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{i}.png")
    return "my [red] photos"


@pytest.fixture
def gpus(monkeypatch):
    """Four GPUs of 8 GB. Its list gets the name of each that is tried."""
    tried = []
    monkeypatch.setattr(devices, "_fault", tried.append)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=8e9))
    return tried


@pytest.fixture
def grain_model():
    domain = domains.of_images(16, ["a", "b"], [0.25] * 4)
    return Model(GrainNet([3, 16, 16], 4, hidden=16, width=16), domain)


@pytest.fixture
def two_class_model():
    domain = domains.of_points("float64", [1e9, 0], [1, 1e-3], ["7", "Cat"], [0.25, 0.75])
    return Model(MLP(2, num_classes=2, width=8), domain)
