"""A model is a function of its inputs, and goes through torch.export and ONNX whole."""

import onnxruntime
import pytest
import torch
from test_conditions import pairs
from test_tables import shop

import mmdgen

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
