import hashlib
import lzma
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image
from support import commands, icc
from support.paths import STORED

from mmdgen import load, train
from mmdgen.nets import GrainNet

pytestmark = pytest.mark.usefixtures("hub", "workdir")


COMMANDS = {
    "v1/points": "--config run/config.yaml",
    "v1/images": "--config run/config.yaml",
    "v1/photos": "--data run/pictures --generator.hidden 4 --generator.width 2 --out run",
    "v2/photos": "--data run/pictures --out run",
    "v2/table": "--data run/shop.csv --out run",
    "v2/visits": "--data run/visits.csv --out run",  # with rare levels, a class of one row, emails and repeated rows
    "v2/pairs": "--data run/pairs.npz --out run",
    "v2/classes": "--data run/classes.zip --out run",  # whose UTF-8 names are not marked as such
    "v2/icons": "--data run/icons --out run",  # transparent and of several sizes, but read as flat and cropped
    "v2/scans": "--data run/scans --out run",  # of three 16-bit pages, but read as the first in 8 bits
    "v2/infrared": "--data run/bands.npy --out run",  # whose fourth band was read as opacity
    "v3/visits": "--data run/visits.csv --out run",
    "v4/visits": "--data run/visits.csv --out run",
    "v4/chain": "--data run/orders.csv --out run",
    "v4/classes": "--data run/classes.zip --out run",
    "v5/sprites": "--data run/art --out run",  # a LayoutNet of padded, transparent pictures with a palette
    "v5/bands": "--data run/bands.npy --out run",
}


def test_every_stored_run_is_tested():
    assert {str(path.parent.relative_to(STORED).as_posix()) for path in STORED.glob("*/*/samples.npy")} == set(COMMANDS)


CONDITIONS = {"v2/pairs": [0.5, -0.25]}


def unpack(name):
    run = Path(shutil.copytree(STORED / name, "run"))
    for packed in run.glob("*.xz"):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
    return run


def unmeasured(domain):
    """Without the generator's own quantiles, which move with its weights."""
    header = domain.as_header()
    header["codec"].pop("mixing", None)
    for marginal in header["codec"].get("marginals", []):
        del marginal["outputs"], marginal["empty_above"]
    return header


@pytest.mark.parametrize("name", COMMANDS)
def test_a_stored_run_samples_and_resumes_with_all_its_state(name, capsys):
    run = unpack(name)
    for file in ("generator.safetensors", "last.ckpt"):
        samples = load(run / file).sample(4, seed=0, condition=CONDITIONS.get(name))
        np.testing.assert_allclose(samples, np.load(run / "samples.npy"), atol=1e-4)
    if (run / "rows.csv").exists():
        assert load(run).sample_table(30, seed=0).to_csv(index=False) == (run / "rows.csv").read_text()
    before, settings, domain = (
        torch.load(run / "last.ckpt"),
        yaml.safe_load((run / "config.yaml").read_text()),
        load(run).domain,
    )
    assert commands.mmdgen("train", *COMMANDS[name].split(), "--steps", 4) == 0
    assert "resuming from step 3" in capsys.readouterr().out
    after = torch.load(run / "last.ckpt")
    moved = [
        (after["state_dict"][key] - value).abs().max()
        for key, value in before["state_dict"].items()
        if key.startswith("generator.") and value.numel()
    ]
    assert 0 < max(moved) < 1e-3
    assert after["optimizer_states"][0]["state"][0]["step"] == 4
    assert after["callbacks"]["Monitor"]["history"][:-1] == before["callbacks"]["Monitor"]["history"]
    for number, (centre, _) in enumerate(before["mmdgen"].get("scaling", [])):
        assert torch.equal(commands.state(run)[f"space.scales.{number}.centre"], centre)
    assert unmeasured(load(run).domain) == unmeasured(domain)
    now = yaml.safe_load((run / "config.yaml").read_text())
    assert all(now[key] == settings[key] for key in ("lr", "clusters", "real_batch_size", "noise"))


