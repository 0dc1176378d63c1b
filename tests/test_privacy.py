"""What a shared model holds. Each test tries to get a secret out."""

import copy
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from support import commands
from support.data import PEOPLE, staff

import mmdgen
from mmdgen import InputError
from mmdgen.data import ArrayDataModule, TableDataModule

pytestmark = pytest.mark.usefixtures("workdir")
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
    text += model.sample_table(3000, seed=0).to_csv() if hasattr(model, "sample_table") else ""
    numbers = [
        numbers_in(json.loads(header)["domain"]),
        numbers_in(json.loads(header)["generator"]["args"].get("layout")),
        model.sample(3000, seed=0).flatten(),
        *cluster_quantiles(model),
    ]
    return text, np.concatenate(numbers), model


def cluster_quantiles(model):
    """Those among the weights, for each column, turned back into the data's units."""
    codec, slot, found = model.domain.codec, 0, []
    for marginal in codec.marginals if hasattr(model.generator, "knots") else ():
        seen = model.generator.knots[:, slot].double().flatten().numpy() * codec.scale[slot] + codec.mean[slot]
        found.append(np.interp(seen, marginal.encoded, marginal.values) if marginal.encoded else seen)
        slot += marginal.slots
    return found


def holds(numbers, values, within=1e-9):
    return bool(np.isclose(np.asarray(values)[:, None], np.unique(numbers), rtol=within, atol=0).any())


@settings(max_examples=15, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([18, 45, 200, 1000]),
    st.integers(1, 4),
    st.sampled_from([1, 2, 6]),
    st.booleans(),
    st.sampled_from(["chain", "tables"]),
    st.randoms(),
)
def test_values_planted_in_fewer_than_five_records_are_nowhere(count, planted, saved, labelled, config, random):
    rng = np.random.default_rng(random.getrandbits(32))
    table = staff(count, rng).assign(ward=np.arange(count) % 2, bonus=np.nan, debt=0.0, dx="cold")
    rows = rng.choice(count, planted, replace=False)
    table.loc[rows, ["salary", "bonus", "debt", "dx"]] = 9_000_556, SECRET, -SECRET, "Leprosy"
    table["ward"] = table.ward.map({0: "north", 1: "south"}).mask(table.dx == "Leprosy", "Isolation")
    labels = {"label_column": "ward", "smallest_class": 1} if labelled else {}
    text, numbers, _ = shared(pd.concat([table] * saved), config=config, **labels)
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
def test_a_few_far_salaries_leave_no_trace_and_many_only_their_means(rich, as_array):
    rng = np.random.default_rng(0)
    table = staff(1000, rng).round()
    table.loc[: rich - 1, "salary"] = (9e6 + 1000 * rng.standard_normal(rich)).round()
    _, numbers, model = shared(table[["age", "salary"]].to_numpy() if as_array else table)
    header = numbers_in([model.domain.as_header(), model.generator.init_args])
    assert not holds(header, table.salary[:rich])
    assert (np.nanmax(numbers) > 100_000) == (rich == 30)


@pytest.mark.parametrize("count", [5, 9, 18, 60])
def test_a_small_table_gives_away_none_of_its_values(count):
    table = pd.DataFrame(np.random.default_rng(count).lognormal(10, 1, (count, 6)))
    _, numbers, model = shared(table)
    assert not holds(numbers, table.to_numpy().ravel())
    assert (model.sample_table(100, seed=0).std() > 0.02 * table.median()).all()


def test_a_table_of_under_five_different_rows_is_refused():
    table = pd.DataFrame(np.random.default_rng(0).random((4, 3)))
    for data in (table, pd.concat([table] * 3), table.to_numpy()):
        with pytest.raises(InputError, match="4 different rows"):
            mmdgen.train(data, steps=1)


