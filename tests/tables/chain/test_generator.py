import json
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from support import commands
from support.commands import QUICK
from support.data import orders, rules_of_orders, shop

import mmdgen
from mmdgen import InputError
from mmdgen.kernels import Laplace
from mmdgen.nets import MLP, Chain, TableNet

pytestmark = pytest.mark.usefixtures("workdir")


def test_samples_keep_every_relation_from_the_first_step(capsys):
    made = mmdgen.train(orders(), steps=1).sample_table(20_000, seed=0)
    assert {name: round((~holds).mean(), 3) for name, holds in rules_of_orders(made).items()} == dict.fromkeys(
        rules_of_orders(made), 0
    )
    assert "relation: total = net + shipping\n" in capsys.readouterr().out


def test_a_label_takes_part_in_relations():
    model = mmdgen.train(orders(), label_column="grade", **QUICK)
    assert all(holds.all() for holds in rules_of_orders(model.sample_table(500, seed=0)).values())
    assert set(model.sample_table(50, label="B").points) == {3}


def curved(count=4000):
    """A law that no copula has: a parabola, a spread that depends on a level, and a noisy exclusive or."""
    rng = np.random.default_rng(0)
    x, kind, coin = rng.uniform(-1, 1, count), rng.choice(["calm", "wild"], count), rng.random(count) < 0.5
    y = x**2 + np.where(kind == "calm", 0.05, 0.2) * rng.standard_normal(count)
    return pd.DataFrame({"x": x, "kind": kind, "y": y, "coin": coin, "odd": coin ^ (x > 0) ^ (rng.random(count) < 0.1)})


@pytest.mark.parametrize(("steps", "has_learned"), [(400, True), (1, False)])
def test_training_learns_what_its_start_cannot_hold(steps, has_learned):
    made = mmdgen.train(curved(), steps=steps, progress=False).sample_table(20_000, seed=0)
    errors = (made.y - made.x**2).abs().groupby(made.kind)
    spreads = errors.quantile(0.6827)  # one standard deviation
    assert (errors.quantile(0.98) < [0.2, 0.8]).all() == has_learned
    assert (spreads.tolist() == pytest.approx([0.05, 0.2], rel=0.2)) == has_learned
    assert ((made.odd != made.coin ^ (made.x > 0)).mean() == pytest.approx(0.1, abs=0.025)) == has_learned


def test_it_starts_as_a_gaussian_copula():
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((1500, 2)) @ rng.standard_normal((2, 6)) + 0.4 * rng.standard_normal((1500, 6))
    real = pd.DataFrame(np.exp(normal))
    made = mmdgen.train(real, **QUICK).sample_table(20_000, seed=0)
    np.testing.assert_allclose(made.corr("spearman"), real.corr("spearman"), atol=0.05)
    np.testing.assert_allclose(
        np.log(made.quantile([0.1, 0.5, 0.9])), np.log(real.quantile([0.1, 0.5, 0.9])), atol=0.15
    )


def test_a_value_often_equals_an_earlier_one_and_a_duration_follows_a_distance():
    rng = np.random.default_rng(0)
    bill, distance = rng.lognormal(6, 1, 3000).round(2), rng.lognormal(1, 0.7, 3000).round(2)
    start = pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(30 * 86_400, size=3000), "s")
    end = start + pd.to_timedelta((200 * distance * rng.lognormal(0, 0.35, 3000)).round(), "s")
    real = pd.DataFrame({"start": start, "end": end, "distance": distance, "bill": bill})
    real["paid"] = np.where(rng.random(3000) < 0.3, bill, rng.lognormal(5, 1, 3000).round(2))
    made = mmdgen.train(real, steps=200, progress=False).sample_table(10_000, seed=0)
    assert (made.paid == made.bill).mean() == pytest.approx(0.3, abs=0.04)
    correlations = [(t.end - t.start).dt.total_seconds().corr(t.distance) for t in (made, real)]
    assert correlations[0] == pytest.approx(correlations[1], abs=0.07)


