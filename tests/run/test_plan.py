from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from support import commands
from support.callbacks import interrupt
from support.commands import QUICK
from support.data import visits

import mmdgen
from mmdgen.data import ArrayDataModule
from mmdgen.run.settings import presets

pytestmark = pytest.mark.usefixtures("workdir")
RNG = np.random.default_rng(0)


def test_the_kind_of_data_chooses_the_preset(pictures, capsys):
    Path("scans").mkdir()
    for i, image in enumerate(grey := RNG.integers(256, size=(40, 16, 16), dtype=np.uint8)):
        Image.fromarray(image).convert("RGB").save(f"scans/{i}.jpg")
    Path("scans/0.jpg").write_bytes(b"")
    arrays = {"grey": grey, "one": grey[..., None], "rgb": np.stack([grey, ~grey, grey], -1), "rows": grey[:, 0]}
    for name, array in arrays.items():
        np.save(name, array)
    expected = {
        "layouts": [pictures, "cifar10", "rgb.npy"],
        "images": ["scans", "fashion-mnist", "grey.npy", "one.npy"],
        "points": ["ring", "rows.npy"],
    }
    for preset, sources in expected.items():
        for source in sources:
            assert commands.train("--data", source, "--dry-run") == 0
            assert yaml.safe_load(capsys.readouterr().out)["preset"] == preset, source


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.assign(age=t.index % 50),
        lambda t: t.assign(id=t.index),
        lambda t: t.drop(columns="dx"),
        lambda t: t.rename(columns={"cost": "price"}),
        lambda t: t.replace({"Adams": "Abbey"}),
    ],
)
def test_a_file_that_has_changed_is_other_data(change, capsys):
    visits().to_csv("t.csv", index=False)
    assert commands.train("--data", "t.csv", "--steps", 1) == 0
    change(visits()).to_csv("t.csv", index=False)
    assert [commands.train("--data", "t.csv", "--steps", steps) for steps in (1, 2)] == [2, 2]
    assert capsys.readouterr().err.count("holds a run on other data") == 2
    visits().iloc[:, ::-1].to_parquet("t.parquet")
    assert commands.train("--data", "t.parquet", "--steps", 2) == 0


def test_data_in_memory_that_differs_only_in_names_or_conditions_gets_a_run_of_its_own():
    table, x = visits(), np.random.default_rng(0).random(200)
    for data in (table, table.replace({"Adams": "A1", "Brook": "B1"}), table.rename(columns=str.upper), table):
        assert set(mmdgen.train(data, **QUICK).sample_table(99).iloc[:, 0]) == set(data.iloc[:, 0])
    for c in (x + 1, 2 * x):
        assert mmdgen.train((x, c), **QUICK).sample(99, condition=c[0]).median() == pytest.approx(x[0], abs=0.05)
    assert len(list(Path("runs").iterdir())) == 5


def test_an_option_that_equals_its_default_still_wins_over_the_preset():
    rng = np.random.default_rng(0)
    assert mmdgen.train(ArrayDataModule(rng.random((500, 2)), clusters=1), **QUICK).domain.label_weights == []
    images = ArrayDataModule(rng.integers(256, size=(6, 80, 80), dtype=np.uint8), fallback_size=32)
    Path("c.yaml").write_text("preset: images\nfallback_size: 16\n")
    assert mmdgen.train(images, config="c.yaml", **QUICK).domain.shape == [1, 32, 32]


def test_a_run_resumes_with_a_smaller_batch():
    assert commands.train("--steps", 1) == 0
    assert commands.train("--steps", 2, "--batch_size", 16, "--real_batch_size", 16) == 0
    assert yaml.safe_load(Path("runs/ring/config.yaml").read_text())["batch_size"] == 16


