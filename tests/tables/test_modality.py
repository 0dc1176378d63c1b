import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import commands
from support.data import shop, visits

import mmdgen
from mmdgen.tables.source import read_frame

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.plots
def test_names_from_the_data_stay_text_and_raise_no_warning(capsys):
    names = {"clinic": "a\x1b]0;title\x07\x9b2J", "dx": "診断", "cost": "two\nlines"}
    visits().rename(columns=names).to_parquet("t.parquet")
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert commands.train("--data", "t.parquet", "--steps", 1) == 0
    assert not [each for each in said if "Glyph" in str(each.message)]
    assert commands.mmdgen("eval", "runs/t", "--data", "t.parquet") == 0
    assert commands.train("--data", "t.parquet", "--label_column", "none", "--out", "other") == 2
    printed = "".join(capsys.readouterr()) + Path("runs/t/README.md").read_text(encoding="utf-8")
    assert not set(printed) & set("\x1b\x07\x9b")
    assert "診断" in printed
    assert r"number: two\nlines" in printed


@pytest.mark.parametrize("config", ["chain", "tables"])
def test_samples_have_the_tables_columns_types_values_and_empty_cells(config):
    real = shop().assign(
        seen=lambda t: t.day.dt.tz_localize("Asia/Tokyo"), wait=lambda t: t.day - t.day.min(), nothing=np.nan, one=1
    )
    mmdgen.train(real, steps=60, config=config, out="run")
    model = mmdgen.load("run")
    fake = model.sample_table(5000, seed=0)
    pd.testing.assert_series_equal(fake.dtypes, real.dtypes)
    pd.testing.assert_frame_equal(model.sample_table(3, seed=0), fake[:3])
    np.testing.assert_allclose(fake.isna().mean(), real.isna().mean(), atol=0.025)
    for name in ("town", "member", "size", "one"):
        shares = (table[name].value_counts(normalize=True).sort_index() for table in (fake, real))
        pd.testing.assert_series_equal(*shares, atol=0.025)
    for name in ("price", "items", "age", "day", "seen", "wait"):
        assert real[name].min() <= fake[name].min() < fake[name].max() <= real[name].max()
    assert (fake["items"] % 5 == 0).all()
    assert (fake.price == fake.price.round(2)).all()
    assert (fake.day == fake.day.dt.normalize()).all()
    assert fake.price[fake.town == "Zürich"].median() > 50 * fake.price[fake.town != "Zürich"].median()


def test_a_small_table_gets_fewer_steps_unless_they_are_given(capsys):
    shop(64).to_csv("shop.csv")
    for arguments, steps in [([], 38), (["--steps", 900], 900)]:
        assert commands.mmdgen("train", "--data", "shop.csv", "--dry-run", *arguments) == 0
        assert f"\nsteps: {steps}\n" in capsys.readouterr().out


def test_a_label_column_from_the_command_line_in_and_out(capsys):
    shop().to_csv("shop.csv")
    for steps in (2, 3):
        assert commands.mmdgen("train", "--data", "shop.csv", "--label_column", "town", "--steps", steps) == 0
    assert capsys.readouterr().out.splitlines()[:8] == [
        "shop: 600 rows with 7 columns in 4 classes; preset chain; cpu, float32",
        "label: town (4 values)",
        "number: price",
        "integer: items, age (20% empty)",
        "boolean: member",
        "date: day",
        "category: size (3 values, 26% empty)",
        "left out, as it identifies rows: (unnamed) (a number for each row)",
    ]
    assert commands.mmdgen("sample", "runs/shop", "-n", 300) == 0
    assert Path("samples.csv").read_bytes().startswith(b"\xef\xbb\xbftown,price,")
    assert set(pd.read_csv("samples.csv", keep_default_na=False).town) == {"Zürich", "'=Oslo", "None", "'+44"}
    expected = mmdgen.load("runs/shop").sample_table(300, seed=0)
    for name in ("samples.csv", "a.tsv", "a.xlsx", "a.parquet"):
        assert commands.mmdgen("sample", "runs/shop", "-n", 300, "--out", name) == 0
        pd.testing.assert_frame_equal(read_frame(name).reset_index(drop=True), expected)
    assert set(mmdgen.load("runs/shop").sample_table(9, label="None").town) == {"None"}
    assert (
        commands.mmdgen("sample", "runs/shop", "--out", "shop.csv")
        == commands.mmdgen("sample", "runs/shop", "--out", "a.npy")
        == 2
    )
    assert commands.mmdgen("eval", "runs/shop", "--data", "a.parquet") == 0
    assert "classifier's AUC" in capsys.readouterr().out
