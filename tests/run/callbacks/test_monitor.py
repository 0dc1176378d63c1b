import os
from pathlib import Path

import pytest
import torch
from support import commands
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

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
