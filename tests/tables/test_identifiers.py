import json

import numpy as np
import pandas as pd
import pytest
import safetensors
from support.data import PEOPLE, shop, staff

import mmdgen
from mmdgen import InputError
from mmdgen.data import TableDataModule

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.parametrize("kind", PEOPLE)
@pytest.mark.parametrize("visits", [8, 40])
def test_what_names_people_is_left_out_by_its_values(kind, visits):
    table = staff(100 * visits, np.random.default_rng(0)).assign(x=[PEOPLE[kind](i % 100) for i in range(100 * visits)])
    assert [field.name for field in TableDataModule(table).prepared().samples.fields] == ["town", "age", "salary"]


@pytest.mark.parametrize(
    "name, text",
    [
        ("x", lambda i: f"+447700900{101 + 7 * i}"),
        ("x", lambda i: f"41111111111111{i:02d}"),
        ("x", lambda i: f"{'ABCDEFGHIJKL'[i]}. MacLeod"),
        ("x", lambda i: f"{20 + i} Rahimi Road"),
        ("patient_name", lambda i: f"Xo Q{'abcdefghijkl'[i]}u"),
    ],
)
def test_a_dozen_people_in_a_file_are_left_out_too(name, text):
    staff(240, np.random.default_rng(0)).assign(**{name: [text(i % 12) for i in range(240)]}).to_csv(
        "t.csv", index=False
    )
    assert [field.name for field in TableDataModule("t.csv").prepared().samples.fields] == ["town", "age", "salary"]


def test_an_address_among_other_levels_is_not_kept_and_ordinary_categories_are():
    rng = np.random.default_rng(0)
    countries = ["United States", "New Zealand", "Chad", "Jordan", "Georgia", "Costa Rica", "Peru", "Sri Lanka"]
    table = pd.DataFrame(
        {
            "reach": rng.choice(["post", "none", "letter", "boss@example.org"], 3000, p=[0.3, 0.3, 0.3, 0.1]),
            "country": rng.choice(countries, 3000),
            "diagnosis": rng.choice([f"{letter}{n}.{n % 7}" for letter in "EIJ" for n in range(10, 25)], 3000),
            "zip": rng.choice([f"0{n}" for n in range(2100, 2160)], 3000),
            "store": rng.choice([f"Store {n}" for n in range(30)], 3000),
            "band": rng.choice(["100-200", "200-1000", "1000-10000"], 3000),
            "drink": rng.choice(["Coke", "Dr Pepper", "Fanta"], 3000),
            "brand": rng.choice(["Ralph Lauren", "Hugo Boss", "Nike", "Puma", "Gap"], 3000),
            "cost_per_patient": rng.integers(500, size=3000),
            "day": 20240100 + rng.integers(1, 29, 3000),
        }
    )
    fields = TableDataModule(table).prepared().samples.fields
    assert [field.name for field in fields] == list(table)
    assert fields[0].levels == ["letter", "none", "post"]
    assert "Dr Pepper" in fields[list(table).index("drink")].levels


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
    stored = json.loads(header)["domain"]["codec"]["marginals"][-1]["values"]
    assert len(stored) < 600 / 6
    assert not set(stored) & set(salary)
    with pytest.raises(InputError, match="identifies rows"):
        mmdgen.train(real.assign(**secrets), label_column="who")
