"""Tables: reading them as people save them, and giving back the same kind."""

import json
from pathlib import Path

import commands
import numpy as np
import pandas as pd
import pytest
import safetensors

import mmdgen
from mmdgen import InputError
from mmdgen.data import TableDataModule

pytestmark = pytest.mark.usefixtures("workdir", "no_plots")


def shop(count=600):
    rng = np.random.default_rng(0)
    town = rng.choice(["Zürich", "=Oslo", "None", "+44"], count, p=[0.5, 0.3, 0.1, 0.1])
    return pd.DataFrame(
        {
            "town": town,
            "price": np.round(rng.lognormal(3, 1, count) * np.where(town == "Zürich", 100, 1), 2),
            "items": 5 * rng.poisson(2, count),
            "age": pd.array(np.where(rng.random(count) < 0.2, None, rng.integers(18, 80, count)), "Int64"),
            "member": rng.random(count) < 0.3,
            "day": (pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=count), "D")).as_unit("us"),
            "size": pd.Categorical(rng.choice(["S", "M", "L", None], count), ["S", "M", "L"], ordered=True),
        }
    )


def test_samples_have_the_tables_columns_types_values_and_empty_cells():
    real = shop().assign(
        seen=lambda t: t.day.dt.tz_localize("Asia/Tokyo"), wait=lambda t: t.day - t.day.min(), nothing=np.nan, one=1
    )
    mmdgen.train(real, steps=20, out="run")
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
    for arguments, steps in [([], 50), (["--steps", 900], 900)]:
        assert commands.mmdgen("train", "--data", "shop.csv", "--dry-run", *arguments) == 0
        assert f"\nsteps: {steps}\n" in capsys.readouterr().out


