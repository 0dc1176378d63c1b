"""Data that is not what a run or a model began with, and options that must not be replaced in silence."""

import io
import threading
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import commands
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mmdgen
from mmdgen import InputError
from mmdgen.data import ArrayDataModule, ImageDataModule

pytestmark = pytest.mark.usefixtures("workdir")
QUICK = {"steps": 1, "batch_size": 32, "real_batch_size": 32, "progress": False}


def visits(count=600):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "clinic": rng.choice(["Adams", "Brook"], count),
            "dx": rng.choice(["cold", "flu"], count),
            "cost": rng.lognormal(3, 1, count).round(2),
        }
    )


CHANGES = {
    "a new level": (lambda t: t.assign(clinic=t.clinic.mask(t.index % 2 == 0, "Dale")), "'Dale' in column 'clinic'"),
    "only new levels": (lambda t: t.assign(clinic=t.clinic + "s"), "'Brooks' in column 'clinic'"),
    "a new class": (lambda t: t.assign(dx=t.dx.mask(t.index % 2 == 0, "mumps")), "'mumps' in column 'dx'"),
    "a new column": (lambda t: t.assign(age=t.index % 50), "the column 'age'"),
    "a new category": (lambda t: t.assign(sex=np.where(t.index % 2, "f", "m")), "the column 'sex'"),
    "empty numbers": (lambda t: t.assign(cost=t.cost.mask(t.index % 2 == 0)), "empty cells in column 'cost'"),
    "empty levels": (lambda t: t.assign(clinic=t.clinic.mask(t.index % 2 == 0)), "empty cells in column 'clinic'"),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return mmdgen.train(visits(), label_column="dx", out=tmp_path_factory.mktemp("model"), **QUICK)


@pytest.mark.parametrize("name", CHANGES)
def test_what_a_model_lacks_counts_against_it_and_is_not_trained_on_in_silence(name, model, no_plots):
    change, named = CHANGES[name]
    scores = mmdgen.evaluate(model, change(visits(3000)))
    assert scores["generated"]["auc"] > 0.68 > 0.6 > scores["held_out"]["auc"]
    assert scores["columns"][0]["columns"] == [named.split("'")[-2]]
    with pytest.raises(InputError, match=named):
        mmdgen.train(change(visits()), init=model, **QUICK)


def test_a_model_is_scored_well_and_trained_further_on_its_own_kind_of_table(model, no_plots):
    table = visits(3000)
    table.loc[5, "clinic"] = "too rare for any model"
    assert mmdgen.evaluate(model, table)["generated"]["auc"] < 0.6
    assert mmdgen.train(table, init=model, **QUICK).domain.fields == model.domain.fields


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.assign(age=t.index % 50),
        lambda t: t.assign(id=t.index),
        lambda t: t.drop(columns="dx"),
        lambda t: t.rename(columns={"cost": "price"}),
        lambda t: t.replace({"Adams": "Abbey"}),
    ],
)
def test_a_file_that_has_changed_is_other_data(change, capsys, no_plots):
    visits().to_csv("t.csv", index=False)
    assert commands.train("--data", "t.csv", "--steps", 1) == 0
    change(visits()).to_csv("t.csv", index=False)
    assert [commands.train("--data", "t.csv", "--steps", steps) for steps in (1, 2)] == [2, 2]
    assert capsys.readouterr().err.count("holds a run on other data") == 2
    visits().iloc[:, ::-1].to_parquet("t.parquet")
    assert commands.train("--data", "t.parquet", "--steps", 2) == 0


def test_data_in_memory_that_differs_only_in_names_or_conditions_gets_a_run_of_its_own(no_plots):
    table, x = visits(), np.random.default_rng(0).random(200)
    for data in (table, table.replace({"Adams": "A1", "Brook": "B1"}), table.rename(columns=str.upper), table):
        assert set(mmdgen.train(data, **QUICK).sample_table(99).iloc[:, 0]) == set(data.iloc[:, 0])
    for c in (x + 1, 2 * x):
        assert mmdgen.train((x, c), **QUICK).domain.condition_mean == [pytest.approx(c.mean(), abs=0.01)]
    assert len(list(Path("runs").iterdir())) == 5


def test_an_option_that_equals_its_default_still_wins_over_the_preset(no_plots):
    rng = np.random.default_rng(0)
    assert mmdgen.train(ArrayDataModule(rng.random((500, 2)), clusters=1), **QUICK).domain.label_weights == []
    images = ArrayDataModule(rng.integers(256, size=(6, 80, 80), dtype=np.uint8), fallback_size=32)
    Path("c.yaml").write_text("preset: images\nfallback_size: 16\n")
    assert mmdgen.train(images, config="c.yaml", **QUICK).domain.shape == [1, 32, 32]


