"""Writing files without destroying others, and beside other programs."""

import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import contents, mmdgen, train

from mmdgen import files, load
from mmdgen.data.sources import open_source
from mmdgen.formats.outputs import output_file

pytestmark = pytest.mark.usefixtures("workdir")


def sample(*arguments):
    return mmdgen("sample", "fashion-mnist", "-n", 2, *arguments)


@pytest.mark.parametrize("name", ["t.npy", "t.npz", "t.pt", "t.zip", "000.jpg", "a.png", "walk.gif"])
def test_sample_replaces_its_own_file_but_nobody_elses(name, workdir, capsys):
    Path(name).write_text("the training data")
    Path(f"link-{name}").symlink_to(name)
    before = contents(workdir)
    assert sample("--out", name) == sample("--out", f"link-{name}") == 2
    assert "--overwrite" in capsys.readouterr().err
    assert contents(workdir) == before
    assert sample("--out", name, "--overwrite") == sample("--out", name, "--seed", 1) == 0
    with Path(name).open("ab") as file:
        file.write(b"retouched")
    assert sample("--out", name) == 2


def test_of_two_writers_one_wins_whole_and_a_newcomer_is_safe(workdir):
    with output_file(Path("same.npy"), False) as first:
        first.write_text("1" * 5)
        with output_file(Path("same.npy"), False) as second:
            second.write_text("2" * 9)
    assert contents(workdir) == {workdir / "same.npy": b"11111"}
    with pytest.raises(ValueError, match="did not write it"), output_file(Path("new.npy"), False):
        Path("new.npy").write_text("saved in the meantime")
    assert Path("new.npy").read_text() == "saved in the meantime"


def test_samples_go_back_in_the_form_that_the_data_had():
    images = 2 * torch.rand(20, 1, 8, 12) - 1
    torch.save({"x": images, "y": torch.arange(20) % 2 + 5}, "data.pt")
    assert train("--data", "data.pt", "--steps", 1, "--conditional", "true", "--out", "run") == 0
    for name in ("a.pt", "a.npz", "a.npy", "a.zip"):
        assert mmdgen("sample", "run", "-n", 3, "--class", 6, "--out", name) == 0
    expected = 2 * load("run").sample(3, seed=0, label=6) - 1
    for found in (torch.load("a.pt"), np.load("a.npy"), np.load("a.npz")["samples"]):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert np.load("a.npz")["labels"].tolist() == [6, 6, 6]
    assert zipfile.ZipFile("a.zip").namelist() == ["000000.png", "000001.png", "000002.png"]
    np.testing.assert_allclose(open_source("a.zip").rows(np.arange(3)), (expected + 1) / 2, atol=1 / 255)


def test_private_data_gives_a_private_run_and_a_replaced_file_keeps_its_permissions():
    np.save("a.npy", np.arange(50))
    Path("a.npy").chmod(0o600)
    assert train("--data", "a.npy", "--steps", 1) == 0
    assert not Path("runs/a").stat().st_mode & 0o077
    files.write_text(Path("a.npy"), "")
    assert Path("a.npy").stat().st_mode & 0o777 == 0o600


def test_files_that_other_programs_hold_do_not_end_training(monkeypatch, capsys):
    def replace(source, target, real=Path.replace):
        held = target.name in ("latest.png", "metrics.csv") or (target.name == "last.ckpt" and next(saves) < 3)
        if held:
            raise PermissionError(13, "in use", os.fspath(target))
        return real(source, target)

    saves = iter(range(100))
    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(files, "_PAUSES", ())
    assert train("--steps", 4, "--save_every_seconds", 0) == 0
    assert "metrics.csv is open in another program" in capsys.readouterr().out
    assert torch.load("runs/ring/last.ckpt")["global_step"] == 4


@pytest.mark.parametrize(
    "platform, typed", [("win32", r'sample "my runs\a&b" c\d'), ("linux", r"sample 'my runs\a&b' 'c\d'")]
)
def test_a_printed_command_suits_the_shell(platform, typed, monkeypatch):
    monkeypatch.setattr(sys, "platform", platform)
    assert files.as_command("sample", r"my runs\a&b", r"c\d") == typed
