import io
import struct
import threading
import tracemalloc
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from mmdgen import InputError
from mmdgen.data import ImageDataModule

pytestmark = pytest.mark.usefixtures("workdir")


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
        notes, peak = ImageDataModule("x.zip").prepared().samples.notes, tracemalloc.get_traced_memory()[1]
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
        ImageDataModule(source).prepared().samples  # noqa: B018


def archive_of(names):
    with zipfile.ZipFile("x.zip", "w") as archive:
        for i, name in enumerate(names):
            Image.new("L", (8, 8), i % 256).save(file := io.BytesIO(), "PNG")
            archive.writestr(name, file.getvalue())


@pytest.mark.parametrize("stored", ["café".encode(), "caféx".encode("cp437")])
def test_names_in_an_archive_that_does_not_say_how_they_are_written(stored):
    archive_of([f"{folder}/{i}.png" for folder in ("12345", "tea") for i in range(2)])
    Path("x.zip").write_bytes(Path("x.zip").read_bytes().replace(b"12345/", stored + b"/"))
    assert ImageDataModule("x.zip").prepared().samples.classes[0].removesuffix("x") == "café"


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
    assert len(ImageDataModule("x.zip").prepared().samples.values) == 400
