from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import commands
from support.commands import QUICK
from support.data import PEOPLE, pairs
from support.training import flow, trainer
from torch.utils.data import DataLoader, TensorDataset

import mmdgen
from mmdgen import InputError
from mmdgen.data import ArrayDataModule, ImageDataModule
from mmdgen.dataset import DataOptions
from mmdgen.nets import MLP
from mmdgen.training import FlowModule

pytestmark = pytest.mark.usefixtures("workdir")


def trial(count=600):
    rng = np.random.default_rng(0)
    given = pd.DataFrame({"dose": rng.uniform(0, 2, count).round(3), "drug": rng.choice(["a", "b=c"], count)})
    return given.dose.to_numpy() + 10 * (given.drug == "a").to_numpy() + 0.1 * rng.standard_normal(count), given


@pytest.mark.plots
@pytest.mark.parametrize("shape", [(300, 1), (300, 8, 8)])
def test_the_command_trains_resumes_samples_and_scores_pairs(shape, hub, capsys):
    rng = np.random.default_rng(0)
    np.savez("pairs.npz", x=rng.random(shape), conditions=rng.random((300, 3)))
    for steps in (2, 4):
        assert commands.train("--data", "pairs.npz", "--steps", steps) == 0
    assert "given 3 conditions" in capsys.readouterr().out
    assert commands.mmdgen("sample", "runs/pairs", "--condition", 0.1, -0.1, 0.3, "--out", "a.npy") == 0
    assert commands.mmdgen("sample", "runs/pairs", "--out", "b.npy") == 2
    assert not Path("b.npy").exists()
    assert commands.mmdgen("eval", "runs/pairs", "--data", "pairs.npz", "--network", "test_resnet") == 0
    assert "coverage of 90% intervals" in capsys.readouterr().out


@pytest.mark.parametrize("data", ["x.npy", "x.csv"])
def test_conditions_come_from_a_file_and_are_given_by_name_or_in_a_file(data, capsys):
    x, given = trial()
    np.save("x.npy", x)
    pd.DataFrame({"effect": x}).to_csv("x.csv", index=False)
    given.to_csv("c.csv")  # with pandas' index
    assert commands.train("--data", data, "--conditions", "c.csv", "--steps", 1) == 0
    assert "given 2 conditions; preset conditions" in capsys.readouterr().out

    def sample(*condition):
        assert commands.mmdgen("sample", "runs/x", "-n", 200, "--out", "out.csv", "--condition", *condition) == 0
        return pd.read_csv("out.csv").to_numpy().reshape(-1, 200).mean(1).tolist()

    assert sample("drug=b=c", "dose=1.5") == sample(1.5, "b=c") == pytest.approx([1.5], abs=0.1)
    Path("new.csv").write_text("drug,note,dose\na,first,0.5\nb=c,second,1\n")
    assert sample("new.csv") == pytest.approx([10.5, 1], abs=0.1)
    sample(50, "a")
    assert capsys.readouterr().err.count("far outside the training data: the condition 'dose' is 50") == 1
    assert commands.mmdgen("eval", "runs/x", "--data", data, "--conditions", "c.csv") == 0
    assert "as they should" in capsys.readouterr().out
    given.assign(drug=given.drug.str.upper()).to_csv("c.csv")
    assert commands.mmdgen("train", "--out", "runs/x", "--steps", 2) == 2
    assert "other data" in capsys.readouterr().err


def test_a_pair_of_dataframes_gives_a_table_for_a_condition():
    x, given = trial()
    model = mmdgen.train((pd.DataFrame({"effect": x}), given), **QUICK)
    assert model.sample_table(600, seed=0, condition=given).effect.to_numpy() == pytest.approx(x, abs=0.7)


def test_pictures_are_matched_to_their_conditions_by_file_name():
    Path("pictures").mkdir()
    for level in range(30):
        Image.new("L", (8, 8), 8 * level).save(f"pictures/{level}.png")
    rows = pd.DataFrame({"file": [f"{level}.png" for level in range(30)], "level": np.arange(30) / 2})
    rows.sample(frac=1, random_state=0).to_csv("c.csv", index=False)
    samples = ImageDataModule("pictures").read_samples(DataOptions(conditions="c.csv"))
    assert samples.conditions.to_dict("list") == {"level": (samples.values[:, 0, 0] / 16).tolist()}
    rows[1:].to_csv("c.csv", index=False)
    with pytest.raises(InputError, match="no row for 1 of 30 files, such as '0"):
        ImageDataModule("pictures").read_samples(DataOptions(conditions="c.csv"))


def test_whole_numbers_that_may_be_ages_are_asked_about():
    rng = np.random.default_rng(0)
    x, ages = rng.standard_normal(600), rng.integers(18, 78, 600)
    for doubtful in (ages, ages - 18, ages.astype(float)):
        with pytest.raises(InputError, match="a quantity, such as ages, or classes"):
            mmdgen.train((x, doubtful), **QUICK)
    data = ArrayDataModule(x, conditions=ages).prepared()
    assert len(data.partition.train) + len(data.partition.held_out) == 600
    assert len(mmdgen.train((x, np.arange(600) % 30), **QUICK).domain.classes) == 30


def test_fractions_are_conditions_and_never_classes_or_dropped():
    x, c = pairs(300)
    domain = ArrayDataModule(x, labels=c, conditional=True).domain
    assert (domain.classes, domain.conditions.width) == ([], 1)
    with pytest.raises(InputError, match="batches have conditions"):
        trainer(max_steps=1).fit(FlowModule(MLP(1), flow()), DataLoader(TensorDataset(*map(torch.tensor, (x, c))), 50))


def test_a_shared_model_holds_no_name_rare_level_or_outlier_of_its_conditions():
    x, given = trial()
    given["patient"] = [PEOPLE["names"](i // 6) for i in range(600)]
    given.loc[:5, ["drug", "dose"]] = "Zolgensma", 98765.0  # six visits of one person
    mmdgen.train((x, given), out="run", **QUICK)
    shared = Path("run/generator.safetensors").read_bytes() + Path("run/README.md").read_bytes()
    assert [secret for secret in (b"Haddad", b"Zolgensma", b"98765") if secret in shared] == []
    assert mmdgen.load("run").domain.conditions.columns[0].limits[1] < 3


def test_pandas_objects_in_two_orders_are_refused():
    frame = pd.DataFrame(np.random.default_rng(0).random((50, 2)), columns=["x", "c"])
    with pytest.raises(InputError, match="paired by position"):
        mmdgen.train((frame.x[::-1], frame[["c"]]))
