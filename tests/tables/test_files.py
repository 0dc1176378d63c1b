from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.data import shop

from mmdgen import InputError
from mmdgen.data import TableDataModule

pytestmark = pytest.mark.usefixtures("workdir")


def test_a_very_long_cell_is_read_as_text_at_once():
    table = pd.DataFrame({"a": list(np.arange(20) / 7), "b": ["1" + " " * 60_000 + "x", *["5"] * 19]})
    table.to_csv("t.csv", index=False)
    with pytest.raises(InputError, match="in row 2 of column 'b' is not a number") as refusal:
        TableDataModule("t.csv").prepared().samples  # noqa: B018
    assert len(str(refusal.value)) < 300


def body(rows):
    rng = np.random.default_rng(0)
    return "".join(f"{rows(rng, i)}\n" for i in range(40))


def patient(rng, i):
    return f"{['HIV positive', 'cold'][i % 2]},{rng.choice(['Oslo', 'Bern'])},{rng.integers(30_000, 60_000)}"


@pytest.mark.parametrize(
    "first, rows, reading",
    [
        ("HIV positive,Oslo,48213", patient, "a record"),
        ("2008-03-24,25.7", lambda rng, i: f"2008-04-{i % 28 + 1:02d},{rng.normal(25):.1f}", "a record"),
        ("Leprosy,Oslo,48213", patient, "unclear"),
        ("Leprosy,Tinyhamlet,48213", patient, "unclear"),
        ("cold,Oslo,withheld", patient, "unclear"),
        ("cold,Oslo", lambda rng, i: patient(rng, i).rpartition(",")[0], "unclear"),
        ("dx,town,salary", patient, "names"),
        ("dx,town", lambda rng, i: patient(rng, i).rpartition(",")[0], "names"),
        ("town,1990,2000,2010", lambda rng, i: "Oslo," + ",".join(f"{x:.2f}" for x in rng.random(3)), "names"),
        ("Python,age,2020", lambda rng, i: f"{['Python', ''][i % 2]},{rng.integers(70)},{rng.random():.2f}", "names"),
    ],
)
def test_a_first_record_never_becomes_the_names_of_the_columns(first, rows, reading):
    Path("t.csv").write_text(f"{first}\n{body(rows)}")
    if reading == "unclear":
        with pytest.raises(InputError, match="could be a record or the names"):
            TableDataModule("t.csv").prepared().samples  # noqa: B018
        return
    samples, names = TableDataModule("t.csv").prepared().samples, first.split(",")
    expected = (names, 40) if reading == "names" else ([f"column {j + 1}" for j in range(len(names))], 41)
    assert ([field.name for field in samples.fields], len(samples.values)) == expected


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
    clean, saved = TableDataModule("clean.csv").prepared().samples, TableDataModule("saved.csv").prepared().samples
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
        TableDataModule("t.csv").prepared().samples  # noqa: B018


def test_a_file_of_numbers_needs_no_header_and_codes_keep_their_zeros():
    np.savetxt("t.csv", values := np.random.default_rng(0).random((5, 2)), delimiter=",")
    np.testing.assert_array_equal(TableDataModule("t.csv").prepared().samples.values, values)
    Path("t.csv").write_text("zip\n" + "01234\n56789\n" * 5)
    assert TableDataModule("t.csv").prepared().samples.fields[0].levels == ["01234", "56789"]
