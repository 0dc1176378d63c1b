"""Each column is trained on for a step, and must come back as it was given."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow
import pytest
import yaml
from support import commands
from support.commands import QUICK

import mmdgen
from mmdgen import InputError
from mmdgen.data import TableDataModule

pytestmark = pytest.mark.usefixtures("workdir")

RNG = np.random.default_rng(0)
WHOLE, DAYS = RNG.integers(1, 900, 600), pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(1500, size=600), "D")


def matches(pattern):
    return lambda column: column.str.fullmatch(pattern).all() and column.nunique() > 40


KEPT = {
    "dates as whole numbers": (
        DAYS.strftime("%Y%m%d").astype(int),
        lambda c: pd.to_datetime(c, format="%Y%m%d").nunique() > 300,
    ),
    "midnights in Berlin": (DAYS.tz_localize("Europe/Berlin"), lambda c: (c == c.dt.normalize()).all()),
    "firsts of months": (DAYS.to_period("M").to_timestamp(), lambda c: (c.dt.day == 1).all()),
    "dates as text": (DAYS.strftime("%d/%m/%Y"), lambda c: pd.to_datetime(c, format="%d/%m/%Y").nunique() > 300),
    "months": (DAYS.strftime("%Y-%m"), matches(r"202\d-(0\d|1[012])")),
    "times of day": ([f"{n // 60 + 6:02d}:{n % 60:02d}" for n in WHOLE], matches(r"[012]\d:[0-5]\d")),
    "percentages": ([f"{n % 100}%" for n in WHOLE], matches(r"\d\d?%")),
    "dollars": ([f"${7 * n:,}" for n in WHOLE], matches(r"\$\d+")),
    "francs": ([f"CHF {n * 9.05:.2f}" for n in WHOLE], matches(r"CHF \d+\.\d[05]")),
    "euros": ([f"{n / 4:.2f} €".replace(".", ",") for n in WHOLE], matches(r"\d+,\d\d €")),
    "minutes_on_phone": (WHOLE, lambda c: c.nunique() > 300),
    "year": (np.arange(1401, 2001), lambda c: c.between(1401, 2000).all()),
    "sorted prices": (np.sort(RNG.choice(100_000, 600, replace=False)), lambda c: c.std() > 20_000),
    "unix times": (1_700_000_000 + RNG.choice(10**7, 600, replace=False), lambda c: c.between(1.7e9, 1.71e9).all()),
    "an odd large number": (np.where(WHOLE < 90, 2**53 + 1, WHOLE), lambda c: (c == 2**53 + 1).mean() > 0.05),
    "the largest number": (np.where(WHOLE < 90, 2**63 - 1, WHOLE), lambda c: c.min() > 0 and c.max() == 2**63 - 1),
    "arrow integers": (pd.array(WHOLE, "int64[pyarrow]"), lambda c: c.nunique() > 300),
    "arrow text": (pd.array(np.where(WHOLE < 400, "a", "b"), "string[pyarrow]"), lambda c: set(c) == {"a", "b"}),
    "one and its name": (np.array([1, "1"], object)[WHOLE % 2], lambda c: set(c) == {1, "1"}),
    "float32": ((WHOLE / 100).astype("float32"), lambda c: c.astype(str).str.len().max() == 4),
    "seven decimals": (
        RNG.uniform(59, 60, 600).round(7),
        lambda c: (c == c.round(7)).all() and (c != c.round(6)).any(),
    ),
}

ZONES = [datetime.timezone(datetime.timedelta(hours=hours)) for hours in (1, -5)]
CONVERTED = {
    "objects with pd.NA": (pd.Series([pd.NA if n < 90 else int(n) for n in WHOLE], dtype=object), "Int64"),
    "mixed zones": ([day.to_pydatetime().replace(tzinfo=ZONES[i % 2]) for i, day in enumerate(DAYS)], "UTC"),
    "sparse": (pd.arrays.SparseArray(np.where(WHOLE < 700, 0.0, WHOLE), fill_value=0.0), "float64"),
    "decimals": ([decimal.Decimal(int(n)) / 100 for n in WHOLE], "float64"),
    "arrow decimals": (
        pd.array([decimal.Decimal(int(n)) for n in WHOLE], pd.ArrowDtype(pyarrow.decimal128(5, 2))),
        "float64",
    ),
    "arrow dates": (pd.array(DAYS, pd.ArrowDtype(pyarrow.timestamp("us"))), "datetime64"),
    "bytes": ([b"on" if n % 2 else b"off" for n in WHOLE], "o"),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    real = pd.DataFrame({name: pd.Series(cells) for name, (cells, _) in (KEPT | CONVERTED).items()})
    for i, name in enumerate(real):  # so that no column follows from another
        real[name] = real[name] if name == "sorted prices" else real[name].sample(frac=1, random_state=i).array
    mmdgen.train(real, out=(out := tmp_path_factory.mktemp("run")), **QUICK)
    return real, mmdgen.load(out).sample_table(2000, seed=0), out


@pytest.mark.parametrize("name", KEPT)
def test_a_column_comes_back_in_its_own_type_and_form(name, trained):
    real, made, _ = trained
    assert made[name].dtype == real[name].dtype
    assert KEPT[name][1](made[name])


@pytest.mark.parametrize("name", CONVERTED)
def test_a_column_of_an_unusual_type_comes_back_in_a_usual_one(name, trained):
    column = trained[1][name]
    assert (
        set(column) == {"on", "off"}
        if name == "bytes"
        else CONVERTED[name][1] in str(column.dtype) and column.nunique() > 50
    )


def test_the_table_resumes_and_its_samples_are_read_back_from_a_file(trained):
    real, _, out = trained
    mmdgen.train(real, out=out, **QUICK | {"steps": 2})
    assert commands.mmdgen("sample", out, "-n", 600, "--out", "made.csv") == 0
    samples = TableDataModule("made.csv").read_samples(
        TableDataModule("made.csv").data_options(), mmdgen.load(out).domain.codec
    )
    same = [j for j, name in enumerate(real) if name != "one and its name"]  # which a CSV cannot tell apart
    np.testing.assert_allclose(samples.values[:, same], mmdgen.load(out).sample(600, seed=0)[:, same], rtol=1e-6)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([b"\xff"] * 9, "bytes that are not"),
        ([1j] * 9, "complex"),
        ([DAYS[0], DAYS[0].tz_localize("UTC")] * 5, "some times with a zone"),
    ],
)
def test_a_column_that_cannot_be_read_is_refused_by_name(cells, message):
    with pytest.raises(InputError, match=f"column 'odd' .*{message}"):
        mmdgen.train(pd.DataFrame({"odd": cells, "x": WHOLE[: len(cells)]}))


@pytest.mark.parametrize("names", [[0, 1.5, True], [("a", 1), ("a", 2), ("b", 1)]])
def test_names_that_are_not_text_are_kept(names):
    real = pd.DataFrame(RNG.random((50, 3)), columns=pd.Index(names))
    pd.testing.assert_index_equal(mmdgen.train(real, **QUICK).sample_table(3).columns, real.columns)


def test_a_named_index_is_learned_and_comes_back_as_the_index():
    real = pd.DataFrame({"day": DAYS, "x": RNG.random(600)}).set_index("day")
    made = mmdgen.train(real, **QUICK).sample_table(300, seed=0)
    assert (made.index.name, made.index.dtype, list(made)) == ("day", real.index.dtype, ["x"])
    assert made.index.nunique() > 200


def test_declared_kinds(capsys):
    rng, codes = (
        np.random.default_rng(0),
        np.random.default_rng(0).choice(np.arange(10_000, 99_999), 400, replace=False),
    )
    real = pd.DataFrame({"id": np.arange(6000), "zip.code": rng.choice(codes, 6000), "no": rng.integers(9, size=6000)})
    real = real.assign(
        job=[f"{n}x" for n in rng.integers(300, size=6000)], ref=[f"R{i}" for i in range(6000)], secret=rng.random(6000)
    )
    real.to_csv("t.csv", index=False)
    kinds = {"id": "key", "zip.code": "category", "no": "number", "job": "category", "ref": "key", "secret": "drop"}
    words = [word for name, kind in kinds.items() for word in (f"--columns.{name}", kind)]
    assert (
        commands.train("--data", "t.csv", "--steps", 1, *words) == commands.train("--out", "runs/t", "--steps", 2) == 0
    )
    assert commands.mmdgen("eval", "runs/t", "--data", "t.csv", "-n", 100) == 0
    with open("runs/t/config.yaml") as file:  # noqa: PTH123
        assert yaml.safe_load(file)["columns"] == kinds
    for model in (mmdgen.load("runs/t"), mmdgen.train(real, columns=kinds, **QUICK)):
        made, other = model.sample_table(60_000, seed=0), model.sample_table(100, seed=1)
        assert list(made) == list(real)[:-1]
        assert (set(made["zip.code"]), set(made.job), made.no.dtype) == (set(codes), set(real.job), float)
        for key in ("id", "ref"):
            assert pd.concat([made[key], other[key], real[key]]).is_unique
    assert "dropped: secret" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"absent": "key"}, "no column 'absent'"),
        ({"x": "text"}, "Give one of: category"),
        ({"x": "integer"}, "cannot be read as integers"),
        ({"x": "date"}, "cannot be read as dates"),
        ({"x": "category"}, "under 5 records"),
        ({"mail": "category"}, "cannot be a category"),
        ({"mail": "number"}, "cannot be read as numbers"),
        ("category", "a kind for each name"),
    ],
)
def test_a_kind_that_does_not_fit_is_refused(columns, message):
    with pytest.raises(InputError, match=message):
        mmdgen.train(
            pd.DataFrame({"x": RNG.random(600), "mail": [f"p{n % 30}@example.org" for n in WHOLE]}), columns=columns
        )
