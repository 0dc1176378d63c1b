"""The examples and the manual say what the code does."""

import dataclasses
import json
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image
from support.commands import mmdgen
from support.paths import ROOT

from mmdgen import __all__ as public_names
from mmdgen import mmd2
from mmdgen.run.settings.schema import Settings, TrainerSettings

pytestmark = pytest.mark.usefixtures("workdir")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("checkpoints/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.ipynb"


def cells(kind):
    return [cell for cell in json.loads(TUTORIAL.read_text(encoding="utf-8"))["cells"] if cell["cell_type"] == kind]


def text_of(page):
    if page == TUTORIAL:
        return "\n".join("".join(cell["source"]) for cell in cells("markdown"))
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_in_a_page_runs_and_its_assertions_hold(page):
    exec(compile("\n".join(blocks(page, "python")), str(page), "exec"), {"__name__": "snippet"})


def test_the_configs_in_the_pages_resolve(workdir):
    (workdir / "photos").mkdir()
    Image.new("RGB", (8, 8), "red").save(workdir / "photos" / "red.png")
    (workdir / "mine.py").write_text("from mmdgen.kernels import Laplace\nclass Rough(Laplace): pass")
    for text in (block for page in PAGES for block in blocks(page, "yaml")):
        Path("run.yaml").write_text(text)
        assert mmdgen("train", "--config", "run.yaml", "--dry-run") == 0, text


@pytest.mark.parametrize("name", ["flowers", "cifar10", "fashion-mnist"])
def test_the_samples_shown_are_what_their_commands_give(name):
    page = ROOT / "checkpoints/fashion-mnist.md" if name == "fashion-mnist" else PAGES[0]
    command = re.search(rf"`mmdgen (sample {name} .*?)`", page.read_text(encoding="utf-8"))[1]
    assert mmdgen(*command.split()) == 0
    made, shown = (np.asarray(Image.open(path), int) for path in ("samples.png", ROOT / f"docs/images/{name}.png"))
    assert np.abs(made - shown).max() <= 2  # levels of 255, for another machine's rounding


def test_links_lead_somewhere():
    for page in [*PAGES, TUTORIAL]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", text_of(target).lower(), re.MULTILINE)
                assert anchor in [heading.replace(" ", "-").replace("'", "") for heading in headings], (page, anchor)


def test_the_tutorial_is_stored_without_outputs():
    assert not any(cell["outputs"] or cell["execution_count"] for cell in cells("code"))


def test_the_tutorial_runs_and_shows_what_its_text_says():
    plt.switch_backend("Agg")
    names = {"__name__": "tutorial"}
    for cell in cells("code"):
        exec(compile("".join(cell["source"]), f"{TUTORIAL.name}, {cell['id']}", "exec"), names)
        plt.close("all")
    made = SimpleNamespace(**names)

    def strays(points):  # the share that is off the ring, whose radius is 2 with a deviation of 0.1
        return ((points.norm(dim=1) - 2).abs() > 0.5).float().mean()

    aside, middle, same = made.distances.values()
    assert aside > 5 * middle > 25 * same
    assert made.witness(made.x).mean() > 0 > made.witness(made.y).mean()

    assert strays(made.x) > 0.5 > 0.2 > strays(made.plain) > 1.3 * strays(made.noisy)
    assert strays(made.pulled) < strays(made.plain) / 5

    first, *_, last = (mmd2(samples, made.y, made.kernel) for samples in made.snapshots.values())
    assert last < middle / 2 < first

    one_step, trained, held_out = (made.scores[name] for name in ("1 step", "400 steps", "held out"))
    assert trained.mmd2 < one_step.mmd2 / 10
    assert trained.auc < held_out.auc + 0.1 < one_step.auc
    assert not made.after["copying"]["found"]

    assert (made.new_flats.dtypes == made.flats.dtypes).all()
    rates = (made.new_flats.rent / made.new_flats.area).groupby(made.new_flats.district).median()
    assert rates.to_dict() == pytest.approx({"centre": 25, "suburb": 12}, rel=0.05)


def test_every_public_name_is_in_the_api_reference():
    listed = re.findall(r"^\.\. auto\w+:: mmdgen\.(\S+)", text_of(ROOT / "docs/api.md"), re.MULTILINE)
    assert set(public_names) <= set(listed)


def test_every_setting_is_described():
    page = (ROOT / "docs/settings.md").read_text(encoding="utf-8")
    names = [field.name for field in dataclasses.fields(Settings) if field.name != "trainer"]
    names += [f"trainer.{field.name}" for field in dataclasses.fields(TrainerSettings)]
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize("name", ["custom_kernel", "plain_loop", "own_trainer"])
def test_an_example_lowers_the_mmd(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    before, after = re.search(r"fell from (\S+) to (\S+)", capsys.readouterr().out).groups()
    assert float(after) < float(before) / 10


def test_the_sampling_example_writes_its_picture(workdir):
    runpy.run_path(str(ROOT / "examples/sample_checkpoint.py"), run_name="__main__")
    assert (workdir / "fashion.png").stat().st_size > 20_000