def test_more_steps_extend_a_finished_run_on_the_new_schedule(workdir, capsys):
    assert commands.train("--steps", 60, "--lr", 0.01) == 0
    before = commands.contents(workdir / "runs")
    Path("runs/ring/generator.safetensors").unlink()
    assert commands.train("--steps", 60, "--lr", 0.01) == 0
    assert "has already finished" in capsys.readouterr().out
    assert commands.contents(workdir / "runs") == before
    assert commands.train("--steps", 400, "--lr", 0.01, "--report_every", 70, *interrupt(201)) == 130
    checkpoint = torch.load("runs/ring/last.ckpt")
    assert checkpoint["optimizer_states"][0]["param_groups"][0]["lr"] == pytest.approx(0.005)


def test_other_settings_or_data_are_refused_and_nothing_is_touched(workdir, capsys):
    np.save("a.npy", np.arange(50))
    assert commands.train("--data", "a.npy", "--steps", 2, "--out", "run") == 0
    before = commands.contents(workdir / "run")
    for arguments, message in [
        (["--lr", 0.5], "lr is"),
        (["--head.kernel.bandwidth", 2], "head.kernel.bandwidth is"),
        (["--head", "sinkhorn"], "head is mmdgen.heads.Exact there and mmdgen.heads.Sinkhorn here"),
        (["--data", "ring"], "other data: a.npy"),
    ]:
        assert commands.train("--data", "a.npy", "--steps", 4, "--out", "run", *arguments) == 2
        assert message in capsys.readouterr().err
    Path("a.npy").rename("moved.npy")
    np.save("a.npy", np.arange(50) ** 2)
    assert commands.train("--data", "a.npy", "--steps", 4, "--out", "run") == 2
    assert commands.contents(workdir / "run") == before
    assert commands.train("--data", "moved.npy", "--steps", 4, "--out", "run") == 0


def test_a_run_resumes_from_its_own_settings_when_the_presets_have_changed(workdir, monkeypatch):
    run = "--steps", 6, "--head", "nystrom"
    assert commands.train(*run, "--out", "whole") == 0
    assert commands.train(*run, "--out", "parts", *interrupt(3)) == 130
    stored = yaml.safe_load(Path("parts/config.yaml").read_text())
    del stored["terms"], stored["generator"]["init_args"]["depth"]  # as if these had come later
    Path("parts/config.yaml").write_text(yaml.safe_dump(stored))

    def changed(path, read=presets.read_config):
        return yaml.safe_load(yaml.safe_dump(read(path)).replace("lr: 0.01", "lr: 0.5").replace("128", "7"))

    monkeypatch.setattr(presets, "read_config", changed)
    assert commands.train(*run, "--out", "parts", "--config", "points") == 0
    assert commands.mmdgen("train", "--config", "whole/config.yaml", "--out", "again") == 0
    assert commands.same_weights(workdir / "whole", workdir / "parts")
    assert commands.same_weights(workdir / "whole", workdir / "again")


def test_the_folder_alone_resumes_a_run(capsys):
    assert commands.train("--data", "moons", "--steps", 6, "--lr", 0.003, "--out", "run", *interrupt(3)) == 130
    assert commands.mmdgen("train", "--out", "run") == 0
    assert "resuming from step 3\nstep 6/6" in capsys.readouterr().out


def test_a_preset_can_be_named_as_a_setting(capsys):
    assert commands.mmdgen("train", "--preset", "tables", "--dry-run") == 0
    assert "TableNet" in capsys.readouterr().out
    assert commands.mmdgen("train", "--preset", "nonsense", "--dry-run") == 2


@pytest.mark.parametrize(
    "arguments, preset",
    [
        ("--minutes 5", "layouts"),
        ("--minutes 20", "layouts-long"),
        ("--minutes 20 --encoders.size 64", "layouts"),
        ("--minutes 20 --generator.hidden 8", "photos"),
        ("--generator GrainNet", "photos"),
        ("--init flowers", "photos"),
    ],
)
def test_the_time_and_the_parts_choose_among_the_presets_for_colour(arguments, preset, pictures, capsys):
    assert commands.mmdgen("train", "--data", pictures, *arguments.split(), "--dry-run") == 0
    assert yaml.safe_load(capsys.readouterr().out)["preset"] == preset
