import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

os.environ["HF_HUB_OFFLINE"] = "1"  # no test reaches the model hub


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """A fresh working directory, for commands that are run in this process."""
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    sys.modules.pop("mine", None)


@pytest.fixture
def no_plots(monkeypatch):
    """Spares a run on rows its reports' plots and classifier, which are most of a short one."""
    monkeypatch.setattr("mmdgen.run.monitor.table_picture", lambda *_: Image.new("RGB", (1, 1)))
    monkeypatch.setattr("mmdgen.run.monitor.classifier_auc", lambda *_: None)


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the model hub, until it is switched off."""
    from hub import fetch

    state = SimpleNamespace(online=True)

    def fetch_if_online(*args, **options):
        if not state.online:
            raise OSError("no network")
        return fetch(*args, **options)

    monkeypatch.setattr("timm.create_model", fetch_if_online)
    return state


@pytest.fixture
def pictures(workdir, hub):
    """A folder of a few colour pictures in two classes."""
    for i, pixels in enumerate(np.random.default_rng(0).integers(256, size=(6, 18, 22, 3), dtype=np.uint8)):
        (folder := workdir / "my [red] photos" / ("cats" if i % 2 else "dögs")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{i}.png")
    return "my [red] photos"
