import io
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from support import commands
from support.commands import train_small
from support.data import POINTS

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.plots
def test_a_notebook_shows_progress_and_a_model_shows_its_samples(monkeypatch):
    shown = []
    handle = SimpleNamespace(update=lambda value, **options: shown.append(value))
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr("IPython.display.display", lambda *args, **options: handle)
    model = train_small(POINTS, steps=2)
    assert '<progress value="2" max="2">' in shown[-2]["text/html"]
    assert np.array_equal(Image.open(io.BytesIO(model._repr_png_())), model.picture())
    assert shown[-1].size == model.picture().size


def test_a_closed_pipe_does_not_stop_training():
    process = commands.start("--steps", 40, "--report_every", 10)
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(120) == 0
    assert torch.load("runs/ring/last.ckpt")["global_step"] == 40
