"""The two-sample test on DataFrames, and on samples of different dtypes."""

import numpy as np
import pandas as pd
import pytest

from mmdgen import InputError
from mmdgen.two_sample import two_sample_test


def people(rng, count):
    return pd.DataFrame(
        {
            "town": rng.choice(["Oslo", "Bern", "Lima", None], count),
            "income": np.where(rng.random(count) < 0.1, np.nan, rng.lognormal(10, 1, count)),
            "age": pd.array(rng.integers(18, 80, count), "Int64"),
            "member": rng.random(count) < 0.3,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=count), "D"),
            "code": rng.integers(10**6, size=count).astype(str),
            "nothing": np.nan,
        }
    )


CHANGES = {
    "town": lambda t: t.town.replace("Lima", "Quito").astype("category"),
    "income": lambda t: t.income.where(t.index % 3 > 0),
    "age": lambda t: t.age + 20,
    "member": lambda t: ~t.member,
    "day": lambda t: t.day + pd.Timedelta(days=100),
}


@pytest.mark.parametrize("name", CHANGES)
def test_data_frames_are_matched_by_name_and_the_column_that_differs_comes_first(name):
    rng = np.random.default_rng(0)
    result = two_sample_test(
        people(rng, 200), people(rng, 150).assign(**{name: CHANGES[name]}).iloc[:, ::-1], None, 199
    )
    assert result.p_value <= 0.01
    assert [column for column, p_value in result.columns.items() if p_value <= 0.02] == [name]
    assert next(iter(result.columns)) == name


def test_data_frames_of_one_law_are_rejected_at_the_stated_level():
    rng = np.random.default_rng(0)
    results = [two_sample_test(people(rng, 15), people(rng, 25), permutations=39, seed=seed) for seed in range(300)]
    assert 0.02 <= np.mean([result.p_value <= 0.05 for result in results]) <= 0.08
    assert np.mean([min(result.columns.values()) <= 0.05 for result in results]) <= 0.08


def test_a_relation_is_seen_where_every_column_alone_agrees():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"side": (side := rng.choice(["a", "b"], 200)), "size": (side == "a") + rng.normal(0, 0.3, 200)})
    result = two_sample_test(x, x.assign(side=rng.permutation(side)), permutations=199)
    assert result.p_value <= 0.01
    assert min(result.columns.values()) > 0.5


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda t: t.drop(columns="age"), "only one of the samples has the column 'age'"),
        (lambda t: t.assign(age="old"), "'age' holds numbers in one sample and categories"),
        (lambda t: t.assign(income=np.inf), "'income' holds infinity"),
    ],
)
def test_data_frames_that_do_not_match_are_refused_by_column(change, message):
    table = people(np.random.default_rng(0), 9)
    with pytest.raises(InputError, match=message):
        two_sample_test(table, change(table))


@pytest.mark.parametrize(
    "change",
    [lambda t: t.age.where(t.index % 16 > 0), lambda t: t.town.mask(t.index % 20 == 0, "Quito")],
    ids=["age", "town"],
)
def test_a_few_new_empty_cells_or_rows_of_a_new_level_are_seen(change):
    rng = np.random.default_rng(0)
    for seed in range(3):
        x, y = people(rng, 400), people(rng, 400)
        result = two_sample_test(x, y.assign(**{change(y).name: change}), permutations=199, seed=seed)
        assert (result.p_value <= 0.01, next(iter(result.columns))) == (True, change(y).name)


def test_dates_and_numbers_that_were_left_as_text_are_compared_by_their_order():
    days = pd.date_range("2000-01-01", periods=400).strftime("%Y-%m-%d")
    table = pd.DataFrame({"day": days, "size": ["?", *map(str, np.arange(399) / 7)], "tags": [[1]] * 400})
    assert two_sample_test(table[:200], table[200:], permutations=99).columns == {"day": 0.01, "size": 0.01, "tags": 1}


def test_values_do_not_differ_from_themselves_in_float32():
    prices = np.random.default_rng(0).choice([0.99, 1.69, 2.09], (300, 2))
    for form in (np.array, pd.DataFrame):
        assert two_sample_test(form(prices), form(prices.astype(np.float32)), permutations=99).p_value == 1
