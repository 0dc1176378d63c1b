import sys
from pathlib import Path

import numpy as np
import pytest
from support import commands

from mmdgen import InputError, load

pytestmark = pytest.mark.usefixtures("workdir")


MINE = """
import numpy as np, torch
from mmdgen.data import DataModule, Samples
from mmdgen.kernels import RadialKernel

class Rough(RadialKernel):
    def profile(self, sq_dist):
        return 1 / (1 + sq_dist.sqrt())

class Net(torch.nn.Module):
    def __init__(self, shape, width: int = 8):
        super().__init__()
        self.latent_dim, self.layer = width, torch.nn.Linear(width, shape[0])

    def forward(self, latents):
        return self.layer(latents)

class Squares(torch.nn.Module):
    def forward(self, points):
        return [points, points**2]

class Line(DataModule):
    def load(self):
        return Samples(np.linspace(100, 200, 300))
"""


def test_classes_from_a_file_in_the_working_directory(workdir, capsys):
    Path("mine.py").write_text(MINE)
    Path("run.yaml").write_text("data: mine.Line\nhead: {kernel: {class_path: mine.Rough}}\nencoders: [mine.Squares]")
    assert commands.train("--config", "run.yaml", "--steps", 500, "--out", "kernel") == 0
    assert (
        commands.train(
            "--config", "run.yaml", "--generator", "mine.Net", "--generator.width", 3, "--steps", 2, "--out", "net"
        )
        == 0
    )
    assert capsys.readouterr().out.endswith("mmdgen sample net --generator mine.Net\n")
    assert commands.mmdgen("sample", "net", "--generator", "mine.Net", "--out", "line.npy") == 0
    assert np.load("line.npy").shape == (2000,)
    del sys.modules["mine"]
    Path("mine.py").write_text("raise SystemExit('a file was allowed to import this')")
    assert load("kernel").sample(2000).mean().item() == pytest.approx(150, abs=8)
    for model in ("net", "net/last.ckpt"):
        with pytest.raises(InputError, match=r"--generator module\.Class"):
            load(model)
