from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import commands
from support.commands import QUICK
from support.data import orders, rules_of_orders

import mmdgen
from mmdgen import InputError

pytestmark = pytest.mark.usefixtures("workdir")


def patients(count, seed):
    """Level and marker are normal with correlation 0.8. The last column marks the 3% who are ill."""
    rng = np.random.default_rng(seed)
    level, ward = rng.standard_normal(count), rng.choice(["a", "b"], count)
    marker = 0.8 * level + 0.6 * rng.standard_normal(count)
    ill = level + (ward == "a") + 0.5 * rng.standard_normal(count) > 2.8
    return pd.DataFrame({"level": level.round(2), "ward": ward, "marker": marker.round(1), "ill": ill})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return mmdgen.train(patients(10_000, 0), steps=600, out=tmp_path_factory.mktemp("run"), progress=False)


@pytest.fixture(scope="module")
def of_orders(tmp_path_factory):
    return mmdgen.train(orders(), steps=60, out=tmp_path_factory.mktemp("run"), progress=False)


@pytest.mark.parametrize("given", [{"ill": True}, {"marker": 1.0}, {"ward": "a", "marker": 1.5, "ill": True}])
def test_rows_with_given_values_follow_the_true_conditional_law(model, given):
    real, made = patients(1_000_000, 1), model.sample_table(3000, seed=0, given=given)
    real = real[(real[list(given)] == pd.Series(given)).all(axis=1)]
    assert (made[list(given)] == pd.Series(given)).all(axis=None)
    assert made.level.mean() == pytest.approx(real.level.mean(), abs=0.15)
    assert made.level.std() == pytest.approx(real.level.std(), rel=0.15)
    assert (made.ward == "a").mean() == pytest.approx((real.ward == "a").mean(), abs=0.07)
    pd.testing.assert_frame_equal(model.sample_table(5, seed=0, given=given), made[:5])


@pytest.mark.parametrize("given", [{"net": 30.0}, {"end": "2021-06-15"}, {"points": "3", "band": "dear"}])
def test_a_given_value_of_a_computed_column_keeps_the_relations(of_orders, given):
    made = of_orders.sample_table(200, seed=0, given=given)
    assert all(holds.all() for holds in rules_of_orders(made).values())
    assert [set(made[name].astype(str)) for name in given] == [{str(value)} for value in given.values()]
    assert made.start.nunique() > 15


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"colour": "red"}, "no column 'colour'"),
        ({"grade": "Z"}, "Its values are: A, B, C"),
        ({"price": 1e6}, "run from"),
        ({"quantity": 2.5}, "rounder than the one given. The nearest is 2"),
        ({"quantity": "many"}, "cannot be read"),
        ({"quantity": None}, "never empty"),
        ({"quantity": [1, 2]}, "one value"),
        ({"grade": "A", "points": 2}, "impossible, since in the data grade and points decide each other"),
        ({"start": "2021-06-15", "end": "2021-06-01"}, "impossible, since in the data start < end"),
        ({"start": "2019-06-15", "end": "2022-06-01"}, "hardly ever occur together"),
        ({"band": "dear", "total": 9.0}, "hardly ever occur together"),
    ],
)
def test_values_that_cannot_be_honoured_are_refused_with_their_cause(of_orders, given, message):
    with pytest.raises(InputError, match=message):
        of_orders.sample_table(5, given=given)


def test_filled_cells_follow_the_true_conditional_law_on_both_sides(model):
    whole = patients(3000, 2)
    for name, other in [("level", "marker"), ("marker", "level")]:
        filled = model.fill(whole.assign(**{name: np.nan}), seed=0)
        assert (filled[name] - 0.8 * filled[other]).std() == pytest.approx(0.6, rel=0.08)
        assert filled[name][whole.ill].mean() == pytest.approx(whole[name][whole.ill].mean(), abs=0.25)


def test_filling_changes_nothing_else_and_keeps_the_relations(of_orders):
    whole = orders(300, seed=1).astype({"quantity": "Int16", "country": "category"}).assign(note="n")
    whole = whole.set_axis([f"row {i % 100}" for i in range(300)])[whole.columns[::-1]]
    holes = whole.mask(np.random.default_rng(0).random(whole.shape) < 0.1)
    filled, made = of_orders.fill(holes, seed=0), list(orders())
    pd.testing.assert_frame_equal(filled.mask(holes.isna()), holes)
    pd.testing.assert_frame_equal(filled, of_orders.fill(holes, seed=0))
    assert filled[made].notna().all(axis=None)
    assert min(holds.mean() for holds in rules_of_orders(filled).values()) > 0.99
    only_one = holes[["total", "net", "shipping"]].isna().sum(axis=1) == 1
    np.testing.assert_allclose(filled[only_one].net, whole[only_one].net)


def test_a_cell_that_its_row_rules_out_stays_empty():
    rng = np.random.default_rng(0)
    real = pd.DataFrame(
        {"garage": rng.random(600) < 0.7, "area": rng.uniform(10, 40, 600), "rooms": rng.integers(9, size=600)}
    )
    real["area"] = real.area.where(real.garage & (rng.random(600) < 0.8))
    filled = mmdgen.train(real, **QUICK).fill(real, seed=0)
    assert (filled.area.notna() == real.garage).all()


def test_given_and_fill_from_the_command_line(capsys):
    orders().assign(code=[f"{i:05d}" for i in range(2000)]).to_csv("t.csv", index=False)
    assert commands.train("--data", "t.csv", "--steps", 2) == 0
    assert commands.mmdgen("sample", "runs/t", "--given", "grade=B", "--given", "quantity=2", "-n", 30) == 0
    assert pd.read_csv("samples.csv")[["grade", "points", "quantity"]].drop_duplicates().to_numpy().tolist() == [
        ["B", 3, 2]
    ]
    holes = pd.read_csv("t.csv", dtype=str)[:20]
    holes.assign(points=holes.points.mask(holes.index < 5)).to_csv("holes.csv", index=False, sep=";", encoding="utf-16")
    assert commands.mmdgen("sample", "runs/t", "--fill", "holes.csv", "--encoding", "utf-16") == 0
    assert "filled 5 cells" in capsys.readouterr().out
    pd.testing.assert_frame_equal(pd.read_csv("filled.csv", dtype=str), holes)
    before = Path("t.csv").read_bytes()
    for words in (
        ["--fill", "t.csv", "--out", "t.csv"],
        ["--fill", "t.csv", "-n", 3],
        ["--given", "grade"],
        ["--given", "grade=Z"],
    ):
        assert commands.mmdgen("sample", "runs/t", *words) == 2
    assert (
        commands.mmdgen("sample", "ring", "--given", "a=1") == commands.mmdgen("sample", "ring", "--fill", "t.csv") == 2
    )
    assert Path("t.csv").read_bytes() == before


def test_another_generator_says_that_it_cannot():
    with pytest.raises(InputError, match="--config chain"):
        mmdgen.train(orders(), config="tables", **QUICK).sample_table(3, given={"grade": "A"})
