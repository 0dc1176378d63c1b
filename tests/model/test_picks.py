from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageSequence
from support import commands
from support.data import shop

import mmdgen
from mmdgen import InputError

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.fixture(scope="module")
def clothes():
    return mmdgen.load("fashion-mnist")


def sample(*arguments):
    return commands.mmdgen("sample", "fashion-mnist", *arguments)


def distances(a, b):
    return (a - b).flatten(1).norm(dim=1)


@pytest.mark.parametrize("options", [{}, {"label": "Bag", "truncation": 0.5}, {"label": ["Bag", "Coat", 1]}])
def test_picks_are_those_samples_of_that_seed_in_that_order(clothes, options):
    expected = clothes.sample(301, seed=9, **options)[[31, 300, 4, 31]]
    torch.testing.assert_close(clothes.pick([31, 300, 4, 31], seed=9, **options).samples(), expected)
    assert clothes.pick(10**15, **options).samples().shape == (1, 1, 28, 28)


def test_one_picked_sample_is_written_as_it_is(clothes):
    assert sample("--seed", 9, "--pick", "31", "--out", "one.png") == 0
    np.testing.assert_allclose(Image.open("one.png"), 255 * clothes.sample(32, seed=9)[31, 0], atol=0.51)
    assert sample("--seed", 9, "--pick", "31,4", "7", "--out", "three.npz") == 0
    np.testing.assert_allclose(
        np.load("three.npz")["samples"], 255 * clothes.sample(32, seed=9)[[31, 4, 7], 0], atol=0.51
    )


def test_variations_go_from_the_same_to_unrelated_and_keep_their_class_meanwhile(clothes):
    picks = clothes.pick(range(20))
    originals, names = picks.samples().repeat_interleave(12, 0), np.repeat(clothes.classes_of(picks.inputs()), 12)
    varied = {strength: picks.vary(strength) for strength in (0, 0.3, 1)}
    same, near, far = (distances(each.samples(), originals).mean() for each in varied.values())
    unrelated = distances(clothes.sample(240, seed=5), originals).mean()
    assert same < 1e-4 < 0.03 * unrelated < near < 0.3 * unrelated < 0.9 * unrelated < far
    assert clothes.classes_of(varied[0.3].inputs()) == names.tolist()
    assert (clothes.classes_of(varied[1].inputs()) == names).mean() < 0.3
    assert set(clothes.classes_of(clothes.pick(0, label="Bag").vary(1).inputs())) == {"Bag"}
    assert varied[0.3].latents[:, :-1].std() == pytest.approx(1, abs=0.06)
    assert torch.equal(picks[3].vary(0.3, 5).latents, picks[3].vary(0.3, 9).latents[:5])


@pytest.mark.parametrize(
    "name, numbers", [("fashion-mnist", [1, 2, 3]), ("fashion-mnist", [5, 9]), ("ring", [0, 1, 2])]
)
def test_a_walk_passes_through_its_picks_with_no_jump(name, numbers):
    picks = mmdgen.load(name).pick(numbers)
    frames = picks.walk(48).samples()
    steps, gaps = distances(frames, frames.roll(1, 0)), torch.cdist(picks.samples().flatten(1), frames.flatten(1))
    assert len(frames) == 48
    assert steps.max() < 2 * steps.median()
    assert gaps.amin(1).max() < 0.02
    assert gaps.argmin(1).tolist() == sorted(gaps.argmin(1).tolist())


@pytest.mark.parametrize("ending", [".gif", ".webp", ".mp4"])
@pytest.mark.parametrize("chosen", [("--pick", "1,2,3"), ("-n", 4, "--class", "Bag", "--class", "Coat")])
def test_a_walk_is_written_in_each_format(ending, chosen, clothes):
    assert sample(*chosen, "--frames", 10, "--out", f"w{ending}") == 0
    if ending == ".mp4":
        with av.open("w.mp4") as video:
            frames = [frame.to_image() for frame in video.decode(video=0)]
    else:
        frames = [frame.copy() for frame in ImageSequence.Iterator(Image.open(f"w{ending}"))]
    assert len(frames) == 10
    if "--pick" in chosen:
        shown = np.stack([frame.convert("L").resize((28, 28), Image.Resampling.BOX) for frame in frames])
        assert np.abs(shown - 255 * clothes.pick([1, 2, 3]).walk(10).samples()[:, 0].numpy()).mean() < 3


def test_like_finds_the_models_own_sample_and_comes_near_another_picture(clothes):
    own = clothes.sample(1, seed=123)
    assert sample("--seed", 123, "-n", 1, "--out", "own.png") == 0
    assert sample("--like", "own.png", "--out", "found.npy") == 0
    assert np.abs(np.load("found.npy") / 255 - own[0].numpy()).mean() < 0.015
    other = torch.zeros(1, 28, 28)
    other[:, 8:24, 3:25] = 0.6
    found = clothes.like(other, label="Bag")
    assert distances(found.samples(), other) < 0.8 * distances(clothes.sample(500, seed=0), other).min()
    assert clothes.classes_of(found.vary(0.3).inputs()) == ["Bag"] * 12
    assert all(parameter.requires_grad and parameter.grad is None for parameter in clothes.parameters())