def test_values_are_as_round_as_the_tables():
    rng = np.random.default_rng(0)
    ages = np.concatenate(
        [rng.normal(35, 14, 860).clip(1).round(), rng.integers(20, 50, 30) + 0.5, rng.uniform(0.3, 1, 10).round(2)]
    )
    prices = np.where(rng.random(900) < 0.6, 500 * rng.integers(100, 900, 900), rng.integers(50_000, 450_000, 900))
    made = mmdgen.train(pd.DataFrame({"age": ages, "price": prices}), **QUICK).sample_table(20_000, seed=0)
    assert (made.age % 1 != 0).mean() == pytest.approx(40 / 900, abs=0.015)
    assert (made.age % 0.5 != 0).mean() == pytest.approx(10 / 900, abs=0.01)
    assert (made.price % 500 == 0).mean() == pytest.approx(0.6, abs=0.05)


def test_each_column_keeps_the_weights_that_suit_it_so_noise_is_not_learned_by_heart():
    rng = np.random.default_rng(0)
    real = pd.DataFrame(rng.standard_normal((400, 5))).add_prefix("noise ")
    real["outer"] = real["noise 0"].abs() + 0.1 * rng.standard_normal(400)
    model = mmdgen.train(real, steps=400, weight_decay=0, progress=False)
    made = model.sample_table(4000, seed=0)
    assert made.outer.corr(made["noise 0"].abs()) > 0.9
    assert len(set(model.generator.sources.tolist())) > 1
    distances = torch.cdist(torch.tensor(made.to_numpy()[:, :5]), torch.tensor(real.to_numpy()[:, :5])).amin(1)
    fresh = torch.cdist(torch.tensor(rng.standard_normal((4000, 5))), torch.tensor(real.to_numpy()[:, :5])).amin(1)
    assert distances.median() > 0.88 * fresh.median()


def test_a_row_depends_on_the_seed_and_its_position_alone():
    model = mmdgen.train(orders(), **QUICK)
    many = model.sample_table(5000, seed=3)
    for n in (1, 300):
        pd.testing.assert_frame_equal(model.sample_table(n, seed=3), many[:n])
    assert not model.sample_table(5, seed=4).equals(many[:5])


class Stop(lightning.Callback):
    def on_train_batch_end(self, trainer, *args):
        trainer.should_stop = trainer.global_step == 15


def test_a_stopped_run_resumes_to_the_same_model():
    settings = QUICK | {"steps": 30, "noise": 0.05}
    whole = mmdgen.train(orders(), out="whole", **settings)
    mmdgen.train(orders(), out="parts", trainer={"callbacks": [Stop()]}, **settings)
    parts = mmdgen.train(orders(), out="parts", **settings)
    assert commands.same_weights(Path("whole"), Path("parts"))
    assert torch.equal(whole.sample(100, seed=0), parts.sample(100, seed=0))


def test_two_ranks_train_a_chain_as_one_process_does():
    shop().to_csv("t.csv", index=False)
    same = "--generator.dropout", 0  # which each rank draws for itself
    process = commands.start("--data", "t.csv", "--steps", 12, "--out", "two", *same, "--trainer.devices", 2)
    assert commands.train("--data", "t.csv", "--steps", 12, "--out", "one", *same) == 0
    assert process.wait(120) == 0, process.stdout.read()
    one, two = (
        {k: v for k, v in commands.state(Path(name)).items() if k.startswith("generator.")} for name in ("one", "two")
    )
    assert one["generator.network.shifts"].abs().max() > 0.005
    torch.testing.assert_close(one, two, atol=1e-3, rtol=1e-3)


class Own(mmdgen.kernels.Kernel):
    def forward(self, x, y):
        return 1 / (1 + 20 * torch.cdist(x, y))


