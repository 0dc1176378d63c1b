"""What a shared model holds, and who can read a run's other files. Each test tries to get a secret out."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import commands
import numpy as np
import pandas as pd
import pytest
import safetensors
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from PIL import Image

import mmdgen
from mmdgen import InputError
from mmdgen.data import ArrayDataModule, ImageDataModule, TableDataModule

pytestmark = pytest.mark.usefixtures("workdir")
posix = pytest.mark.skipif(os.name != "posix", reason="reads permission bits")
SECRET = 1234567.89


def numbers_in(value):
    if isinstance(value, dict | list):
        return [n for item in (value.values() if isinstance(value, dict) else value) for n in numbers_in(item)]
    return [value] if isinstance(value, int | float) else []


def shared(data, **options):
    """Train briefly. Returns all text and all numbers of the file, the card and samples, and the model."""
    out = Path(tempfile.mkdtemp(dir=".")) / "run"
    model = mmdgen.train(data, steps=1, out=out, progress=False, batch_size=32, real_batch_size=32, **options)
    with safetensors.safe_open(out / "generator.safetensors", "pt") as file:
        header = file.metadata()["mmdgen"]
    text = header + (out / "README.md").read_text(encoding="utf-8")
    text += model.sample_table(3000, seed=0).to_csv() if model.domain.fields else ""
    numbers = [
        numbers_in(json.loads(header)["domain"]),
        model.sample(3000, seed=0).flatten(),
        *cluster_quantiles(model),
    ]
    return text, np.concatenate(numbers), model


def cluster_quantiles(model):
    """Those among the weights, for each column, turned back into the data's units."""
    domain, slot, found = model.domain, 0, []
    for marginal in domain.marginals if hasattr(model.generator, "knots") else ():
        seen = model.generator.knots[:, slot].double().flatten().numpy() * domain.scale[slot] + domain.mean[slot]
        found.append(np.interp(seen, marginal.encoded, marginal.values) if marginal.encoded else seen)
        slot += marginal.slots
    return found


def holds(numbers, values, within=1e-9):
    return bool(np.isclose(np.asarray(values)[:, None], np.unique(numbers), rtol=within, atol=0).any())


def staff(count, rng):
    return pd.DataFrame(
        {
            "town": rng.choice(["Oslo", "Bern"], count),
            "age": rng.integers(18, 80, count),
            "salary": rng.normal(50_000, 5_000, count),
        }
    )


@settings(max_examples=15, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([18, 45, 200, 1000]), st.integers(1, 4), st.sampled_from([1, 2, 6]), st.booleans(), st.randoms())
def test_values_planted_in_fewer_than_five_records_are_nowhere(no_plots, count, planted, saved, labelled, random):
    rng = np.random.default_rng(random.getrandbits(32))
    table = staff(count, rng).assign(ward=np.arange(count) % 2, bonus=np.nan, debt=0.0, dx="cold")
    rows = rng.choice(count, planted, replace=False)
    table.loc[rows, ["salary", "bonus", "debt", "dx"]] = 9_000_556, SECRET, -SECRET, "Leprosy"
    table["ward"] = table.ward.map({0: "north", 1: "south"}).mask(table.dx == "Leprosy", "Isolation")
    labels = {"label_column": "ward", "smallest_class": 1} if labelled else {}
    text, numbers, _ = shared(pd.concat([table] * saved), **labels)
    assert not any(word in text for word in ("Leprosy", "Isolation", "1234567", "9000556"))
    assert not holds(numbers, table.salary)
    assert np.nanmax(np.abs(numbers[np.abs(numbers) < 1e200])) < 100_000  # nor anything that they would have moved


@pytest.mark.parametrize("filled", [1, 2, 12])
def test_a_column_that_is_hardly_ever_filled_trains_and_gives_nothing_away(filled, capsys):
    rng = np.random.default_rng(0)
    table, values = staff(900, rng).assign(bonus=np.nan), (SECRET - rng.lognormal(10, 1, filled)).round(2)
    table.loc[rng.choice(900, filled, replace=False), "bonus"] = values
    _, numbers, model = shared(table)
    assert not holds(numbers, values)
    assert model.sample_table(3000, seed=0).bonus.notna().any() == (filled >= 5)


@pytest.mark.parametrize("rich", [5, 7, 30])
@pytest.mark.parametrize("as_array", [False, True])
def test_a_few_far_salaries_leave_no_trace_and_many_only_their_means(rich, as_array, no_plots):
    rng = np.random.default_rng(0)
    table = staff(1000, rng).round()
    table.loc[: rich - 1, "salary"] = (9e6 + 1000 * rng.standard_normal(rich)).round()
    _, numbers, model = shared(table[["age", "salary"]].to_numpy() if as_array else table)
    header = numbers_in(model.domain.as_header())
    assert not holds(header, table.salary[:rich])
    assert (np.nanmax(numbers) > 100_000) == (rich == 30)


