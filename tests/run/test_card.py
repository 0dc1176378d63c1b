import shutil
import subprocess
from pathlib import Path

import pytest
from support import commands
from support.data import shop
from support.paths import ROOT

import mmdgen
from mmdgen.formats import model_file
from mmdgen.run.card import write_card

pytestmark = pytest.mark.usefixtures("workdir")


def test_a_run_folder_is_uploaded_with_only_its_model_and_card_and_loads_from_the_hub(monkeypatch, tmp_path):
    model = mmdgen.train(shop().rename(columns={"town": "<b>\n# town"}), steps=1, out="run")
    subprocess.run(["git", "init", "-q"], cwd="run", check=True)
    listed = subprocess.run(
        ["git", "ls-files", "--others", "--exclude-standard"], cwd="run", capture_output=True, text=True
    )
    assert listed.stdout.split() == [".gitignore", "README.md", "generator.safetensors"]
    card = Path("run/README.md")
    assert '\n    columns: ["<b>\\n# town", "price"' in card.read_text()
    card.write_text("my own words")
    mmdgen.train(shop().rename(columns={"town": "<b>\n# town"}), steps=2, out="run")
    assert card.read_text() == "my own words"

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    with pytest.raises(mmdgen.InputError, match=r"could not get generator\.safetensors from 'me/shop'"):
        mmdgen.load("hf:me/shop")
    cached, commit = tmp_path / "hub/models--me--shop", "a" * 40  # as the client leaves it after a download
    model_file.save(model, cached / "snapshots" / commit / "generator.safetensors")
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    assert mmdgen.load("hf:me/shop").sample_table(3, seed=0).equals(model.sample_table(3, seed=0))


@pytest.mark.skipif(not shutil.which("git"), reason="asks git")
@pytest.mark.parametrize(
    "before", [None, "notes.txt", "!last.ckpt\n!samples/\n", "*\n!.gitignore\n!README.md\n!generator.safetensors\n"]
)
def test_git_takes_the_model_and_the_users_own_files_and_nothing_private(before):
    Path("out").mkdir()
    if before:
        Path("out/.gitignore").write_text(before)
    for steps in (1, 2):
        assert commands.train("--out", "out", "--steps", steps, "--trainer.logger", "tensorboard") == 0
    for name in ("LICENSE", "model.onnx", "notes.txt"):
        Path("out", name).touch()
    subprocess.run("git init -q && git add -A", shell=True, cwd="out", check=True)
    taken = subprocess.run(["git", "ls-files"], cwd="out", capture_output=True, text=True).stdout.split()
    own = {"LICENSE", "model.onnx", "notes.txt"} - {before}
    assert set(taken) == {".gitignore", "README.md", "generator.safetensors", *own}


def test_the_card_of_a_model_trained_from_another_names_it_and_keeps_its_credits(workdir):
    for steps in (1, 2):
        mmdgen.train("moons", init="ring", steps=steps, out="private-name")
    further = mmdgen.train("moons", init="private-name", steps=1, out="next")
    assert further.bases == ["a local model", "ring"]
    assert "private-name" not in (workdir / "next/README.md").read_text()
    further.bases = ["hf:some/one@main", mmdgen.load("flowers").published_as]
    write_card(folder := workdir / "other", further)
    assert 'base_model: "some/one"' in (card := (folder / "README.md").read_text())
    assert "flowers-credits.txt, under CC BY 2.0" in card
    assert (folder / "flowers-credits.txt").read_bytes() == (ROOT / "checkpoints/flowers-credits.txt").read_bytes()
