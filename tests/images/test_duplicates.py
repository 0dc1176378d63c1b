import numpy as np
import pytest
import torch
from support.copiers import Shelf, as_bytes, clothes, copy_finder, mixed
from torch import nn

from mmdgen.data import ArrayDataModule
from mmdgen.nets import Model

pytestmark = pytest.mark.usefixtures("workdir")


DISGUISES = {
    "exact": lambda x: x,
    "mirrored": lambda x: x.flip(3),
    "blurred and noisy": lambda x: (x + nn.functional.avg_pool2d(x, 3, 1, 1)) / 2 + 0.02 * torch.randn_like(x),
}


@pytest.mark.parametrize("disguise", DISGUISES)
@pytest.mark.parametrize("count, repeats", [(2, 1), (40, 1), (40, 5), (600, 2)])
def test_copies_are_found_at_any_size_whatever_the_duplicates(count, repeats, disguise):
    real, fresh = clothes(count, seed=1), clothes(256, seed=2)
    saved = [(real + 0.004 * i * torch.rand_like(real)).clamp(0, 1) for i in range(repeats)]
    data = ArrayDataModule(as_bytes(torch.cat(saved)))
    finder = copy_finder(data)
    found = finder.examine(Model(Shelf(fresh, DISGUISES[disguise](real)), data.domain))
    assert found.is_copying
    assert found.copies > 0.7 * found.samples
    if count > 2:  # two pictures give no scale by which a look-alike could be told from a copy
        assert not finder.examine(Model(Shelf(fresh, real, leaking=()), data.domain)).is_copying


def test_one_copying_class_among_forty_small_ones_is_named(capsys):
    real, labels = clothes(600, seed=1), np.arange(600) // 15
    np.savez("data.npz", as_bytes(real), labels)
    data = ArrayDataModule("data.npz", conditional=True)
    model = Model(Shelf(clothes(999, seed=2), real[labels == 17], [17], 40), data.domain)
    assert copy_finder(data).examine(model).classes == ["17"]
    assert 20 < len(data.prepared().partition.held_out) <= 40


@pytest.mark.parametrize("count, saved", [(60, 1), (600, 1), (300, 3)])
def test_copying_some_or_all_pictures_is_found(count, saved):
    real, fresh = (clothes(n, seed) for n, seed in [(count, 1), (500, 2)])
    data = ArrayDataModule(as_bytes(real.repeat(saved, 1, 1, 1)))
    finder, trained = copy_finder(data), data.rows(data.prepared().partition.train)
    found = [finder.examine(Model(mixed(fresh, trained, share), data.domain)) for share in (0, 0.05, 0.5, 1)]
    assert [each.is_copying for each in found] == [False, True, True, True]