@pytest.mark.parametrize("count", [5, 9, 18, 60])
def test_a_small_table_gives_away_none_of_its_values(count, no_plots):
    table = pd.DataFrame(np.random.default_rng(count).lognormal(10, 1, (count, 6)))
    _, numbers, model = shared(table)
    assert not holds(numbers, table.to_numpy().ravel())
    assert (model.sample_table(100, seed=0).std() > 0.02 * table.median()).all()


def test_a_table_of_under_five_different_rows_is_refused():
    table = pd.DataFrame(np.random.default_rng(0).random((4, 3)))
    for data in (table, pd.concat([table] * 3), table.to_numpy()):
        with pytest.raises(InputError, match="4 different rows"):
            mmdgen.train(data, steps=1)


def test_a_clusters_quantiles_show_no_value_that_is_rare_in_it(no_plots):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((1000, 40))
    points[:, 0] = np.where(rng.random(1000) < 0.08, rng.uniform(1, 2, 1000), 0)  # a few in each cluster
    _, _, model = shared(ArrayDataModule(points, np.arange(1000) % 25, conditional=True))
    quantiles = cluster_quantiles(model)[0].reshape(25, -1)
    few = np.bincount(np.arange(1000) % 25, points[:, 0] > 0) < 4
    assert few.any()
    assert np.abs(quantiles[few]).max() < 1e-4


def test_a_table_and_an_array_get_the_same_number_of_clusters(no_plots):
    points = np.random.default_rng(0).standard_normal((1000, 40))
    counts = [len(shared(data)[2].domain.label_weights) for data in (points, pd.DataFrame(points))]
    assert counts == [5, 5]


def test_every_cluster_has_five_records_however_often_they_were_saved(no_plots):
    points = np.random.default_rng(0).standard_normal((60, 3))
    model = shared(np.repeat(points, 15, 0), allow_copies=True)[2]
    assert min(weight for weight in model.domain.label_weights if weight) >= 5 / 60


@pytest.mark.parametrize("size", [1, 6])
def test_a_class_that_is_left_out_is_not_named_and_the_run_resumes(size, capsys, no_plots):
    table = staff(300, np.random.default_rng(0)).assign(
        dx=["Leprosy"] * size + ["cold", "flu", "flu"] * 98 + ["flu"] * (6 - size)
    )
    table.to_csv("t.csv", index=False)
    for steps in (1, 2):
        assert commands.train("--data", "t.csv", "--label_column", "dx", "--steps", steps) == 0
        assert (
            b"Leprosy" not in Path("runs/t/generator.safetensors").read_bytes() + Path("runs/t/README.md").read_bytes()
        )
    assert f"without copying: 'Leprosy' ({size})" in capsys.readouterr().out


GIVEN = ["Anna", "Omar", "Wei", "Sofia", "Lars", "Priya", "Tendai", "Quang", "Zbigniew", "Ifeoma"]
FAMILY = ["Berg", "Haddad", "Zhang", "Rossi", "Okafor", "Novak", "Silva", "Tanaka", "Moyo", "Kowalski"]
PEOPLE = {
    "names": lambda i: f"{GIVEN[i % 10]} {FAMILY[i // 10]}",
    "surnames first": lambda i: f"{FAMILY[i // 10].upper()}, {GIVEN[i % 10]}",
    "unknown names": lambda i: f"X{'abcdefghij'[i % 10]}o Q{'abcdefghij'[i // 10]}u",
    "emails": lambda i: f"p{i}@example.org",
    "codes": lambda i: f"P{i:03d}",
    "counted": lambda i: f"Patient {i}",
    "phones": lambda i: f"+47 22 {i:02d} 55 10",
    "american phones": lambda i: f"(555) 01{i % 10}-77{i:02d}",
    "phones as numbers": lambda i: 4790000000 + 7919 * i,
    "hashes": lambda i: f"{i * 2654435761 % 2**32 + 2**36:x}9",
}


@pytest.mark.parametrize("kind", PEOPLE)
@pytest.mark.parametrize("visits", [8, 40])
def test_what_names_people_is_left_out_by_its_values(kind, visits):
    table = staff(100 * visits, np.random.default_rng(0)).assign(x=[PEOPLE[kind](i % 100) for i in range(100 * visits)])
    assert [field.name for field in TableDataModule(table).samples.fields] == ["town", "age", "salary"]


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
    assert [field.name for field in TableDataModule("t.csv").samples.fields] == ["town", "age", "salary"]