def test_runs_in_two_threads_get_the_weights_that_they_get_alone(no_plots):
    points = np.random.default_rng(0).random((300, 2))

    def train(out, seed, barrier=None):
        if barrier:
            barrier.wait()
        mmdgen.train(points, out=out, seed=seed, **QUICK | {"steps": 60})

    barrier = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(train, f"beside{seed}", seed, barrier) for seed in (0, 1)]
        while not all(run.done() for run in runs):
            mmdgen.load("ring")
    for seed, run in enumerate(runs):
        run.result()
        train(f"alone{seed}", seed)
        assert commands.same_weights(Path(f"alone{seed}"), Path(f"beside{seed}"))


def triangles(count, rng):
    """Grey pictures of triangles that point to the right."""
    y, x = np.mgrid[:24, :24]
    left, middle, length = rng.integers(2, 8, (3, count, 1, 1)) + np.array([0, 7, 9])[:, None, None, None]
    return (rng.integers(120, 256, (count, 1, 1)) * ((x >= left) & (2 * abs(y - middle) < length + left - x))).astype(
        "u1"
    )


def test_mirror_images_keep_their_class_and_the_classes_their_shares():
    rng = np.random.default_rng(0)
    either = triangles(300, rng)
    either[::2] = either[::2, :, ::-1]
    images = np.concatenate([either, triangles(60, rng)[..., ::-1], triangles(60, rng)])
    labels = ["either"] * 300 + ["left"] * 60 + ["right"] * 60
    data = ArrayDataModule(images, labels, conditional=True, flips="auto")
    rows, classes = data.partition.train, data.partition.labels
    assert set(classes[rows >= len(images)]) == {0}
    assert data.domain.label_weights == pytest.approx([5 / 7, 1 / 7, 1 / 7], abs=0.02)
    assert ArrayDataModule(images, labels, flips="auto").has_mirror_images


def test_pictures_with_conditions_are_not_mirrored_unasked():
    y, x = np.mgrid[:24, :24]
    across, down = np.random.default_rng(0).uniform(5, 18, (2, 300, 1, 1))
    discs = (np.hypot(x - across, y - down) < 4).astype(np.float32)
    assert ArrayDataModule(discs, flips="auto").has_mirror_images
    assert not ArrayDataModule(discs, conditions=across.ravel(), flips="auto").has_mirror_images


@pytest.mark.parametrize("shape", [(120, 500, 12), (120, 12, 500), (120, 48, 8), (20, 400, 40)])
def test_an_array_that_could_be_series_is_refused_with_both_ways_out(shape):
    series = np.random.default_rng(0).random(shape)
    with pytest.raises(InputError, match=r"series or grey images.*reshape\(len\(array\), -1\).*array\[..., None\]"):
        mmdgen.train(series, **QUICK)
    assert ArrayDataModule(series[..., None]).domain.is_images


def archive_of(names):
    with zipfile.ZipFile("x.zip", "w") as archive:
        for i, name in enumerate(names):
            Image.new("L", (8, 8), i % 256).save(file := io.BytesIO(), "PNG")
            archive.writestr(name, file.getvalue())


@pytest.mark.parametrize("stored", ["café".encode(), "caféx".encode("cp437")])
def test_names_in_an_archive_that_does_not_say_how_they_are_written(stored):
    archive_of([f"{folder}/{i}.png" for folder in ("12345", "tea") for i in range(2)])
    Path("x.zip").write_bytes(Path("x.zip").read_bytes().replace(b"12345/", stored + b"/"))
    assert ImageDataModule("x.zip").samples.classes[0].removesuffix("x") == "café"


def test_threads_never_read_an_archive_at_the_same_time(monkeypatch):
    """Python 3.12.1 and 3.13.0 lose pictures if they do."""
    archive_of([f"{i}.png" for i in range(400)])
    inside, opening = threading.Lock(), zipfile.ZipFile.open

    def open_alone(*args, **options):
        if not inside.acquire(blocking=False):
            raise zipfile.BadZipFile("another thread moved the position")
        try:
            threading.Event().wait(0.001)
            return opening(*args, **options)
        finally:
            inside.release()

    monkeypatch.setattr(zipfile.ZipFile, "open", open_alone)
    monkeypatch.setattr("os.cpu_count", lambda: 4)
    assert len(ImageDataModule("x.zip").samples.values) == 400


def test_a_negative_condition_with_an_exponent_is_a_number():
    model = Path(__file__).parent / "formats/v2/pairs"
    assert commands.mmdgen("sample", model, "--condition", "-1e-3", "-.2", "--out", "a.npy", "-n", 5) == 0
    np.testing.assert_array_equal(np.load("a.npy"), mmdgen.load(model).sample(5, 0, condition=[-1e-3, -0.2]))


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
