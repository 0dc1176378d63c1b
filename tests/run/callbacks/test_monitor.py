import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import commands
from support.callbacks import Interrupt
from support.commands import train_small
from support.training import squares
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mmdgen
from mmdgen import files

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.plots
def test_tensorboard_gets_scalars_pictures_and_settings():
    assert commands.train("--steps", 2, "--trainer.logger", "tensorboard") == 0
    events = EventAccumulator("runs/ring/tensorboard").Reload()
    assert [event.step for event in events.Images("samples")] == [0, 2]
    assert events.Scalars("spread")[-1].step == 2
    assert b"batch_size: 32" in events.Tensors("settings/text_summary")[0].tensor_proto.string_val[0]


def test_files_that_other_programs_hold_do_not_end_training(monkeypatch, capsys):
    def replace(source, target, real=Path.replace):
        held = target.name in ("latest.png", "metrics.csv") or (target.name == "last.ckpt" and next(saves) < 3)
        if held:
            raise PermissionError(13, "in use", os.fspath(target))
        return real(source, target)

    saves = iter(range(100))
    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(files, "_PAUSES", ())
    assert commands.train("--steps", 4, "--save_every_seconds", 0) == 0
    assert "metrics.csv is open in another program" in capsys.readouterr().out
    assert torch.load("runs/ring/last.ckpt")["global_step"] == 4


def test_the_latest_picture_shows_the_last_weights_and_is_redrawn_between_reports(workdir, monkeypatch):
    with pytest.raises(mmdgen.Interrupted):
        train_small(squares(60), steps=99, out="stopped", allow_copies=True, trainer={"callbacks": [Interrupt(16)]})
    np.testing.assert_array_equal(Image.open("stopped/samples/latest.png"), mmdgen.load("stopped").picture())
    saved = []
    monkeypatch.setattr("mmdgen.run.callbacks.monitor._PICTURE_SECONDS", 0)
    monkeypatch.setattr("mmdgen.pictures.save_picture", lambda picture, path, **_: saved.append(path.name))
    train_small(squares(60), steps=5, out="slow")
    assert saved.count("latest.png") == 6
