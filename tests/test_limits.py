"""Small inputs that would hang, take gigabytes or give a traceback get a message with their cause."""

import io
import json
import struct
import tracemalloc
import zipfile
from pathlib import Path

import commands
import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from mmdgen import InputError, load
from mmdgen.data import ArrayDataModule, ImageDataModule, TableDataModule

pytestmark = pytest.mark.usefixtures("workdir")
TABLE_MODEL = Path(__file__).parent / "formats/v2/visits/generator.safetensors"


def aliases(levels):
    lists = [f"&a{i} [{', '.join([f'*a{i - 1}' if i else '1'] * 9)}]" for i in range(levels)]
    return f"[{', '.join(lists)}]"


@pytest.mark.parametrize(
    "value, cause",
    [
        (aliases(6), "past the limit of 100,000 values"),
        ("[" * 3000 + "]" * 3000, "nested more than"),
        ("&a [*a]", "holds itself"),
        ("[&a0 []" + "".join(f", &a{i + 1} [*a{i}]" for i in range(100)) + "]", "nested more than"),
        ("9" * 5000, "digits"),
    ],
    ids=["aliases", "deep", "self-referring", "deep by aliases", "long number"],
)
@pytest.mark.parametrize("place", ["file", "quoted", "command line"])
def test_settings_that_are_too_large(value, cause, place, capsys):
    Path("c.yaml").write_text(f"seed: {json.dumps(value) if place == 'quoted' else value}\n")
    arguments = ["--terms", value] if place == "command line" else ["--config", "c.yaml"]
    assert commands.mmdgen("train", "--dry-run", *arguments) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    "text", ["seed: 2024-13-45", "seed: !!int x", "seed: !!bool x", "? [a]\n: 1", "seed: 2024-01-01"]
)
def test_settings_that_cannot_be_built(text, capsys):
    Path("c.yaml").write_text(text)
    assert commands.mmdgen("train", "--dry-run", "--config", "c.yaml") == 2
    assert capsys.readouterr().err.startswith("error: ")


def stored_header():
    with safetensors.safe_open(TABLE_MODEL, "pt") as file:
        return json.loads(file.metadata()["mmdgen"])


def with_header(text):
    safetensors.torch.save_file(safetensors.torch.load_file(TABLE_MODEL), "m.safetensors", {"mmdgen": text})
    return "m.safetensors"


def with_value(path, value):
    header = part = stored_header()
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return with_header(json.dumps(header))


@pytest.mark.parametrize(
    "path, value, cause",
    [
        (("domain", "marginals", 2, "decimals"), 10**6, "decimals is past the limit"),
        (("domain", "fields", 2, "levels"), [], "has no levels"),
        (("domain", "fields", 2, "levels"), ["A"], "too few or many levels"),
        (("domain", "fields", 3, "dtype"), "float99", "cannot have the dtype 'float99'"),
        (("domain", "fields", 0, "levels"), ["x"], "lacks the levels of the classes"),
        (("domain", "dtype"), "U5", "dtype"),
    ],
)
def test_a_models_header_with_a_wrong_value(path, value, cause):
    with pytest.raises(InputError, match=cause):
        load(with_value(path, value))


@pytest.mark.parametrize("depth", [100, 100_000])
def test_a_models_header_that_is_too_deep(depth):
    text = json.dumps(stored_header() | {"encoders": "here"}).replace('"here"', "[" * depth + "]" * depth)
    with pytest.raises(InputError, match="nested more than"):
        load(with_header(text))


def paths_in(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value[:7]) if isinstance(value, list) else ()
    return [path, *(found for key, item in inner for found in paths_in(item, (*path, key)))]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([path for path in paths_in(stored_header()) if path and not isinstance(path[-1], int)]),
    st.sampled_from([None, -1, 0, 1.5, 10**400, True, "x", "", [], [[]], ["x"], [None], [-1], {}]),
)
def test_any_header_is_refused_or_samples(path, value):
    try:
        rows = load(with_value(path, value)).sample_table(20, seed=0)
    except InputError:
        return
    assert len(rows) == 20


def test_a_pt_file_that_stands_for_more_than_it_stores():
    nested = [0.0] * 10
    for _ in range(7):
        nested = [nested] * 10
    for contents in (torch.arange(2.0).expand(10**8, 2), nested):
        torch.save(contents, "x.pt")
        with pytest.raises(InputError, match="past the limit"):
            ArrayDataModule("x.pt").load()


@pytest.mark.parametrize("place", [45, 80, 300, -70])
def test_a_damaged_npz_file(place):
    np.savez_compressed("x.npz", np.random.default_rng(0).integers(9, size=(500, 2)))
    damaged = bytearray(Path("x.npz").read_bytes())
    damaged[place : place + 20] = b"\xff" * 20
    Path("x.npz").write_bytes(damaged)
    with pytest.raises(InputError, match=r"x\.npz"):
        ArrayDataModule("x.npz").samples  # noqa: B018


@pytest.mark.parametrize("declared_by", ["the array", "the archive"])
def test_an_npz_file_that_is_larger_than_memory(declared_by):
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("x.npy", "w", force_zip64=True) as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**14, 2)})
        if declared_by == "the archive":
            archive.getinfo("x.npy").file_size = 16 * 10**14
    with pytest.raises(InputError, match="larger than memory"):
        ArrayDataModule("x.npz").samples  # noqa: B018


def png(level):
    Image.new("L", (8, 8), level).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize("lies", [False, True])
def test_a_member_of_an_archive_that_unpacks_a_thousandfold(lies):
    with zipfile.ZipFile("x.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in [("a.png", png(0)), ("b.png", png(9)), ("bomb.png", bytes(123_456_789))]:
            archive.writestr(name, data)
    if lies:
        Path("x.zip").write_bytes(
            Path("x.zip").read_bytes().replace(struct.pack("<I", 123_456_789), struct.pack("<I", 99))
        )
    tracemalloc.start()
    try:
        notes, peak = ImageDataModule("x.zip").samples.notes, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**25
    assert ("Bad CRC" if lies else "past the limit") in notes[1]


@pytest.mark.parametrize("source", ["folder", "x.zip"])
def test_folders_that_are_too_deep(source):
    path = Path("folder", *["a"] * 200, "x.png")
    path.parent.mkdir(parents=True)
    path.write_bytes(png(0))
    with zipfile.ZipFile("x.zip", "w") as archive:
        archive.write(path)
    with pytest.raises(InputError, match="nested more than 64 deep"):
        ImageDataModule(source).samples  # noqa: B018


def test_a_very_long_cell_is_read_as_text_at_once():
    table = pd.DataFrame({"a": list(np.arange(20) / 7), "b": ["1" + " " * 60_000 + "x", *["5"] * 19]})
    table.to_csv("t.csv", index=False)
    with pytest.raises(InputError, match="in row 2 of column 'b' is not a number") as refusal:
        TableDataModule("t.csv").samples  # noqa: B018
    assert len(str(refusal.value)) < 300
