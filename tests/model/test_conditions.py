import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from mmdgen import ConditionWarning, InputError
from mmdgen.model import Conditions
from mmdgen.samples import Samples


def fitted(values):
    conditions = Conditions.fit(Samples(np.arange(len(values))).with_conditions(values))
    return Conditions.from_header(json.loads(json.dumps(conditions.as_header())))


def encoded(conditions, values, count=None):
    return conditions.encode(conditions.read(values, count or len(values), strict=False)).numpy()


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.floats(0.01, 3), st.floats(-20, 20), st.sampled_from([-1, 1]))
def test_a_skewed_condition_in_any_units_becomes_nearly_normal_and_keeps_its_order(skew, log_unit, sign):
    values = np.sort(sign * np.random.default_rng(0).lognormal(log_unit, skew, 2000))
    seen = encoded(fitted(values), values)[:, 0]
    assert (np.diff(seen) >= 0).all()
    assert stats.kstest(seen, "norm").statistic < 0.06


def test_an_outlier_does_not_change_how_the_other_conditions_are_seen():
    values = np.random.default_rng(0).uniform(-1, 1, 2000)
    assert encoded(fitted(np.append(values, 99999)), values) == pytest.approx(encoded(fitted(values), values), abs=0.02)


def test_a_far_condition_is_named_and_the_data_own_are_not():
    values = np.random.default_rng(0).standard_normal((2000, 2))
    conditions = fitted(values)
    conditions.read(values, 2000)
    with pytest.warns(ConditionWarning, match="value 2 of the condition is 40"):
        conditions.read([0, 40], 1)


TABLE = pd.DataFrame(
    {
        "size": np.where(np.arange(60) % 10, np.arange(60.0), np.nan),
        "kind": ["a", "b", None] * 20,
        "day": pd.date_range("2024-01-01", periods=60),
        "is_new": [True, False] * 30,
    }
)


@pytest.mark.parametrize(
    "condition",
    [
        TABLE.iloc[[1], ::-1],
        TABLE.iloc[1],
        {"is_new": False, "day": "2024-01-02", "kind": "b", "size": 1, "other": 3},
        [1, "b", pd.Timestamp("2024-01-02"), False],
        ["1", "b", "2024-01-02", "false"],
    ],
)
def test_every_form_of_a_condition_is_the_same(condition):
    conditions = fitted(TABLE)
    assert encoded(conditions, condition, 3) == pytest.approx(encoded(conditions, TABLE)[[1, 1, 1]])


def test_levels_and_empty_cells_get_inputs_of_their_own():
    conditions = fitted(TABLE)
    seen = encoded(conditions, TABLE)
    assert seen[:3, 1:5].tolist() == [[1, 0, 1, 0], [0, 0, 0, 1], [0, 1, 0, 0]]
    assert conditions.read(conditions.example(), 1).isfinite().all()


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (None, "needs a condition"),
        ({"size": 1}, "lacks 'kind', 'day', 'is_new'"),
        ([1, "z", "2024-01-02", True], "'kind' has no value 'z'"),
        (["big", "a", "2024-01-02", True], "'size' must be a number"),
        ([1, "a", None, True], "'day' must be finite"),
        (TABLE[:3], "once or for each of 5"),
    ],
)
def test_a_condition_that_cannot_be_used_is_refused(condition, message):
    with pytest.raises(InputError, match=message):
        fitted(TABLE).read(condition, 5)


def test_gradients_reach_a_condition():
    conditions, value = fitted(np.random.default_rng(0).lognormal(0, 2, 500)), torch.ones(1, 1, requires_grad=True)
    conditions.insert(torch.zeros(1, 2), value).sum().backward()
    assert value.grad.item() == pytest.approx(0.5, rel=0.2)  # as of log(value) / 2
