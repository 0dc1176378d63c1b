import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import datasets
from support.copiers import Shelf, copy_finder, mixed

import mmdgen
from mmdgen.data import ArrayDataModule, TableDataModule, ToyDataModule
from mmdgen.dataset import DataOptions
from mmdgen.nets import Model

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.parametrize("count, columns", [(30, 8), (2000, 2), (2000, 20)])
def test_copied_points_are_found_and_reported_by_eval(count, columns):
    points = np.random.default_rng(0).standard_normal((count + 5000, columns)).astype(np.float32)
    data = ArrayDataModule(np.concatenate([points[:count]] * 2))
    real, fresh = (data.domain.codec.encode(part) for part in (points[:count], points[count:]))
    copier, honest = (mmdgen.evaluate(Model(Shelf(fresh, real, leaking), data.domain), data) for leaking in ([0], []))
    assert copier["generated"]["copies"] > 0.9  # the most extreme rows come out clipped
    assert (copier["copying"]["found"], honest["copying"]["found"]) == (True, False)
    assert (honest["held_out"] is None) == (count == 30)


@pytest.mark.parametrize(
    "values, copying",
    [
        (lambda r: r.poisson(2, (2000, 2)), False),
        (lambda r: np.arange(50), False),
        (lambda r: r.integers(18, 40, (200, 2)), True),
        (lambda r: r.integers(2, size=(200, 40)), True),
        (lambda r: r.integers(10**6, size=(200, 2)), True),
    ],
)
def test_repeating_discrete_rows_is_copying_only_if_there_were_others_to_choose(values, copying):
    data = ArrayDataModule(values(np.random.default_rng(0)))
    real = data.rows(data.prepared().partition.train)
    assert copy_finder(data).examine(Model(Shelf(real, real), data.domain)).is_copying == copying


def passengers(count, rng):
    """Like the Titanic's: mostly categories, of which some follow from others, and so many rows that are alike."""
    deck, male = rng.choice(3, count, p=[0.2, 0.2, 0.6]), rng.random(count) < 0.65
    age = np.where(rng.random(count) < 0.2, np.nan, rng.gamma(4, 7, count).round())
    fare = (np.array([80, 21, 8])[deck] * rng.lognormal(0, 0.15 * (3 - deck))).round(1)
    columns = {"deck": deck, "male": male, "age": age, "family": rng.poisson(0.5, count), "fare": fare}
    return pd.DataFrame(columns | {"class": np.array(list("ABC"))[deck], "saved": rng.random(count) < 0.7 - male / 2})


def real_table(load):
    """Some rows of a real table, and others that stand for an honest generator's."""
    return lambda rng: np.split(rng.permutation(load().data), [len(load().data) * 2 // 3])


def drawn(law, count):
    return lambda rng: (law(count, rng), law(20_000, rng))


TABLES = {
    "breast cancer": real_table(datasets.load_breast_cancer),
    "diabetes": real_table(datasets.load_diabetes),
    "digits": real_table(datasets.load_digits),
    "passengers": drawn(passengers, 890),
    "three whole numbers": drawn(lambda count, rng: rng.integers(30, size=(count, 3)), 600),
}


def as_trained(real, fresh, saved):
    """The data module of a table that was saved so many times over, and both sets in its network's units."""
    data = TableDataModule(pd.concat([pd.DataFrame(real)] * saved))
    fresh = TableDataModule(pd.DataFrame(fresh)).read_samples(DataOptions(), data.domain.codec).values
    return data, data.rows(data.prepared().partition.train), data.domain.codec.encode(fresh)


@pytest.mark.parametrize("saved", [1, 2, 5])
@pytest.mark.parametrize("name", TABLES)
def test_copying_some_or_all_rows_of_a_table_is_found_and_fresh_rows_pass(name, saved):
    data, trained, fresh = as_trained(*TABLES[name](np.random.default_rng(0)), saved)
    finder = copy_finder(data)
    found = [finder.examine(Model(mixed(fresh, trained, share), data.domain)) for share in (0, 0.05, 0.5, 1)]
    assert [each.is_copying for each in found] == [False, True, True, True]
    assert 0 < found[0].visible_rate <= 0.1


@pytest.mark.parametrize("name", ["passengers", "three whole numbers"])
def test_copying_is_found_where_the_held_out_rows_were_trained_on_too_or_only_a_few_rows_are_copied(name):
    data, trained, fresh = as_trained(*TABLES[name](np.random.default_rng(0)), saved=1)
    for secret in (data.rows(np.arange(len(data.prepared().samples.values))), trained[:4]):
        assert copy_finder(data).examine(Model(mixed(fresh, secret, 0.5), data.domain)).is_copying


@pytest.mark.parametrize(
    "repeated", [lambda x: np.repeat(x, 5, 0), lambda x: np.concatenate([x, x, np.zeros((9, 6))])], ids=["5", "2"]
)
def test_repeated_rows_stay_on_one_side_and_excuse_nothing(repeated):
    data = ArrayDataModule(repeated(np.random.default_rng(0).normal(size=(200, 6))))
    trained, held_out = (
        data.rows(rows) for rows in (data.prepared().partition.train, data.prepared().partition.held_out)
    )
    assert len(held_out) > 30
    assert torch.cdist(held_out, trained).min() > 0.1
    assert mmdgen.evaluate(Model(Shelf(trained, trained), data.domain), data)["copying"]["found"]


def test_a_generator_that_has_collapsed_near_a_point_by_chance_is_not_accused():
    data = ArrayDataModule(np.random.default_rng(0).standard_normal((300, 2)))
    finder, blobs = copy_finder(data), 0.7 * torch.randn(40, 4, 1, 2) + 0.003 * torch.randn(40, 4, 100, 2)
    found = [finder.examine(Model(Shelf(*[each.flatten(0, 1)] * 2), data.domain)) for each in blobs]
    assert any(each.copies > each.samples / 5 for each in found)
    assert not any(each.is_copying for each in found)


def test_the_shipped_ring_is_not_flagged():
    assert not copy_finder(ToyDataModule()).examine(mmdgen.load("ring")).is_copying