def test_each_class_gets_its_share_and_its_subfolder(clothes):
    assert sample("--per_class", 3, "--out", "all/") == 0
    assert sorted(path.name for path in Path("all").iterdir()) == sorted(
        n.replace("/", "_") for n in clothes.domain.classes
    )
    bags = np.stack([Image.open(path) for path in sorted(Path("all/Bag").iterdir())])
    np.testing.assert_allclose(bags, 255 * clothes.sample_per_class(3, seed=0)["Bag"][:, 0], atol=0.51)
    assert sample("--class", "Bag", "--class", "coat", "-n", 4, "--out", "two.npz") == 0
    assert np.load("two.npz")["labels"].tolist() == ["Bag", "Coat"] * 2


def test_a_classs_name_cannot_lead_out_of_the_folder(grain_model, workdir):
    from dataclasses import replace

    grain_model.domain = replace(
        grain_model.domain, classes=["../up", "..", "/tmp/x", "__", "_.", "NUL"], label_weights=[1 / 6] * 6
    )
    grain_model.generator.classes = torch.nn.Embedding(6, 16)
    mmdgen.write_samples(grain_model, "deep/out/", per_class=1)
    written = list(workdir.rglob("*.png"))
    assert {path.parent.parent for path in written} == {workdir / "deep/out"}
    assert len({path.parent for path in written}) == 6


def test_overwriting_a_folder_removes_earlier_samples_and_nothing_else(capsys):
    assert sample("--per_class", 1, "--out", "out/") == 0
    assert sample("-n", 10, "--out", "out/", "--overwrite") == 0
    Image.new("L", (9, 9)).save("out/000008.png")  # the user has edited this one
    Path("out/notes.txt").write_text("mine")
    assert sample("-n", 4, "--out", "out/", "--overwrite") == 0
    expected = [f"{i:06d}.png" for i in (0, 1, 2, 3, 8)]
    assert sorted(path.name for path in Path("out").iterdir()) == [*expected, "notes.txt"]
    assert "such as 000008.png" in capsys.readouterr().err


def test_a_numbered_grid_differs_only_in_its_corners():
    assert sample("-n", 4, "--out", "plain.png") == sample("-n", 4, "--numbers", "--out", "numbered.png") == 0
    changed = np.not_equal(Image.open("plain.png"), Image.open("numbered.png")).reshape(2, 120, 2, 120)
    assert changed[:, :40, :, :40].any((1, 3)).all()
    assert not changed[:, 40:].any()


def test_rows_of_a_table_are_picked_and_varied():
    model = mmdgen.train(shop(), label_column="member", steps=1, out="run", progress=False)
    assert commands.mmdgen("sample", "run", "-n", 9, "--out", "all.csv") == 0
    assert commands.mmdgen("sample", "run", "--pick", "7,2", "--out", "two.csv") == 0
    pd.testing.assert_frame_equal(
        pd.read_csv("two.csv"), pd.read_csv("all.csv").iloc[[7, 2]].reset_index(drop=True), check_dtype=False
    )
    assert len(model.frame_of(model.pick(7).vary(0.3)).drop_duplicates()) > 6
    assert commands.mmdgen("sample", "run", "--per_class", 5, "--out", "even.csv") == 0
    assert set(pd.read_csv("even.csv").member.value_counts()) == {5}
    with pytest.raises(InputError, match="nothing between"):
        model.pick([1, 2]).walk()


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("--pick 1.5", "numbers of samples"),
        ("--pick -1", "numbers of samples"),
        ("--pick 1 -n 5", "Give --vary too"),
        ("--vary 0.3", "needs a sample"),
        ("--pick 1 --vary 2", "from 0 to 1"),
        ("--pick 1 --vary 0.3 -n 999999999", "at most"),
        ("--pick 1 --frames 9", "at least 2 samples"),
        ("--pick 1,2 --frames 999999", "2,000"),
        ("--frames 9 --out a.png", "need picks"),
        ("--like absent.png", "cannot be read"),
        ("--like a.png --pick 1", "takes no --pick"),
        ("--per_class 2 -n 2", "not both"),
        ("--per_class 0", "at least 1"),
        ("--numbers --out a.npy", "only on a grid"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused_and_writes_nothing(arguments, message, capsys, workdir):
    assert sample(*arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(workdir.iterdir())


def test_guidance_moves_samples_away_from_the_other_classes(clothes):
    means = torch.stack([x.mean(0) for x in clothes.sample_per_class(100, seed=1).values()])
    towards = means[6] - means.mean(0)
    plain, guided = (clothes.sample(300, seed=0, label=6, guidance=g) for g in (0, 1))
    assert ((guided - plain).mean(0) * towards).sum() > 0.1 * towards.square().sum()
    torch.testing.assert_close(clothes.pick([7, 2], label=6, guidance=1).samples(), guided[[7, 2]])
    assert clothes.classes_of(clothes.inputs(50, 0, guidance=3)) == clothes.classes_of(clothes.inputs(50, 0))
    assert (
        sample("--class", 6, "--guidance", 1, "-n", 3, "--out", "a.npy")
        == sample("--guidance", 1, "-n", 2, "--frames", 3)
        == 0
    )
    np.testing.assert_allclose(np.load("a.npy"), 255 * guided[:3, 0], atol=0.51)
    assert commands.mmdgen("sample", "ring", "--guidance", 1) == sample("--guidance", -1) == 2