def test_the_kernel_and_the_noise_of_the_settings_reach_the_loss():
    heads = [{"head": mmdgen.heads.Discrete(kernel)} for kernel in (Laplace(0.5), Own())]
    for i, change in enumerate([{}, {}, *heads, {"noise": 0.3}]):
        assert isinstance(mmdgen.train(shop(), out=str(i), **QUICK | {"steps": 2} | change).generator, Chain)
    assert [commands.same_weights(Path("0"), Path(name)) for name in "1234"] == [True, False, False, False]


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({"generator": {"width": 16, "bins": 8}, "head.kernel.bandwidth": 0.2, "clusters": 1}, Chain),
        ({"head": "sinkhorn"}, TableNet),
        ({"head.balance": False}, TableNet),
        ({"clusters": 2}, TableNet),
        ({"config": "tables"}, TableNet),
        ({"generator": MLP}, MLP),
    ],
)
def test_parts_that_a_chain_does_not_have_bring_the_other_preset(settings, kind):
    first = mmdgen.train(shop(), out="first", **QUICK | settings)
    assert type(first.generator) is type(mmdgen.train(shop(), init="first", **QUICK).generator) is kind


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (shop(), {"head": "sinkhorn"}, "takes the head mmdgen.heads.Discrete"),
        (shop(), {"generator.bins": 1}, "from 4 to 256"),
        (np.random.default_rng(0).random((50, 2)), {}, "Chain is for tables"),
    ],
)
def test_what_a_chain_cannot_take_is_refused(data, settings, message):
    with pytest.raises(InputError, match=message):
        mmdgen.train(data, config="chain", out="run", **QUICK | settings)
    assert not Path("run/config.yaml").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(total=t.total[::-1].to_numpy()), "total = net"),
        (lambda t: t.assign(end=t.end + pd.Timedelta(days=3000)), "'end' lies far"),
    ],
)
def test_further_training_refuses_a_table_that_the_model_could_never_make(change, message):
    with pytest.raises(InputError, match=message):
        mmdgen.train(change(orders()), init=mmdgen.train(orders(), **QUICK), **QUICK)


def test_a_model_in_half_precision_keeps_its_relations():
    mmdgen.formats.model_file.save(mmdgen.train(orders(), **QUICK), "half.safetensors", half=True)
    assert all(
        holds.all() for holds in rules_of_orders(mmdgen.load("half.safetensors").sample_table(500, seed=0)).values()
    )


DAMAGE = {
    "a circle": lambda layout: layout["links"].reverse(),
    "a missing column": lambda layout: layout["links"].pop(),
    "a huge exclusion": lambda layout: layout["relations"]["exclusions"][0].update(shape=[10**6, 10**6]),
    "an order of no column": lambda layout: layout["relations"]["orders"][0].update(low=99),
    "a billion decimals": lambda layout: layout["links"][0]["grid"].update(decimals=10**9),
    "no quantiles": lambda layout: layout["links"][0]["binnings"][0].update(values=[]),
    "an empty cell in no particle": lambda layout: layout["links"][0].update(empty_particle=10**6),
}


def test_a_damaged_layout_is_refused():
    mmdgen.train(orders(), out="run", **QUICK)
    with safetensors.safe_open("run/generator.safetensors", "pt") as file:
        text, weights = file.metadata()["mmdgen"], safetensors.torch.load_file("run/generator.safetensors")
    for damage in DAMAGE.values():
        damage((header := json.loads(text))["generator"]["args"]["layout"])
        safetensors.torch.save_file(weights, "bad.safetensors", {"mmdgen": json.dumps(header)})
        with pytest.raises(InputError, match="does not fit"):
            mmdgen.load("bad.safetensors")


def test_further_training_on_the_same_rows_does_not_come_to_copy_them():
    real = pd.DataFrame(np.random.default_rng(0).standard_normal((250, 5)).round(1))
    first = mmdgen.train(real, steps=300, out="first", progress=False)
    made = mmdgen.train(real, init=first, steps=100, progress=False).sample_table(2000, seed=0)
    assert len(made.merge(real)) < 5


def test_a_computed_value_that_is_frequent_comes_out_to_the_last_bit():
    wage = np.random.default_rng(0).choice(np.geomspace(20, 300, 30), 900)
    real = pd.DataFrame(
        {"logged": np.log(wage) * (1 + 2e-15), "wage": wage, "other": np.random.default_rng(1).random(900)}
    )
    model = mmdgen.train(real, **QUICK)
    assert model.relations[0] == "logged = log(wage)"
    assert set(model.sample_table(2000, seed=0).logged) == set(real.logged)


def test_each_level_keeps_its_share_whichever_step_its_column_is_from():
    real = pd.DataFrame(np.random.default_rng(0).choice(list("abc"), (2000, 6), p=[0.5, 0.3, 0.2]))
    made = mmdgen.train(real, steps=40, lr=0.05, batch_size=16, progress=False).sample_table(50_000, seed=0)
    np.testing.assert_allclose(
        *(table.apply(pd.Series.value_counts, normalize=True).sort_index() for table in (made, real)), atol=0.013
    )
