"""Transparency, bands, depth and palettes: from the user's files and arrays, through a model, and back."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import commands
from support.folders import read, save

import mmdgen
from mmdgen import InputError
from mmdgen.data import ArrayDataModule, ImageDataModule
from mmdgen.dataset import DataOptions
from mmdgen.images.codec import ImageCodec

pytestmark = pytest.mark.usefixtures("workdir")
QUICK = dict(commands.QUICK, batch_size=16, real_batch_size=16, config="bands", clusters=1)
ROWS, COLUMNS = np.mgrid[:16, :16]


def discs(count, seed=0):
    """The opacity of a disc, with a soft edge, anywhere near the middle."""
    x, y, radius = np.random.default_rng(seed).uniform([6, 6, 3], [9, 9, 5], (count, 3)).T[..., None, None]
    return (radius - np.hypot(ROWS - y, COLUMNS - x)).clip(0, 1)


def icons(folder, colour, hidden, count=12):
    for i, opacity in enumerate(discs(count)):
        pixels = np.where(opacity[..., None] > 0, colour, hidden)
        save(Path(folder) / f"{i}.png", Image.fromarray(np.dstack([pixels, 255 * opacity]).round().astype(np.uint8)))
    return folder


def masks(count, values):
    """A disc of one value on another, so that no value ever borders one in between."""
    chosen = np.random.default_rng(0).choice(values[1:], count)[:, None, None]
    return np.where(discs(count) > 0.5, chosen, values[0])


def five_bands(count):
    rng = np.random.default_rng(0)
    common = discs(count) + 0.3 * rng.normal(size=(count, 1, 1))
    own = [discs(count, seed) for seed in (1, 2)]
    bands = [common, common + own[0], own[0] - common, own[1], own[1] + 0.5 * common]
    return (np.stack(bands, -1) * [900, 3, 0.01, 20, 1] + [5000, 290, 0.5, -40, 10]).astype(np.float32)


def preset(data, **options):
    return data.default_preset(torch.device("cpu"), DataOptions(**options))


def test_white_icons_on_nothing_are_learned_and_have_no_fringe():
    icons("icons", (255, 255, 255), hidden=(255, 255, 255), count=150)
    assert preset(ImageDataModule("icons")) == "sprites"
    model = mmdgen.train("icons", **QUICK | {"steps": 150, "config": "images"})
    mmdgen.write_samples(model, "out/", 64, seed=0)
    pixels = np.stack([np.asarray(Image.open(path)) for path in Path("out").iterdir()]).astype(float)
    opacity = pixels[..., 3] / 255
    assert opacity.sum((1, 2)).mean() == pytest.approx(discs(150).sum((1, 2)).mean(), rel=0.15)
    assert (opacity[:, [0, -1]] == 0).mean() > 0.99
    assert (opacity[:, 7:9, 7:9] == 1).mean() > 0.7
    assert pixels[(opacity > 0.2) & (opacity < 0.8), :3].mean() > 235
    assert commands.mmdgen("sample", "runs/icons", "--out", "grid.png") == 0
    assert Image.open("grid.png").getpixel((0, 0))[3] == 0
    assert commands.mmdgen("sample", "runs/icons", "-n", 1, "--background", "blue", "--out", "one.png") == 0
    flat = np.asarray(Image.open("one.png"))
    assert (flat[0, 0].tolist(), flat[8, 8].min() > 235) == ([0, 0, 255], True)


@pytest.mark.parametrize("size", [None, 11])
def test_what_transparency_hides_counts_for_nothing(size):
    a, b = (read(icons(name, (200, 30, 30), hidden), size=size) for name, hidden in [("a", 0), ("b", (0, 255, 0))])
    np.testing.assert_array_equal(a.values, b.values)
    assert np.abs(a.values[a.values[..., 3] > 60][:, :3].astype(int) - (200, 30, 30)).max() <= 1
    deep = 257 * np.stack([np.asarray(Image.open(path)) for path in Path("b").iterdir()]).astype(np.uint16)
    values = ArrayDataModule(deep, size=size, alpha=True).prepared().samples.values
    assert np.abs(values[values[..., 3] > 15000][:, :3] / 257 - (200, 30, 30)).max() < 1


def test_a_background_gives_flat_pictures_and_the_model_remembers_it():
    icons("icons", (255, 255, 255), 0)
    assert commands.train("--data", "icons", "--background", "#336699", "--config", "images", "--steps", 1) == 0
    domain = mmdgen.load("runs/icons").domain
    assert domain.shape == [3, 16, 16]
    assert ImageDataModule("icons").prepared(domain).samples.values[0, 0, 0].tolist() == [0x33, 0x66, 0x99]
    assert commands.mmdgen("train", "--out", "runs/icons", "--steps", 2) == 0
    assert preset(ImageDataModule("icons"), background="red") == "layouts"
    with pytest.raises(InputError, match="Give a colour"):
        mmdgen.train("icons", background="plaid", out="other")


def test_one_logo_among_photographs_does_not_make_them_sprites():
    for i in range(5):
        save(Path(f"photos/{i}.png"))
    save(Path("photos/logo.png"), Image.new("RGBA", (16, 16), (0, 0, 0, 0)))
    assert read("photos").values[-1, 0, 0].tolist() == [255, 255, 255]
    assert read("photos", alpha=True).values[[0, -1], 0, 0, 3].tolist() == [255, 0]


@pytest.mark.parametrize("mode", ["RGBA", "RGB"])
def test_small_sprites_are_padded_at_their_own_scale(mode):
    rng, drawn = np.random.default_rng(0), []
    for i in range(150):
        height, width = (30, 19) if i == 149 else rng.integers([20, 12], [25, 16])
        drawn.append(np.dstack([rng.integers(1, 256, (height, width, 3)), np.full((height, width), 255)]))
        drawn[-1][[0, -1]] = drawn[-1][:, [0, -1]] = 0
        save(Path(f"sprites/{i:03d}.png"), Image.fromarray(drawn[-1].astype(np.uint8)).convert(mode))
    data = ImageDataModule("sprites").prepared()
    assert data.summary().endswith("images of 19x30 (149 padded)")
    for own, padded in zip(drawn, data.samples.values):
        np.testing.assert_array_equal(padded[padded.any(2)], own[own.any(2)][:, : len(mode)])


def test_a_wide_transparent_picture_is_not_cropped():
    for i in range(4):
        picture = Image.new("RGBA", (200 + 9 * i, 100), (255, 0, 0, 255 - i))
        picture.paste((0, 0, 255, 200), (0, 0, 30, 100))
        save(Path(f"wide/{i}.png"), picture)
    first = read("wide").values[0]
    assert (first[16, 0].tolist(), first[0, 16, 3]) == ([0, 0, 255, 200], 0)


def test_a_fourth_band_is_opacity_only_if_someone_says_so():
    values = np.random.default_rng(0).integers(
        [100, 100, 100, 9000], [900, 900, 900, 30000], (20, 16, 16, 4), np.uint16
    )
    data = ArrayDataModule(values).prepared()
    assert "--alpha true" in data.samples.notes[0]
    np.testing.assert_array_equal(
        data.domain.codec.to_array(data.domain.codec.decode(data.rows(np.arange(20)))), values
    )
    assert preset(ArrayDataModule(values), alpha=True) == "sprites"
    for folder, extra in [("infrared", 0), ("clear", 2)]:
        Path(folder).mkdir()
        for i, picture in enumerate(values):
            tifffile.imwrite(f"{folder}/{i:02d}.tif", picture, photometric="rgb", extrasamples=[extra])
    assert [read("infrared").alpha, read("clear").alpha, read("clear", alpha=False).alpha] == [False, True, False]
    np.testing.assert_array_equal(read("clear", alpha=False).values, values)
    with pytest.raises(InputError, match=r"has 4 band\(s\), but the model makes 3"):
        mmdgen.train(values, init="cifar10", **QUICK)
    with pytest.raises(InputError, match="none of which can be opacity"):
        mmdgen.train(values[..., :3], alpha=True, **QUICK)


def test_five_bands_come_back_with_their_means_spreads_and_correlations():
    real = five_bands(400)
    assert preset(ArrayDataModule(real)) == "bands"
    model = mmdgen.train(real, steps=200, clusters=1, progress=False)
    made, real = (x.reshape(-1, 5).astype(float) for x in (model.as_array(model.sample(2000, seed=0)), real))
    np.testing.assert_allclose((made.mean(0) - real.mean(0)) / real.std(0), 0, atol=0.05)
    np.testing.assert_allclose(made.std(0), real.std(0), rtol=0.05)
    np.testing.assert_allclose(np.corrcoef(made.T), np.corrcoef(real.T), atol=0.05)
    made = model.as_array(model.sample(500, seed=0))[..., 3]
    np.testing.assert_allclose(
        made.mean(0), five_bands(400)[..., 3].mean(0), atol=3
    )  # of a range of 20, which takes training


@given(
    bands=st.integers(1, 12),
    dtype=st.sampled_from(["uint8", "uint16", "int16", "int32", "float32"]),
    first=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_array_survives_its_codec_and_the_codecs_header(bands, dtype, first, seed):
    rng = np.random.default_rng(seed)
    scales = rng.uniform(0.05, 1, bands) * (255 if dtype == "uint8" else 30000)
    values = (rng.random((6, 16, 20, bands)) * scales - (5 if dtype[0] != "u" else 0)).astype(dtype)
    values = np.moveaxis(values, 3, 1) if first else values
    data = ArrayDataModule(values).prepared()
    codec = ImageCodec.from_header(data.domain.codec.as_header())
    codec.check([])
    back = codec.to_array(codec.decode(data.rows(np.arange(6))))
    assert back.dtype == dtype
    np.testing.assert_allclose(back, values, atol=0.01)


def test_a_hot_pixel_does_not_squeeze_a_band():
    values = five_bands(300)
    values[7, 3, 3, 1] = 65535
    assert ArrayDataModule(values).rows(np.arange(300))[:, 1].std() > 0.05


WRITERS = {
    "16-bit grey": (1, "uint16", ".png", lambda path, x: Image.fromarray(x[..., 0]).save(path)),
    "16-bit colour": (3, "uint16", ".png", lambda path, x: path.write_bytes(imagecodecs.png_encode(x))),
    "as tifffile saves six bands": (6, "uint16", ".tif", tifffile.imwrite),
    "kelvin": (1, "float32", ".tif", lambda path, x: tifffile.imwrite(path, x[..., 0])),
    "three pages": (3, "uint16", ".tif", lambda path, x: tifffile.imwrite(path, x.transpose(2, 0, 1), photometric=1)),
    "two pages of bytes": (
        2,
        "uint8",
        ".tif",
        lambda path, x: Image.fromarray(x[..., 0]).save(
            path, save_all=True, append_images=[Image.fromarray(x[..., 1])]
        ),
    ),
    "five bands": (5, "int16", ".tif", lambda path, x: tifffile.imwrite(path, x, photometric=1, planarconfig="contig")),
}


@pytest.mark.parametrize("name", WRITERS)
def test_files_are_read_whole_and_come_back_in_their_own_form(name):
    bands, dtype, ending, write = WRITERS[name]
    values = (np.random.default_rng(0).uniform(20, 250, (10, 12, 16, bands)) * (1 if dtype == "uint8" else 9)).astype(
        dtype
    )
    Path("in").mkdir()
    for i, picture in enumerate(values):
        write(Path(f"in/{i}{ending}"), picture)
    np.testing.assert_array_equal(read("in").pixels, values)
    model = mmdgen.train("in", **QUICK)
    assert mmdgen.train("in", **QUICK | {"steps": 2}).domain.codec.moments == model.domain.codec.moments
    mmdgen.write_samples(model, "out/", 5, seed=0)
    back = read("out")
    np.testing.assert_array_equal(back.values, model.as_array(model.sample(5, seed=0)))
    assert (back.values.dtype, back.stored_as) == (dtype, read("in").stored_as)
    assert values.min() <= back.values.min() < back.values.max() <= values.max()
    assert mmdgen.write_samples(model, "grid.png") == 64


def test_a_file_with_other_bands_than_the_rest_is_named():
    Path("in").mkdir()
    for i, picture in enumerate(five_bands(4)):
        tifffile.imwrite(f"in/{i}.tif", picture[..., : 4 if i == 2 else 5], photometric=1, planarconfig="contig")
    assert read("in").notes[1] == "  2.tif: it has 4 band(s) of float32, where the others have 5 band(s) of float32"


def test_an_array_of_16_bits_goes_into_a_folder_with_16():
    model = mmdgen.train(np.random.default_rng(0).integers(300, 4000, (10, 8, 8), np.uint16), **QUICK)
    mmdgen.write_samples(model, "one.png", 1, seed=0)
    np.testing.assert_array_equal(Image.open("one.png"), model.as_array(model.sample(1, seed=0))[0])


def test_masks_get_only_their_values_and_none_between_two_others():
    real = masks(400, [0, 1, 2, 4]).astype(np.uint8)
    assert preset(ArrayDataModule(real)) == "bands"
    model = mmdgen.train(real, steps=250, progress=False)
    made = model.as_array(model.sample(200, seed=0))
    assert np.unique(made).tolist() == [0, 1, 2, 4]
    assert (made > 0).mean() == pytest.approx((real > 0).mean(), rel=0.2)
    assert np.mean([np.bincount(each[each > 0]).max() / (each > 0).sum() for each in made]) > 0.85
    mmdgen.write_samples(model, "out/", 3, seed=0)
    np.testing.assert_array_equal(Image.open("out/000002.png"), made[2])
    assert len(model.picture().getcolors()) == 5  # and the white between them
    with pytest.raises(InputError, match="values that those lack"):
        mmdgen.train(masks(20, [0, 1, 3]).astype(np.uint8), init=model, **QUICK)


@pytest.mark.parametrize("source", ["array", "folder"])
def test_masks_are_resized_without_new_values(source):
    large = masks(20, [0, 10, 20, 40]).astype(np.uint8).repeat(7, 1).repeat(7, 2)
    for i, mask in enumerate(large):
        save(Path(f"masks/{i}.png"), Image.fromarray(mask))
    kind, given = (ArrayDataModule, large) if source == "array" else (ImageDataModule, "masks")
    assert np.unique(kind(given).prepared().samples.values).tolist() == [0, 10, 20, 40]
    assert len(np.unique(kind(given, palette=False).prepared().samples.values)) > 10


def test_pixel_art_keeps_its_colours_and_its_hard_edge():
    rng = np.random.default_rng(0)
    colours = np.vstack([np.zeros(4), np.c_[rng.integers(256, size=(40, 3)), np.full(40, 255)]]).astype(np.uint8)
    for i, places in enumerate(rng.integers(1, 41, (12, 16, 16)) * (discs(12) > 0.5)):
        save(Path(f"art/{i}.png"), Image.fromarray(colours[places]))
    model = mmdgen.train("art", **QUICK)
    made = model.as_array(model.sample(20, seed=0)).reshape(-1, 4)
    assert len(found := set(map(bytes, made))) > 3 and found <= set(map(bytes, colours))
    latents = torch.randn(2, model.latent_dim, requires_grad=True)
    assert torch.autograd.grad(model(latents).sum(), latents)[0].abs().sum() > 0


def test_a_mask_beside_other_bands_keeps_its_values():
    values = np.concatenate([five_bands(12)[..., :3], masks(12, [0.1, 0.7, 2.5])[..., None]], -1, dtype=np.float32)
    model = mmdgen.train(values, size=12, **QUICK)
    made = model.as_array(model.sample(20, seed=0))
    assert set(np.unique(made[..., 3])) <= set(np.unique(values[..., 3]))
    assert len(np.unique(made[..., 0])) > 1000


@pytest.mark.parametrize(
    "change",
    [
        {"band_ranges": [[0, 1]]},
        {"band_ranges": [[1, 1]] * 3},
        {"stored_as": "../x"},
        {"palettes": [{"bands": [3], "values": [[0]]}]},
        {"palettes": [{"bands": [0], "values": [[0, 1]]}]},
        {"palettes": [{"bands": [0], "values": [[0]]}] * 99},
        {"palettes": [{"bands": [0, 1, 2], "values": [[0, 0, 0]], "one_hot": True}]},
    ],
)
def test_a_header_that_contradicts_itself_is_refused(change):
    with pytest.raises(ValueError, match="contradicts"):
        ImageCodec.from_header(ImageCodec([3, 8, 8], [8, 8, 3], "uint8").as_header() | change).check([])


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_files_that_call_their_fourth_band_opacity_train_either_way(dtype):
    values = np.random.default_rng(0).integers(9, 200, (6, 8, 8, 4)).astype(dtype)
    Path("in").mkdir()
    for i, picture in enumerate(values):
        tifffile.imwrite(f"in/{i}.tif", picture)
    assert "--alpha false" in read("in").notes[0]
    assert mmdgen.train("in", out="clear", **QUICK).domain.codec.alpha
    model = mmdgen.train("in", alpha=False, **QUICK)
    np.testing.assert_array_equal(ImageDataModule("in").prepared(model.domain).samples.values, values)


def test_missing_data_is_never_learned_as_a_value():
    heights = np.random.default_rng(0).integers(200, 1000, (20, 8, 8)).astype(np.int16)
    model = mmdgen.train(heights.copy(), **QUICK)
    heights[::10, :2] = -32768
    for start in None, model:
        with pytest.raises(InputError, match="-32768, far below"):
            mmdgen.train(heights, init=start, **QUICK | {"out": "other"})
    Path("in").mkdir()
    for i, picture in enumerate(heights):
        tifffile.imwrite(f"in/{i}.tif", picture, extratags=[(42113, "s", 0, "-32768")])
    assert (len(read("in").values), read("in").values.min() >= 200) == (18, True)


def test_patchy_masks_are_categories_and_shades_are_not_unless_the_user_says_so():
    rng = np.random.default_rng(0)
    patchy = rng.choice([11, 21, 24, 42, 52, 71, 90], (30, 8, 8)).repeat(2, 1).repeat(2, 2)
    shades = 20 * ((COLUMNS + rng.integers(4, size=(30, 1, 1))) // 2)
    found = [
        ArrayDataModule(x, palette=said).domain.shape[0] for x, said in [(patchy, None), (shades, None), (shades, True)]
    ]
    assert found == [7, 1, 10]


def test_indexed_masks_come_back_with_their_indices():
    table = np.random.default_rng(0).integers(256, size=3 * 9).tolist()
    for i, mask in enumerate(masks(12, [0, 3, 8]).astype(np.uint8)):
        (picture := Image.fromarray(mask)).putpalette(table)
        save(Path(f"in/{i}.png"), picture)
    mmdgen.write_samples(mmdgen.train("in", **QUICK), "one.png", 1)
    assert set(np.unique(Image.open("one.png"))) == {0, 3, 8}
    assert Image.open("one.png").getpalette() == table


def test_data_in_other_units_than_the_models_is_not_scored():
    model = mmdgen.train(five_bands(12), **QUICK)
    with pytest.raises(InputError, match="hardly overlap"):
        mmdgen.evaluate(model, 100 * five_bands(12))
