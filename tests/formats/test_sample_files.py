from pathlib import Path

import pytest
from support import commands

from mmdgen.formats.sample_files import output_file

pytestmark = pytest.mark.usefixtures("workdir")


def sample(*arguments):
    return commands.mmdgen("sample", "fashion-mnist", "-n", 2, *arguments)


@pytest.mark.parametrize("name", ["t.npy", "t.npz", "t.pt", "t.zip", "000.jpg", "a.png", "walk.gif"])
def test_sample_replaces_its_own_file_but_nobody_elses(name, workdir, capsys):
    Path(name).write_text("the training data")
    Path(f"link-{name}").symlink_to(name)
    before = commands.contents(workdir)
    assert sample("--out", name) == sample("--out", f"link-{name}") == 2
    assert "--overwrite" in capsys.readouterr().err
    assert commands.contents(workdir) == before
    assert sample("--out", name, "--overwrite") == sample("--out", name, "--seed", 1) == 0
    with Path(name).open("ab") as file:
        file.write(b"retouched")
    assert sample("--out", name) == 2


def test_of_two_writers_one_wins_whole_and_a_newcomer_is_safe(workdir):
    with output_file(Path("same.npy"), False) as first:
        first.write_text("1" * 5)
        with output_file(Path("same.npy"), False) as second:
            second.write_text("2" * 9)
    assert commands.contents(workdir) == {workdir / "same.npy": b"11111"}
    with pytest.raises(ValueError, match="did not write it"), output_file(Path("new.npy"), False):
        Path("new.npy").write_text("saved in the meantime")
    assert Path("new.npy").read_text() == "saved in the meantime"


def test_a_wrong_option_is_refused_before_a_folder_is_made(tmp_path):
    for out in ("new/", "new/grid.png"):
        assert commands.mmdgen("sample", "fashion-mnist", "--class", "nope", "--out", f"{tmp_path}/{out}") == 2
        assert not (tmp_path / "new").exists()
