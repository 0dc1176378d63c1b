import numpy as np
import pytest
from support.commands import QUICK
from support.data import shop, visits

import mmdgen
from mmdgen import InputError

pytestmark = pytest.mark.usefixtures("workdir")


CHANGES = {
    "a new level": (lambda t: t.assign(clinic=t.clinic.mask(t.index % 2 == 0, "Dale")), "'Dale' in column 'clinic'"),
    "only new levels": (lambda t: t.assign(clinic=t.clinic + "s"), "'Brooks' in column 'clinic'"),
    "a new class": (lambda t: t.assign(dx=t.dx.mask(t.index % 2 == 0, "mumps")), "'mumps' in column 'dx'"),
    "a new column": (lambda t: t.assign(age=t.index % 50), "the column 'age'"),
    "a new category": (lambda t: t.assign(sex=np.where(t.index % 2, "f", "m")), "the column 'sex'"),
    "empty numbers": (lambda t: t.assign(cost=t.cost.mask(t.index % 2 == 0)), "empty cells in column 'cost'"),
    "empty levels": (lambda t: t.assign(clinic=t.clinic.mask(t.index % 2 == 0)), "empty cells in column 'clinic'"),
}


@pytest.fixture(scope="module")
def visits_model(tmp_path_factory):
    return mmdgen.train(visits(), label_column="dx", out=tmp_path_factory.mktemp("model"), **QUICK)


@pytest.mark.parametrize("name", CHANGES)
def test_what_a_model_lacks_counts_against_it_and_is_not_trained_on_in_silence(name, visits_model):
    change, named = CHANGES[name]
    scores = mmdgen.evaluate(visits_model, change(visits(3000)))
    assert scores["generated"]["auc"] > 0.68 > 0.6 > scores["held_out"]["auc"]
    assert scores["columns"][0]["columns"] == [named.split("'")[-2]]
    with pytest.raises(InputError, match=named):
        mmdgen.train(change(visits()), init=visits_model, **QUICK)


def test_a_model_is_scored_well_and_trained_further_on_its_own_kind_of_table(visits_model):
    table = visits(3000)
    table.loc[5, "clinic"] = "too rare for any model"
    assert mmdgen.evaluate(visits_model, table)["generated"]["auc"] < 0.6
    assert mmdgen.train(table, init=visits_model, **QUICK).domain.codec.fields == visits_model.domain.codec.fields


def test_eval_names_the_columns_and_pairs_that_are_wrong():
    real = shop(3000)
    wrong = real.assign(price=real.price.sample(frac=1, random_state=0).to_numpy(), age=real.age + 15)
    scores = mmdgen.evaluate(mmdgen.train(wrong, steps=1), real)
    assert scores["generated"]["auc"] > 0.7 > 0.6 > scores["held_out"]["auc"]
    assert scores["columns"][0]["columns"] == ["age"]
    assert scores["pairs"][0]["columns"] == ["town", "price"]
    assert scores["pairs"][0]["generated"] > 2 * scores["pairs"][0]["held_out"]
