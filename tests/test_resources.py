import pytest
import torch
from support import commands

import mmdgen
from mmdgen.data.sources import open_source
from mmdgen.resources import shipped

pytestmark = pytest.mark.usefixtures("workdir")


def test_the_shipped_ring_has_eight_sharp_modes_of_equal_weight():
    angles = torch.arange(8) * torch.pi / 4
    near = (
        torch.cdist(mmdgen.load("ring").sample(10_000, seed=0), 2 * torch.stack([angles.cos(), angles.sin()], 1)) < 0.2
    )
    assert near.sum() > 9500
    assert near.double().mean(0).tolist() == pytest.approx([0.125] * 8, abs=0.02)


def test_every_shipped_checkpoint_has_a_card_and_a_preset_and_they_fit_in_40_megabytes():
    paths = shipped("checkpoints", ".safetensors")
    assert sum(path.stat().st_size for path in paths.values()) < 40e6
    for name, path in paths.items():
        assert mmdgen.load(name).sample(8, seed=0).std(0).mean() > 0.05
        assert path.with_suffix(".md").exists()
        assert name in shipped("configs", ".yaml")


def test_a_run_folder_named_after_its_data_set_does_not_hide_it(workdir):
    for steps in ("1", "2"):
        assert commands.mmdgen("train", "--data", "ring", "--out", "ring", "--steps", steps) == 0
    assert torch.load("ring/last.ckpt")["global_step"] == 2
    (workdir / "ring").rename("cifar10")
    assert open_source("cifar10")._images.folder is None
    for hidden in (workdir / "cifar10").glob(".*"):  # as in a copy, or a run of version 0.1
        hidden.unlink()
    assert open_source("cifar10")._images.folder is None
