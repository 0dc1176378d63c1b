import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.data import orders

from mmdgen.data import TableDataModule
from mmdgen.tables.numbered import NumberedTable
from mmdgen.tables.relations.finding import find_relations


def found(frame):
    table = NumberedTable.of(TableDataModule(frame).prepared())
    relations = find_relations(table)
    assert (relations.broken(torch.from_numpy(table.values)).double().mean(1) <= 0.001).all()
    return relations.in_words(table.fields)


def test_each_kind_of_relation_is_found_and_named():
    assert {
        "total = net + shipping",
        "net = quantity * price",
        "start < end",
        "grade and points decide each other",
        "some values of country and shipping never meet",
        "price decides band",
    } <= {words.partition(", such as")[0] for words in found(orders())}
    assert any(
        words.endswith("never meet, such as 'home' and a number over 11.25 but under 12.75")
        or words.endswith("such as 'abroad' and a number over -0.75 but under 0.75")
        for words in found(orders())
    )


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (lambda t: (1.8 * t.a + 32).round(1), "x = 1.8 * a + 32"),
        (lambda t: np.log(t.c), "x = log(c)"),
        (lambda t: np.log10(1 + t.a).round(3), "x = log10(1 + a)"),
        (lambda t: t.a - t.b, "x = a - b"),
        (lambda t: (100 * t.a / t.b).round(3), "x = 100 * a / b"),
        (lambda t: (t.a + t.b + t.c).mask(t.index % 3 == 0), "x = a + b + c"),
        (lambda t: (t.a + t.c).astype("float32"), "x = a + c"),
        (lambda t: (t.a + t.b).mask(t.index == 7, 5.0), "x = a + b"),  # one mistake in 2,000 rows
    ],
)
def test_formulas(formula, words):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"a": rng.integers(200, size=2000), "b": rng.uniform(9, 99, 2000).round(2), "c": 50 * rng.random(2000)}
    )
    assert words in found(table.assign(x=formula))


def test_two_columns_decide_a_third():
    a, b = np.random.default_rng(0).integers(2, size=(2, 500))
    assert found(pd.DataFrame({"a": a, "b": b, "c": np.where(a == b, "same", "other")})) == ["a and b decide c"]


@settings(max_examples=10)
@given(st.integers(0, 10_000), st.sampled_from([30, 300, 3000]))
def test_independent_columns_have_no_relations(seed, count):
    rng = np.random.default_rng(seed)
    columns = [rng.normal(size=count), rng.poisson(1, count), rng.choice(list("abc"), count), rng.random(count) < 0.1]
    columns += [
        rng.lognormal(0, 1, count).round(1),
        rng.integers(5, size=count),
        rng.exponential(size=count) * (rng.random(count) < 0.3),
    ]
    assert found(pd.DataFrame(dict(enumerate(columns)))) == []


def test_the_many_rows_of_a_few_people_are_no_evidence():
    who = np.arange(2000) % 20
    table = pd.DataFrame(
        {"patient_id": who, "town": np.where(who < 10, "Oslo", "Bern"), "dx": np.where(who < 5, "flu", "cold")}
    )
    assert found(table.assign(cost=np.random.default_rng(0).random(2000))) == []
    assert found(table.drop(columns="patient_id").assign(cost=np.random.default_rng(0).random(2000)))


def test_a_threshold_is_kept_only_if_it_is_a_round_number():
    salary = np.random.default_rng(0).normal(50_000, 5000, 5000)
    for limit, expected in [(50_000, ["salary decides high"]), (51_234.567, [])]:
        assert found(pd.DataFrame({"salary": salary, "high": salary > limit})) == expected