def test_a_clusters_quantiles_show_no_value_that_is_rare_in_it():
    rng = np.random.default_rng(0)
    points = rng.standard_normal((1000, 40))
    points[:, 0] = np.where(rng.random(1000) < 0.08, rng.uniform(1, 2, 1000), 0)  # a few in each cluster
    _, _, model = shared(ArrayDataModule(points, np.arange(1000) % 25, conditional=True))
    quantiles = cluster_quantiles(model)[0].reshape(25, -1)
    few = np.bincount(np.arange(1000) % 25, points[:, 0] > 0) < 4
    assert few.any()
    assert np.abs(quantiles[few]).max() < 1e-4


def test_a_table_and_an_array_get_the_same_number_of_clusters():
    points = np.random.default_rng(0).standard_normal((1000, 40))
    counts = [len(shared(data, config="tables")[2].domain.label_weights) for data in (points, pd.DataFrame(points))]
    assert counts == [5, 5]


def test_every_cluster_has_five_records_however_often_they_were_saved():
    points = np.random.default_rng(0).standard_normal((60, 3))
    model = shared(np.repeat(points, 15, 0), allow_copies=True)[2]
    assert min(weight for weight in model.domain.label_weights if weight) >= 5 / 60


@pytest.mark.parametrize("size", [1, 6])
def test_a_class_that_is_left_out_is_not_named_and_the_run_resumes(size, capsys):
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


@pytest.mark.parametrize("people", [15, 100])
def test_a_persons_visits_count_as_one_record(people):
    rng, who = np.random.default_rng(0), np.arange(800) % people
    salary = rng.lognormal(10, 1, 100).round(2)
    table = staff(800, rng).assign(salary=salary[who], dx=np.where(who < 2, "Leprosy", "cold"), patient=who + 500)
    table = table.assign(contact=[PEOPLE["emails"](i) for i in who], phone_number=[f"555-01{i:02d}" for i in who])
    table = table.rename(columns={"patient": "patient_id"} if people < 20 else {})
    assert f"800 rows make {people} records" in TableDataModule(table).prepared().samples.notes[-1]
    text, _, model = shared(table)
    assert list(model.sample_table(1)) == ["town", "age", "salary", "dx"]
    assert not any(word in text for word in ("Leprosy", "example.org", "555-01"))
    assert not holds(numbers_in([model.domain.as_header(), model.generator.init_args]), salary)


def test_a_chains_bins_and_remainders_hold_no_rare_value_and_no_second_set_of_averages():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"before": rng.lognormal(10, 1, 1000)})
    table["after"] = table.before + (raises := rng.normal(500, 50, 1000))
    table.loc[:2, "after"] += SECRET
    _, numbers, model = shared(table)
    links = model.generator.layout.links
    assert links[1].is_anchored
    assert not holds(numbers, [*table.to_numpy().ravel(), *raises], within=1e-12)
    assert max(links[1].binnings[1].values) < 1000
    further = mmdgen.train(table[1:], init=model, steps=1, progress=False)
    for each in (model, further):
        assert [link.binnings[0].values for link in links] == [
            marginal.values for marginal in each.domain.codec.marginals
        ]


def test_no_network_in_a_chains_file_knows_the_rows_by_heart():
    table = pd.DataFrame(np.random.default_rng(0).integers(8, size=(150, 9)))
    table[9] = (table[0] + table[1] + (table[2] > 6)) % 8  # which is learned late, when the rest is long overfitted
    model, rows = (
        mmdgen.train(table, steps=400, weight_decay=0, out="run", progress=False),
        set(table.itertuples(index=False)),
    )

    def copied_by(weights):
        for network in model.generator.kept:
            network.load_state_dict(weights)
        return np.mean([row in rows for row in model.sample_table(1000, seed=0).itertuples(index=False)])

    shared_ones = [copy.deepcopy(each.state_dict()) for each in (model.generator.network, *model.generator.kept)]
    prefix, state = "selection.running.network.", commands.state(Path("run"))
    assert copied_by({key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}) > 0.3
    assert max(map(copied_by, shared_ones)) < 0.01
