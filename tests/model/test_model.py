import numpy as np
import pytest
import torch
from support import domains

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


def test_torch_can_export_a_model_itself():
    model = mmdgen.load("fashion-mnist")
    inputs, batch = (torch.randn(5, model.latent_dim), torch.tensor([0, 9, -1, 3, 3])), {0: torch.export.Dim("n")}
    program = torch.export.export(model, tuple(value[:3].clone() for value in inputs), dynamic_shapes=[batch, batch])
    torch.testing.assert_close(program.module()(*inputs), model.decode(*inputs))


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