@pytest.mark.parametrize("people", [15, 100])
def test_a_persons_visits_count_as_one_record(people, no_plots):
    rng, who = np.random.default_rng(0), np.arange(800) % people
    salary = rng.lognormal(10, 1, 100).round(2)
    table = staff(800, rng).assign(salary=salary[who], dx=np.where(who < 2, "Leprosy", "cold"), patient=who + 500)
    table = table.assign(contact=[PEOPLE["emails"](i) for i in who], phone_number=[f"555-01{i:02d}" for i in who])
    table = table.rename(columns={"patient": "patient_id"} if people < 20 else {})
    assert f"800 rows make {people} records" in TableDataModule(table).samples.notes[-1]
    text, _, model = shared(table)
    assert list(model.sample_table(1)) == ["town", "age", "salary", "dx"]
    assert not any(word in text for word in ("Leprosy", "example.org", "555-01"))
    assert not holds(numbers_in(model.domain.as_header()), salary)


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
    fields = TableDataModule(table).samples.fields
    assert [field.name for field in fields] == list(table)
    assert fields[0].levels == ["letter", "none", "post"]
    assert "Dr Pepper" in fields[list(table).index("drink")].levels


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
            TableDataModule("t.csv").samples  # noqa: B018
        return
    samples, names = TableDataModule("t.csv").samples, first.split(",")
    expected = (names, 40) if reading == "names" else ([f"column {j + 1}" for j in range(len(names))], 41)
    assert ([field.name for field in samples.fields], len(samples.values)) == expected


@posix
def test_training_state_and_plots_of_real_rows_are_always_private(no_plots):
    staff(200, np.random.default_rng(0)).to_csv("t.csv", index=False)
    Path("out").mkdir(0o755)
    for steps in (1, 2, 2):  # the last finds the run finished
        assert (
            commands.train("--data", "t.csv", "--out", "out", "--steps", steps, "--trainer.logger", "tensorboard") == 0
        )
        for name in ("last.ckpt", "samples", "tensorboard"):
            assert Path("out", name).stat().st_mode & 0o077 == 0
            Path("out", name).chmod(0o755)
    assert Path("out/samples/latest.png").stat().st_mode & 0o077 == 0


@pytest.mark.skipif(not shutil.which("git"), reason="asks git")
@pytest.mark.parametrize(
    "before", [None, "notes.txt", "!last.ckpt\n!samples/\n", "*\n!.gitignore\n!README.md\n!generator.safetensors\n"]
)
def test_git_takes_the_model_and_the_users_own_files_and_nothing_private(before, no_plots):
    Path("out").mkdir()
    if before:
        Path("out/.gitignore").write_text(before)
    for steps in (1, 2):
        assert commands.train("--out", "out", "--steps", steps, "--trainer.logger", "tensorboard") == 0
    for name in ("LICENSE", "model.onnx", "notes.txt"):
        Path("out", name).touch()
    subprocess.run("git init -q && git add -A", shell=True, cwd="out", check=True)
    taken = subprocess.run(["git", "ls-files"], cwd="out", capture_output=True, text=True).stdout.split()
    own = {"LICENSE", "model.onnx", "notes.txt"} - {before}
    assert set(taken) == {".gitignore", "README.md", "generator.safetensors", *own}


@posix
def test_the_cache_and_the_run_delete_only_what_they_wrote(no_plots):
    theirs = [
        Path("mine/folders/65f1c2a9e4b0a1b2c3d4e5f6/thesis.txt"),
        Path("mine/folders/v2-backup/source"),
        Path("out/.notes.partial.txt"),
    ]
    for path in theirs:
        path.parent.mkdir(parents=True)
        path.write_text('"/nowhere"')
    Path("mine/folders").chmod(0o755)
    for name in ("first", "second"):
        Path(name).mkdir()
        for i, pixels in enumerate(np.random.default_rng(0).integers(256, size=(3, 8, 8), dtype=np.uint8)):
            Image.fromarray(pixels).save(f"{name}/{i}.png")
    ImageDataModule("first", cache_dir="mine").samples  # noqa: B018
    shutil.rmtree("first")
    assert commands.train("--data", "second", "--cache_dir", "mine", "--steps", 1, "--out", "out") == 0
    assert all(path.exists() for path in theirs)
    assert len(list(Path("mine/folders").glob("*/*.bin"))) == 1  # the deleted pictures are forgotten
    assert Path("mine/folders").stat().st_mode & 0o777 == 0o755
