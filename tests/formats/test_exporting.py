import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from support import commands
from support.data import orders, pairs, shop
from support.paths import ROOT

import mmdgen

pytestmark = pytest.mark.usefixtures("workdir")
RNG = np.random.default_rng(0)
QUICK = dict(commands.QUICK, config="bands")
STRIPES = RNG.integers(4, size=(20, 8, 1)).repeat(8, 2)

MODELS = {
    "classes": lambda: mmdgen.load("fashion-mnist"),
    "photographs": lambda: mmdgen.train(RNG.random((20, 8, 8, 3)), generator="GrainNet", **QUICK),
    "points": lambda: mmdgen.load("ring"),
    "pixel art": lambda: mmdgen.train(
        np.stack([60 * STRIPES] * 3 + [255 * (STRIPES > 0)], -1).astype(np.uint8),
        alpha=True,
        generator="LayoutNet",
        **QUICK,
    ),
    "bands": lambda: mmdgen.train(RNG.normal(size=(20, 8, 8, 5)), **QUICK),
    "masks": lambda: mmdgen.train(STRIPES, **QUICK),
    "table": lambda: mmdgen.train(shop(), label_column="member", steps=1),
    "relations": lambda: mmdgen.train(orders()[["price", "band", "start", "end"]], steps=1),
    "copula": lambda: mmdgen.train(shop(), config="tables", steps=1),
    "pairs": lambda: mmdgen.train(pairs(300), steps=1),
}


@pytest.mark.parametrize("name", MODELS)
def test_an_onnx_file_alone_gives_what_sample_gives(name):
    model = MODELS[name]()
    mmdgen.export(model, "made/model.onnx")
    shutil.copy("made/model.onnx", "alone.onnx")
    shutil.rmtree("made")
    runner = onnxruntime.InferenceSession("alone.onnx")
    described = json.loads(runner.get_modelmeta().custom_metadata_map["mmdgen"])
    assert [port.name for port in runner.get_inputs()] == list(described["inputs"])
    assert list(described["classes"]) == model.domain.classes
    assert str(ROOT).encode() not in Path("alone.onnx").read_bytes()
    for n in (1, 7):
        options = {"condition": 0.3} if "condition" in described["inputs"] else {}
        (inputs,) = model.inputs(n, seed=4, **options)
        given = {"latents": inputs.latents.numpy(), "label": np.full(n, -1), "condition": np.full((n, 1), 0.3)}
        samples, *classes = runner.run(None, {key: given[key] for key in described["inputs"]})
        np.testing.assert_allclose(samples, model.sample(n, seed=4, **options), atol=1e-3, rtol=1e-4)
        assert [list(described["classes"])[i] for each in classes for i in each] == model.classes_of([inputs])
    if classes:
        assert runner.run(["classes"], {"latents": given["latents"], "label": np.ones(7, int)})[0].tolist() == [1] * 7
        with pytest.raises(Exception, match=r"out of|invalid index"):
            runner.run(None, {"latents": given["latents"], "label": np.full(7, 99)})


def test_the_other_formats_and_the_refusals(capsys):
    for name in ("m.pt2", "m.safetensors", "m.pt2"):
        assert commands.mmdgen("export", "fashion-mnist", "--out", name) == 0
    assert "input label" in capsys.readouterr().out
    model, extra = mmdgen.load("m.safetensors"), {"mmdgen": ""}
    (inputs,), program = model.inputs(5, seed=0), torch.export.load("m.pt2", extra_files=extra).module()
    boots = torch.full((5,), json.loads(extra["mmdgen"])["classes"]["Ankle boot"])
    torch.testing.assert_close(program(inputs.latents, boots)[0], model.sample(5, seed=0, label="Ankle boot"))
    assert model.bases == ["fashion-mnist"]
    assert str(ROOT).encode() not in Path("m.pt2").read_bytes()
    Path("mine.onnx").write_text("mine")
    assert (
        commands.mmdgen("export", "ring", "--out", "mine.onnx")
        == commands.mmdgen("export", "ring", "--out", "a.h5")
        == 2
    )
    assert Path("mine.onnx").read_text() == "mine"