def test_a_label_column_from_the_command_line_in_and_out(capsys):
    shop().to_csv("shop.csv")
    for steps in (2, 3):
        assert commands.mmdgen("train", "--data", "shop.csv", "--label_column", "town", "--steps", steps) == 0
    assert capsys.readouterr().out.splitlines()[:8] == [
        "shop: 600 rows with 7 columns in 4 classes; preset tables; cpu, float32",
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
    for name in ("samples.csv", "a.tsv", "a.parquet"):
        assert commands.mmdgen("sample", "runs/shop", "-n", 300, "--out", name) == 0
        pd.testing.assert_frame_equal(TableDataModule(name)._frame().reset_index(drop=True), expected)
    assert set(mmdgen.load("runs/shop").sample_table(9, label="None").town) == {"None"}
    assert (
        commands.mmdgen("sample", "runs/shop", "--out", "shop.csv")
        == commands.mmdgen("sample", "runs/shop", "--out", "a.npy")
        == 2
    )
    assert commands.mmdgen("eval", "runs/shop", "--data", "a.parquet") == 0
    assert "classifier's AUC" in capsys.readouterr().out


SAVED = {
    "semicolons and decimal commas": lambda t: t.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "tabs and a byte-order mark": lambda t: "\ufeff" + t.to_csv(index=False, sep="\t", lineterminator="\r\n"),
    "a title": lambda t: 'Sales, 2024\n\n"by: us",,,,,,\n,,,,,,\n' + t.to_csv(index=False) + "\n,,,,,,\n",
    "a title over semicolons": lambda t: "Sales, 2024;;;;;;\n" + t.to_csv(index=False, sep=";", decimal=","),
    "a line that names the delimiter": lambda t: "sep=;\n" + t.to_csv(index=False, sep=";"),
    "empty rows and columns": lambda t: t.to_csv(index=False, lineterminator=",,\n\n"),
    "spaces and capitals": lambda t: t.to_csv(index=False).replace(",", " , ").replace("True", "TRUE"),
    "thousands": lambda t: t.assign(price=t.price.map("{:,.2f}".format)).to_csv(index=False),
    "months first": lambda t: t.to_csv(index=False, date_format="%m/%d/%Y"),
    "named months": lambda t: t.to_csv(index=False, date_format="%d-%b-%Y"),
    "n/a": lambda t: t.astype({"age": object}).fillna({"age": "#N/A"}).to_csv(index=False),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_a_spreadsheet_saves_it_reads_as_a_clean_one(way):
    shop(80).to_csv("clean.csv", index=False)
    Path("saved.csv").write_bytes(SAVED[way](shop(80)).encode())
    clean, saved = TableDataModule("clean.csv").samples, TableDataModule("saved.csv").samples
    np.testing.assert_array_equal(saved.values, clean.values)
    np.testing.assert_array_equal(clean.values[:, 1], shop(80).price)
    assert saved.fields == clean.fields


@pytest.mark.parametrize(
    "text, message",
    [
        ("a;b\n1.234;1\n5.678;2\n", "'1.234' in row 2 of column 'a' could have a decimal mark or a thousands"),
        ("a,b\n01/02/2024,1\n03/04/2024,2\n", "its day or its month first"),
        ("a,b\n" + "1,2\n" * 9 + "ten,1\n", "'ten' in row 11 of column 'a' is not a number"),
        ("a,b\n" + "x,2\n" * 9 + "Total,18\n", "row 11 of 't.csv' looks like a total"),
        ("a,b,c\n" + "x,2,3\n" * 9 + "Source: us\n", "looks like a note"),
        ("a,b\n$5,1\n$6,2\n", "sign or unit"),
        ("a,b\n2024-02-30,1\n2024-02-03,2\n", "is no date"),
        ("a,a\n1,2\n3,4\n", "two columns named 'a'"),
        ("a,b\n1,2\n3,4\na,b\n5,6\n", "repeats its header in row 4"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4"),
        ("a,b\n", "0 row"),
        ("", "is empty"),
        ("a,b\nZürich,1\n".encode("cp1252"), "not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
        (",".join(map("c{}".format, range(2001))) + "\n", "past the limit of 2,000"),
    ],
)
def test_an_unclear_file_gets_a_message_that_names_the_cause(text, message):
    Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(InputError, match=message):
        TableDataModule("t.csv").samples  # noqa: B018


def test_a_file_of_numbers_needs_no_header_and_codes_keep_their_zeros():
    np.savetxt("t.csv", values := np.random.default_rng(0).random((5, 2)), delimiter=",")
    np.testing.assert_array_equal(TableDataModule("t.csv").samples.values, values)
    Path("t.csv").write_text("zip\n" + "01234\n56789\n" * 5)
    assert TableDataModule("t.csv").samples.fields[0].levels == ["01234", "56789"]


def test_nothing_that_identifies_a_row_is_stored(capsys):
    rng, real = np.random.default_rng(0), shop()
    secrets = {
        "who": [f"Person {i}" for i in range(600)],
        "customerId": rng.choice(rng.integers(10**5, 10**6, 50), 600),
        "ref": rng.permutation(600) + 7000,
        "last name": rng.choice([f"Family{i}" for i in range(40)], 600),
        "remark": rng.choice([f"this is what was said about case {i}" for i in range(30)], 600),
    }
    real.loc[3, "town"] = "Tinyhamlet"
    model = mmdgen.train(real.assign(**secrets, salary=(salary := rng.lognormal(10, 1, 600))), steps=1, out="run")
    assert list(model.sample_table(1)) == [*real, "salary"]
    assert capsys.readouterr().out.count("left out, as it identifies rows") == 5
    with safetensors.safe_open("run/generator.safetensors", "pt") as file:
        header = file.metadata()["mmdgen"]
    assert not any(word in header for word in ("Person", "Family", "was said", "Tinyhamlet"))
    stored = json.loads(header)["domain"]["marginals"][-1]["values"]
    assert len(stored) < 600 / 6
    assert not set(stored) & set(salary)
    with pytest.raises(InputError, match="identifies rows"):
        mmdgen.train(real.assign(**secrets), label_column="who")


def test_eval_names_the_columns_and_pairs_that_are_wrong():
    real = shop(3000)
    wrong = real.assign(price=real.price.sample(frac=1, random_state=0).to_numpy(), age=real.age + 15)
    scores = mmdgen.evaluate(mmdgen.train(wrong, steps=1), real)
    assert scores["generated"]["auc"] > 0.7 > 0.6 > scores["held_out"]["auc"]
    assert scores["columns"][0]["columns"] == ["age"]
    assert scores["pairs"][0]["columns"] == ["town", "price"]
    assert scores["pairs"][0]["generated"] > 2 * scores["pairs"][0]["held_out"]
