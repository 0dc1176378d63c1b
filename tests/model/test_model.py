import numpy as np
import onnxruntime
import pytest
import torch
from support import domains
from support.data import orders, pairs, shop

import mmdgen
from mmdgen import InputError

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
    "relations": lambda: (mmdgen.train(orders()[["price", "band", "start", "end"]], steps=1), []),
    "copula": lambda: (mmdgen.train(shop(), config="tables", steps=1), []),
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


def test_truncation_shrinks_the_code_and_leaves_the_noise(grain_model):
    full, half = (next(grain_model.inputs(5, seed=0, truncation=t))[0] for t in (1, 0.5))
    assert torch.equal(half, torch.cat([full[:, :32] / 2, full[:, 32:]], dim=1))
    assert torch.equal(grain_model.sample(5, seed=0, truncation=0.5), grain_model.decode(half))
    with pytest.raises(mmdgen.InputError, match="from 0 to 1"):
        grain_model.sample(1, truncation=-1)


def test_a_sample_depends_on_the_seed_and_its_position_alone(two_class_model):
    many = two_class_model.sample(600, seed=3)
    for n in (1, 64, 300):
        torch.testing.assert_close(two_class_model.sample(n, seed=3), many[:n], rtol=0, atol=1e-6)
    assert not torch.equal(two_class_model.sample(5, seed=4), many[:5])
    assert not torch.equal(two_class_model.sample(5), two_class_model.sample(5))
    assert len(next(two_class_model.stream(10**15, seed=3))) == 256


def test_a_class_by_name_or_number(two_class_model):
    numbers = [two_class_model.domain.class_number(label) for label in ("7", "cat", "Cat", 1, "1", np.int64(0))]
    assert numbers == [0, 1, 1, 1, 1, 0]
    for label in (8, -1, "dog"):
        with pytest.raises(InputError, match="7, 1 Cat"):
            two_class_model.sample(1, label=label)


def test_a_number_is_a_name_where_the_classes_are_numbered():
    domain = domains.of_points("float32", [0], [1], sorted(map(str, range(1, 13))), [1 / 12] * 12)
    assert [domain.classes[domain.class_number(label)] for label in (2, "2", np.int8(12), "02")] == [
        "2",
        "2",
        "12",
        "2",
    ]
    with pytest.raises(InputError, match="no class 0"):
        domain.class_number(0)
