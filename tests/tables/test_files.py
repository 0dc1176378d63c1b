from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import commands
from support.data import shop

from mmdgen import InputError
from mmdgen.data import TableDataModule
from mmdgen.tables.reading import Reading
from mmdgen.tables.source import read_frame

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
        (
            "a;b;c\n" + "".join(f"x;{n};{n}\n" for n in range(9)) + "Summa;36;36\n",
            "row 11 of 't.csv' looks like a total",
        ),
        ("a,b\n25/03/55,1\n26/03/71,2\n", "either century"),
        ("a,b\n24-03-15,1\n24-04-16,2\n", "year first or last"),
        ("place\n1,5,7\n2,6,1\n3,9,8\n", "a title or a header"),
        ("a,b\n2024-02-30,1\n2024-02-03,2\n", "is no date"),
        ("a,a\n1,2\n3,4\n", "two columns named 'a'"),
        ("a,b\n1,2\n3,4\na,b\n5,6\n", "repeats its header in row 4"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4"),
        ("a,b\n", "0 row"),
        ("", "is empty"),
        ("a,b\nZürich,1\n".encode("cp1252"), "not UTF-8 text. Give its encoding, such as --encoding"),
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


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ('choices,kg\n"1,2",2.345\n3,4.125\n', {}, [2.345, 4.125]),
        ("w\n8,17\n3,13\n", {}, [8.17, 3.13]),
        ('a,b,c,d\n1,"x;y"\n2,"z;w"\n', {}, ["x;y", "z;w"]),
        ("a,b\n1,9007199254740993\n2,9223372036854775807\n", {}, [9007199254740993, 9223372036854775807]),
        ("a,b\n" + "x,17\n" * 30 + "y,05\n", {}, [17] * 30 + [5]),
        ("a,b\n" + "x,1\nx,2\nx,3\n" * 3 + "y,4+\n", {}, ["1", "2", "3"] * 3 + ["4+"]),
        ("a,b\n" + "x,16\n" * 9 + "y,16a\n", {}, ["16"] * 9 + ["16a"]),
        ("a,b\n" + "x,1\n" * 9 + "y,ten\n", {"columns": {"b": "category"}}, ["1"] * 9 + ["ten"]),
        ("a,b\n1,1.2.10\n2,1.3.11\n", {}, ["1.2.10", "1.3.11"]),
        (
            "a,b\n1,2024-03-01 09:00:00 GMT+2\n2,2024-03-01 09:00:00 UTC-05:00\n",
            {},
            pd.to_datetime(["2024-03-01 07:00Z", "2024-03-01 14:00Z"]),
        ),
        ("a,b\n1,3/25/24\n2,4/1/99\n", {}, pd.to_datetime(["2024-03-25", "1999-04-01"])),
        ("a,b\n1,24-03-15\n2,24-04-16\n", {"date_format": "%y-%m-%d"}, pd.to_datetime(["2024-03-15", "2024-04-16"])),
        ("a,b\n1,1 days 02:00:00\n2,0 days 00:00:01.5\n", {}, pd.to_timedelta(["26h", "1.5s"])),
        ("a;b\n1;1.234\n2;5.678\n", {"decimal_mark": ","}, [1234, 5678]),
        ("a;b\n1;1.234\n2;5.678\n", {"decimal_mark": "."}, [1.234, 5.678]),
        ("a:b\n1:2,5\n2:3,5\n", {"separator": ":"}, [2.5, 3.5]),
    ],
)
def test_the_last_column_is_read_as(text, options, expected):
    Path("t.csv").write_text(text)
    table = read_frame("t.csv", Reading(**options))
    assert table.dropna(axis=1).iloc[:, -1].tolist() == list(expected)


def with_a_title(table, path):
    with pd.ExcelWriter(path) as book:
        table.to_excel(book, sheet_name="sales", index=False, startrow=2)
        book.sheets["sales"]["A1"] = "Sales, 2024"
        table[:3].to_excel(book, sheet_name="notes")


FORMATS = {
    "t.xlsx": (lambda t, path: t.to_excel(path, index=False), []),
    "two.xlsx": (with_a_title, ["--sheet", "sales"]),
    "t.csv.gz": (lambda t, path: t.to_csv(path, index=False), []),
    "cp1252.csv": (lambda t, path: t.to_csv(path, index=False, encoding="cp1252"), ["--encoding", "cp1252"]),
    "utf-16.tsv": (lambda t, path: t.to_csv(path, index=False, sep="\t", encoding="utf-16"), ["--encoding", "utf-16"]),
    "commas.csv": (
        lambda t, path: t.to_csv(path, index=False, sep=";", decimal=","),
        ["--decimal_mark", ",", "--separator", ";"],
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_run_goes_on_from_the_same_table_in_another_format(name, capsys):
    (write, words), table = FORMATS[name], shop(80).replace({"=Oslo": "Oslo"})
    table.to_csv("clean.csv", index=False)
    write(table, name)
    assert commands.train("--data", "clean.csv", "--out", "run", "--steps", 1) == 0
    assert commands.train("--data", name, "--out", "run", "--steps", 2, *words) == 0
    assert commands.mmdgen("eval", "run", "--data", name, *words) == 0
    if words and name != "commas.csv":
        assert commands.train("--data", name) == 2
        assert words[0] in capsys.readouterr().err


@pytest.mark.parametrize("name", ["t.xlsx", "t.csv.gz", "t.parquet"])
def test_a_damaged_file_is_refused(name):
    Path(name).write_text("a,b\n1,2\n3,4\n")
    with pytest.raises(InputError, match="cannot be read as a table"):
        read_frame(name)
