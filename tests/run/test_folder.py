import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import commands
from support.data import staff

from mmdgen import files
from mmdgen.data import ImageDataModule

pytestmark = pytest.mark.usefixtures("workdir")


def test_private_data_gives_a_private_run_and_a_replaced_file_keeps_its_permissions():
    np.save("a.npy", np.arange(50))
    Path("a.npy").chmod(0o600)
    assert commands.train("--data", "a.npy", "--steps", 1) == 0
    assert not Path("runs/a").stat().st_mode & 0o077
    files.write_text(Path("a.npy"), "")
    assert Path("a.npy").stat().st_mode & 0o777 == 0o600


posix = pytest.mark.skipif(os.name != "posix", reason="reads permission bits")


@posix
def test_training_state_and_plots_of_real_rows_are_always_private():
    staff(200, np.random.default_rng(0)).to_csv("t.csv", index=False)
    Path("out").mkdir(0o755)
    for steps in (1, 2, 2):  # the last finds the run finished
        assert (
            commands.train("--data", "t.csv", "--out", "out", "--steps", steps, "--trainer.logger", "tensorboard") == 0
        )
        for name in ("last.ckpt", "samples", "tensorboard"):
            assert Path("out", name).stat().st_mode & 0o077 == 0
            Path("out", name).chmod(0o755)
    assert Path("out/samples/latest.png").stat().st_mode & 0o077 == 0


@posix
def test_the_cache_and_the_run_delete_only_what_they_wrote():
    theirs = [
        Path("mine/folders/65f1c2a9e4b0a1b2c3d4e5f6/thesis.txt"),
        Path("mine/folders/v2-backup/source"),
        Path("out/.notes.partial.txt"),
    ]
    for path in theirs:
        path.parent.mkdir(parents=True)
        path.write_text('"/nowhere"')
    Path("mine/folders").chmod(0o755)
    for name in ("first", "second"):
        Path(name).mkdir()
        for i, pixels in enumerate(np.random.default_rng(0).integers(256, size=(3, 8, 8), dtype=np.uint8)):
            Image.fromarray(pixels).save(f"{name}/{i}.png")
    ImageDataModule("first", cache_dir="mine").prepared().samples  # noqa: B018
    shutil.rmtree("first")
    assert commands.train("--data", "second", "--cache_dir", "mine", "--steps", 1, "--out", "out") == 0
    assert all(path.exists() for path in theirs)
    assert len(list(Path("mine/folders").glob("*/*.bin"))) == 1  # the deleted pictures are forgotten
    assert Path("mine/folders").stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize("name", ["thesis.tex", "config.yaml"])
def test_a_folder_of_other_files_is_refused(name, workdir):
    Path(name).write_text("lr: 0.1")
    assert commands.train("--steps", 1, "--out", ".") == 2
    assert commands.contents(workdir) == {workdir / name: b"lr: 0.1"}


def test_a_run_that_never_saved_does_not_choose_the_preset_of_the_next(capsys):
    assert commands.train("--steps", 1, "--out", "run") == 0
    for name in ("last.ckpt", "generator.safetensors"):
        Path("run", name).unlink()
    np.save("images.npy", np.random.default_rng(0).integers(256, size=(9, 8, 8), dtype=np.uint8))
    assert commands.train("--data", "images.npy", "--steps", 1, "--out", "run") == 0
    assert "preset images" in capsys.readouterr().out


def test_the_users_own_copy_of_a_whole_config_is_not_taken_for_a_run(workdir, capsys):
    assert commands.train("--steps", 1, "--dry-run") == 0
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text(capsys.readouterr().out + "# my notes")
    Path("mine/metrics.csv").write_text("my,results")
    before = commands.contents(workdir)
    assert commands.train("--config", "mine/config.yaml", "--out", "mine") == 2
    assert commands.contents(workdir) == before
