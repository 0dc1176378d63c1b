from pathlib import Path

import pytest
from support import commands

pytestmark = pytest.mark.usefixtures("workdir")


def test_offline_colour_data_is_refused_with_the_ways_out(pictures, hub, capsys):
    hub.online = False
    assert commands.train("--data", pictures, "--steps", 1) == 2
    error = capsys.readouterr().err
    assert error.startswith("error: could not download convnext_atto")
    assert "--encoders.weights" in error
    assert "--config images" in error
    assert commands.train("--data", pictures, "--steps", 1, "--config", "photos-gpu") == 2
    assert "copy ~/.cache/huggingface" in capsys.readouterr().err
    assert not Path("runs").exists()
    assert commands.train("--data", pictures, "--steps", 1, "--config", "images") == 0
