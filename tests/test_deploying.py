"""A model is a function of its inputs, and goes through torch.export and ONNX whole."""

import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest
import torch
from test_conditions import pairs
from test_tables import shop

import mmdgen
from mmdgen.formats import model_file

pytestmark = pytest.mark.usefixtures("workdir")


def test_decoding_is_a_function_of_its_inputs_and_a_label_is_a_class():
    model = mmdgen.load("fashion-mnist")
    latents, _, _ = next(model.inputs(6, seed=0))
    assert torch.equal(model.decode(latents), model.sample(6, seed=0))
    boots = model.sample(6, seed=0, label="Ankle boot")
    for label in (9, "Ankle boot", torch.full((6,), 9)):
        assert torch.equal(model.decode(latents, label), boots)
    mixed = model.decode(latents, torch.tensor([9, -1] * 3))
    torch.testing.assert_close(mixed, torch.stack([boots, model.decode(latents)], 1)[range(6), [0, 1] * 3])
    with pytest.raises(mmdgen.InputError, match="no class 10"):
        model.decode(latents, torch.full((6,), 10))


MODELS = {
    "fashion-mnist": lambda: (mmdgen.load("fashion-mnist"), [torch.tensor([0, 9, -1, 3, 3])]),
    "table": lambda: (mmdgen.train(shop(), label_column="member", steps=1), [torch.tensor([0, 1, -1, 1, 0])]),
    "pairs": lambda: (mmdgen.train(pairs(300), steps=1), [None, torch.rand(5, 1)]),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_exported_whole(name):
    model, others = MODELS[name]()
    inputs, batch = (torch.randn(5, model.latent_dim), *others), {0: torch.export.Dim("n")}
    example = tuple(None if value is None else value[:3].clone() for value in inputs)
    program = torch.export.export(model, example, dynamic_shapes=[None if value is None else batch for value in inputs])
    expected = model.decode(*inputs)
    torch.testing.assert_close(program.module()(*inputs), expected, equal_nan=True)
    torch.onnx.export(program, f="model.onnx", verbose=False)
    runner = onnxruntime.InferenceSession("model.onnx")
    given = {port.name: value.numpy() for port, value in zip(runner.get_inputs(), (v for v in inputs if v is not None))}
    torch.testing.assert_close(
        torch.from_numpy(runner.run(None, given)[0]), expected, atol=1e-3, rtol=1e-4, equal_nan=True
    )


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


def test_loading_and_sampling_import_neither_lightning_nor_torchs_compiler():
    script = "import sys, mmdgen; [mmdgen.load(name).sample(2) for name in ('ring', 'fashion-mnist', 'cifar10')]"
    script += "; print({'lightning', 'torch._dynamo'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
