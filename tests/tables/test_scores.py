import numpy as np
import pandas as pd
import pytest
from support import commands
from support.commands import QUICK
from support.data import orders, shop, visits

import mmdgen
from mmdgen import InputError
from mmdgen.tables.fields import Field
from mmdgen.tables.usefulness import nearer_to_training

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


def test_eval_names_each_broken_relation_with_its_rate(capsys):
    orders().to_csv("t.csv", index=False)
    for config in ("tables", "chain"):
        assert commands.train("--data", "t.csv", "--config", config, "--steps", 1, "--out", config) == 0
    rates = {each["relation"]: each["generated"] for each in mmdgen.evaluate("tables", "t.csv")["relations"]}
    made = mmdgen.load("tables").sample_table(10_000, seed=0)
    assert rates["start < end"] == pytest.approx((made.start >= made.end).mean())
    assert rates["total = net + shipping"] > 0.9
    capsys.readouterr()
    assert (
        commands.mmdgen("eval", "tables", "--data", "t.csv") == commands.mmdgen("eval", "chain", "--data", "t.csv") == 0
    )
    printed = capsys.readouterr().out
    assert printed.count("  total = net + shipping") == printed.count("samples keep all") == 1


def test_eval_shows_whether_samples_teach_a_predictor():
    rng = np.random.default_rng(0)
    real = pd.DataFrame({"x": rng.standard_normal(3000), "kind": rng.choice(list("abc"), 3000)})
    real["y"] = real.x + 0.5 * rng.standard_normal(3000)  # so R² is 0.8
    good, bad = (mmdgen.train(table, **QUICK) for table in (real, real.assign(y=real.y[::-1].to_numpy())))
    found = [mmdgen.evaluate(model, real)["prediction"] for model in (good, bad)]
    assert [found[0]["generated"], found[0]["real"], found[1]["generated"]] == pytest.approx(
        [0.78, 0.78, -0.05], abs=0.08
    )
    assert mmdgen.evaluate(good, real, target="kind")["prediction"]["score"] == "accuracy"
    with pytest.raises(InputError, match="no column 'z' to predict"):
        mmdgen.evaluate(good, real, target="z")


def test_the_share_nearer_to_training_rows_tells_copies_from_fresh_rows():
    rng = np.random.default_rng(0)
    train, held_out, fresh = (
        np.column_stack([rng.random((n, 4)), rng.integers(3, size=n)]) for n in (1000, 1000, 2000)
    )
    fields = [*[Field("x", "number", "float64")] * 4, Field("kind", "category", "str", list("abc"))]
    assert nearer_to_training(fresh, train, held_out, fields) == pytest.approx(0.5, abs=0.04)
    assert nearer_to_training(np.concatenate([fresh[:1000], train]), train, held_out, fields) == pytest.approx(
        0.75, abs=0.03
    )