@pytest.mark.parametrize("name, warns", [("v2/visits", True), ("v3/visits", False)])
def test_a_run_from_before_the_rule_on_rare_values_says_so_and_so_does_one_that_starts_from_it(name, warns, capsys):
    unpack(name)
    assert commands.mmdgen("train", *COMMANDS[name].split(), "--steps", 4) == 0
    assert commands.mmdgen("train", "--data", "run/visits.csv", "--init", "run", "--steps", 1, "--out", "further") == 0
    said = [capsys.readouterr().out, *(Path(folder, "README.md").read_text() for folder in ("run", "further"))]
    assert ["may hold values of single rows" in text for text in said] == [warns] * 3


@pytest.mark.parametrize("name", ["v2/visits", "v3/visits"])
def test_a_stored_run_notices_a_new_column(name, capsys):
    table = pd.read_csv(unpack(name) / "visits.csv")
    table.assign(floor=table.age % 3).to_csv("run/visits.csv", index=False)
    assert commands.mmdgen("train", *COMMANDS[name].split(), "--steps", 4) == 2
    assert "other data" in capsys.readouterr().err


def test_a_run_on_arrays_in_memory_resumes_in_the_folder_that_it_was_given():
    with np.load(unpack("v2/pairs") / "pairs.npz") as file:
        pairs = file["x"], file["c"]
    digest = hashlib.sha256(repr((120, (2,))).encode() + pairs[0].tobytes()).hexdigest()
    folder = shutil.move("run", f"runs/array-{digest[:6]}")
    config = Path(folder, "config.yaml")
    config.write_text(config.read_text().replace("conditional: null", "conditional: true"))  # as a pair sets it
    train(pairs, steps=4)
    assert [torch.load(path)["global_step"] for path in Path("runs").glob("*/last.ckpt")] == [4]


def test_a_checkpoint_holds_neither_pretrained_weights_nor_a_second_average():
    run = unpack("v1/photos")
    assert (run / "last.ckpt").stat().st_size > 13e6
    assert commands.mmdgen("train", *COMMANDS["v1/photos"].split(), "--steps", 4) == 0
    assert (run / "last.ckpt").stat().st_size < 0.2e6
    assert "weights" not in torch.load(run / "last.ckpt")["mmdgen"]


def test_other_pretrained_weights_cannot_take_over_a_run(monkeypatch, capsys):
    from support.fake_hub import _create_model

    unpack("v1/photos")
    monkeypatch.setattr("timm.create_model", lambda name, pretrained, **options: _create_model(name, **options))
    assert commands.mmdgen("train", *COMMANDS["v1/photos"].split(), "--steps", 4) == 2
    assert "not those that the run began with" in capsys.readouterr().err


def test_a_stored_flow_config_runs(workdir):
    assert commands.mmdgen("flow", "--config", STORED / "v1/flow.yaml", "--out", "flow") == 0
    assert (workdir / "flow/summary.json").exists()


def test_a_stored_run_resumes_on_pictures_that_are_now_read_correctly(capsys):
    run = unpack("v1/photos")
    with Image.open(run / "pictures/0.png") as picture:  # version 1 ignored the profile, so its digest is the same
        picture.copy().save(run / "pictures/0.png", icc_profile=icc.wide_gamut())
    shutil.move(run / "pictures", "pictures")
    assert commands.mmdgen("train", "--out", "run", "--steps", 4) == 0
    assert commands.mmdgen("train", "--out", "run", "--steps", 5) == 0
    assert "resuming from step 4" in capsys.readouterr().out


def test_a_grain_nets_stored_arguments_keep_their_meaning():
    """The stored runs are too narrow to notice a change in how the channels halve."""
    state = GrainNet([3, 128, 128], width=128).state_dict()
    assert [len(state[f"stages.{i}.conv.bias"]) for i in range(5)] == [128, 64, 32, 32, 32]


def test_a_run_of_version_1_refuses_another_number_of_pictures(capsys):
    shutil.move(unpack("v1/photos") / "pictures", "pictures")
    Image.new("RGB", (16, 16), "red").save("pictures/new.png")
    assert commands.mmdgen("train", "--out", "run", "--steps", 4) == 2
    assert "other data" in capsys.readouterr().err
