"""Each kind of data has one home, and a new kind needs no change to the package."""

import ast
import runpy
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from support import commands
from support.callbacks import interrupt
from support.paths import ROOT
from support.training import flow, trainer

import mmdgen
from mmdgen.images.codec import ImageCodec
from mmdgen.images.samples import ImageSamples
from mmdgen.modalities import MODALITIES
from mmdgen.model import Codec
from mmdgen.nets import MLP
from mmdgen.samples import Samples
from mmdgen.tables.codec import TableCodec
from mmdgen.tables.fields import TableSamples
from mmdgen.training import FlowModule

pytestmark = pytest.mark.usefixtures("workdir")

HOMES = ("images", "tables", "vectors")
LISTS = ("modalities.py", "nets.py", "data/sources.py", "data/conditions.py")
"""They name the built-in kinds, networks and data modules. The last reads a table of conditions for any kind."""
OLDER_FILES = ("upgrades",)
"""Files of older versions do not say which kind they are."""
NO_DATA_SETS = (
    "sums",
    "heads",
    "two_sample",
    "experiments",
    "kernels.py",
    "flow.py",
    "conditional.py",
    "discrepancy.py",
    "testing.py",
)
"""The mathematics takes plain tensors, whose dimensions it checks."""


def names_of(*kinds):
    return {name for kind in kinds for name in (*dir(kind), *kind.__dataclass_fields__)}


OWN_ATTRIBUTES = names_of(ImageCodec, TableCodec, ImageSamples, TableSamples) - names_of(Codec, Samples)
SHARED_WORDS = {"dtype", "mean", "scale", "names", "of", "table"}  # which tensors and other objects have too


def questions(source):
    """The expressions in some code that import a kind, name one, read what only one has, or tell it from a shape."""
    for node in ast.walk(ast.parse(source)):
        text = ast.unparse(node) if isinstance(node, ast.Compare | ast.Import | ast.ImportFrom | ast.Attribute) else ""
        if isinstance(node, ast.Import | ast.ImportFrom):
            asks = any(f"mmdgen.{home}" in text or f"mmdgen import {home}" in text for home in HOMES)
        elif isinstance(node, ast.Attribute):
            is_of_data = ast.unparse(node.value).rpartition(".")[2] in ("codec", "samples", "domain", "modality")
            asks = (
                node.attr in OWN_ATTRIBUTES
                and (is_of_data or node.attr not in SHARED_WORDS)
                and text != "dataclasses.fields"
            )
        else:
            by_shape = (
                "values.ndim",
                "samples.ndim",
                "rows.ndim",
                "len(domain.shape)",
                "len(shape)",
                "len(codec.shape)",
            )
            asks = any(f"{home!r}" in text for home in HOMES) or any(words in text for words in by_shape)
        if asks:
            yield text


def test_nothing_outside_a_kinds_folder_asks_which_kind_it_has():
    found = {
        str(name): list(questions(path.read_text(encoding="utf-8")))
        for path in (ROOT / "mmdgen").rglob("*.py")
        if not (name := path.relative_to(ROOT / "mmdgen"))
        .as_posix()
        .startswith(HOMES + LISTS + OLDER_FILES + NO_DATA_SETS)
    }
    assert len(found) > 70
    asked = {name: lines for name, lines in found.items() if lines}
    # This one tells a file's samples from its labels.
    assert asked == {str(Path("data/array_files.py")): ["values.ndim > 1"]}


@pytest.mark.parametrize(
    "code",
    [
        "from mmdgen.images.codec import ImageCodec",
        "x = model.domain.codec.fields",
        "x = codec.dtype",
        "x = data.samples.value_range",
        "x = modality.name == 'tables'",
        "x = samples.values.ndim > 2",
        "x = len(domain.shape) == 3",
    ],
)
def test_that_search_finds_each_way_of_asking(code):
    assert list(questions(code))


def test_a_file_names_each_built_in_kind_as_the_list_does():
    assert [modality.name for modality in MODALITIES.values()] == list(MODALITIES) == list(HOMES)


@pytest.fixture
def curves(workdir):
    """The example, as a file in the working directory."""
    shutil.copy(ROOT / "examples/curves.py", workdir)
    yield
    sys.modules.pop("curves", None)


def test_the_example_learns_how_many_petals_there_are_and_how_they_vary():
    example = runpy.run_path(str(ROOT / "examples/curves.py"))
    model = mmdgen.train(example["Petals"](), steps=600, progress=False)
    spectrum = np.abs(np.fft.rfft(model.sample(3000, seed=0).norm(dim=2))) / 64
    size, petals, depth = spectrum[:, 0], 1 + spectrum[:, 1:].argmax(1), 2 * spectrum[:, 1:].max(1) / spectrum[:, 0]
    assert np.bincount(petals)[3:6] / 3000 == pytest.approx([1 / 3] * 3, abs=0.04)
    assert (size.mean(), size.std()) == pytest.approx((30, 20 / 12**0.5), rel=0.1)
    assert (depth.mean(), depth.std()) == pytest.approx((0.3, 0.3 / 12**0.5), rel=0.15)


def test_a_new_kind_resumes_and_is_sampled_and_scored_from_the_command_line(curves, capsys):
    run, own = ("--data", "curves.Petals", "--steps", 4), ("runs/curves.Petals", "--modality", "curves.Curves")
    assert commands.train(*run, *interrupt(2)) == 130
    assert commands.train(*run, "--out", "whole") == commands.train(*run) == 0
    assert commands.same_weights(Path("whole"), Path("runs/curves.Petals"))
    printed = capsys.readouterr().out
    assert printed.startswith("curves.Petals: 5,000 closed curves of 64 points; preset points")
    assert printed.endswith("mmdgen sample runs/curves.Petals --modality curves.Curves\n")
    assert commands.train(*run, "--init", "whole", "--out", "further") == 0
    for name in ("a.svg", "a.npy", "a.png", "a.gif"):
        assert commands.mmdgen("sample", *own, "-n", 5, "--out", name) == 0
    assert len(ElementTree.parse("a.svg").getroot()) == 5
    assert np.load("a.npy").shape == (5, 64, 2)
    assert commands.mmdgen("eval", *own, "--data", "curves.Petals") == 0
    assert "sliced wasserstein" in capsys.readouterr().out
    assert commands.mmdgen("sample", "runs/curves.Petals") == 2
    assert "--modality module.Class" in capsys.readouterr().err


def test_a_new_kind_resumes_under_a_plain_trainer():
    example = runpy.run_path(str(ROOT / "examples/curves.py"))

    def fit(steps, checkpoint=None):
        torch.manual_seed(0)
        module, fitter = FlowModule(MLP([17, 2]), flow(), warm_up=1, hold=0.9), trainer(max_steps=steps)
        fitter.fit(module, example["Petals"](), ckpt_path=checkpoint)
        fitter.save_checkpoint(f"{steps}.ckpt")
        return module.model.sample(4, seed=0)

    halfway = fit(2)
    assert torch.equal(fit(4, "2.ckpt"), whole := fit(4))
    assert not torch.equal(whole, halfway)
