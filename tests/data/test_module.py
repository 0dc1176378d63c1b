import sys

import numpy as np
import pytest
from support.commands import train_small
from support.own_classes import Pictures
from support.training import flow, trainer

import mmdgen
from mmdgen.data import DataModule, Samples, ToyDataModule
from mmdgen.training import FlowModule

pytestmark = pytest.mark.usefixtures("workdir")


def test_the_users_data_module_is_loaded_once_and_fitted_to_the_size():
    assert train_small("support.own_classes.Pictures", steps=1, size=8).domain.shape == [1, 8, 8]
    assert Pictures.loads == 1


def test_a_folder_is_listed_once_and_a_resume_reads_once_and_does_not_cluster(pictures, monkeypatch):
    calls = []

    def count(module, name):
        real = getattr(sys.modules[module], name)
        monkeypatch.setattr(sys.modules[module], name, lambda *a, **k: calls.append(name) or real(*a, **k))

    count("os", "walk"), count("torch", "load"), count("mmdgen.training.preparation", "label_rows")
    train_small(pictures, steps=1)
    assert calls == ["walk", "label_rows"]
    train_small(pictures, steps=2)
    assert calls[2:] == ["load", "walk"]


def test_training_a_model_further_leaves_the_data_module_as_it_was():
    data = ToyDataModule("moons")
    module = FlowModule(mmdgen.load("ring"), flow())
    trainer(max_steps=1).fit(module, data)
    assert (data.clusters, data.conditional, data.domain.label_weights) == (1, None, [])
    assert np.count_nonzero(module.domain.label_weights) > 10


def test_a_data_module_may_use_ordinary_names_for_its_own_attributes():
    class Mine(DataModule):
        def __init__(self, **options):
            super().__init__(**options)
            self.size, self.name, self.modality, self.options = 50, "mine", "CT", {}
            self.dataset = np.random.default_rng(self.seed).random((self.size, 2))

        def load(self):
            return Samples(self.dataset)

    assert train_small(Mine(seed=3), steps=1).sample(5).shape == (5, 2)
