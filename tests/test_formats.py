"""Files that a released version wrote must open in every later one. Never regenerate them.

Each folder in ``formats/`` is a run of ``config.yaml`` on the data beside it, with the samples that it gave.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import mmdgen, state

from mmdgen import load

RUNS = sorted(path.parent for path in Path(__file__).parent.glob("formats/*/*/last.ckpt"))


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_a_stored_run_samples_and_resumes(run, workdir, capsys):
    for name in ("generator.safetensors", "last.ckpt"):
        np.testing.assert_allclose(load(run / name).sample(4, seed=0), np.load(run / "samples.npy"), atol=1e-4)
    shutil.copytree(run, "run")
    assert mmdgen("train", "--config", "run/config.yaml", "--steps", 4) == 0
    assert "resuming from step 3" in capsys.readouterr().out
    before, after = (state(folder)["generator.trunk.layers.0.weight"] for folder in (run, workdir / "run"))
    assert not torch.equal(before, after)
    torch.testing.assert_close(before, after, atol=1e-3, rtol=0)


def test_a_stored_flow_config_runs(workdir):
    assert mmdgen("flow", "--config", Path(__file__).parent / "formats/v1/flow.yaml", "--out", "flow") == 0
    assert len(RUNS) >= 2
