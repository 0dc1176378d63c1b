import numpy as np
import pytest
from support import commands
from support.copiers import as_bytes, clothes

import mmdgen
from mmdgen.data import ArrayDataModule

pytestmark = pytest.mark.usefixtures("workdir")


def test_a_class_too_small_to_learn_is_left_out_and_named(capsys):
    images = as_bytes(clothes(41, seed=1))
    images = np.concatenate([images, images[[0] * 9]])
    np.savez("data.npz", images, ["a"] * 20 + ["b"] * 20 + ["loose"] + ["repeated"] * 9)
    for steps in (1, 2):
        assert commands.train("--data", "data.npz", "--conditional", "true", "--steps", steps) == 0
        assert mmdgen.load("runs/data").domain.classes == ["a", "b"]
    printed = capsys.readouterr().out
    assert printed.startswith("data: 40 grey images of 28x28 in 2 classes")
    assert "without copying: 'loose' (1), 'repeated' (1)" in printed
    assert (
        "no copying of the data was found (none in 256 samples; copying by 2% of samples would have shown)" in printed
    )


@pytest.mark.parametrize("conditional, classes", [(None, 10), (True, 10), (False, 0)])
def test_a_model_is_conditional_as_asked_and_its_classes_keep_their_labels(conditional, classes):
    start = mmdgen.load("fashion-mnist")
    names = np.repeat(start.domain.classes, 20)
    images = np.concatenate([start.domain.codec.to_array(start.sample(20, 99, name)) for name in start.domain.classes])
    model = mmdgen.train(ArrayDataModule(images, names), init=start, steps=1, conditional=conditional)
    assert model.domain.classes == start.domain.classes[:classes]
