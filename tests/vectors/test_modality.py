import numpy as np
import pytest
from support import commands, domains
from support.mps import on_mps

import mmdgen
from mmdgen.data import ArrayDataModule
from mmdgen.nets import MLP, Model

pytestmark = pytest.mark.usefixtures("workdir")
RNG = np.random.default_rng(0)


def test_a_users_point_cloud_gets_its_modes_and_their_weights_in_its_own_units():
    centres, shares, units = (np.array([[0, 0], [2, 0], [0, 2], [-2, -2]]), [0.55, 0.25, 0.15, 0.05], [1e-3, 1e6])
    points = centres[RNG.choice(4, 5000, p=shares)] + 0.05 * RNG.standard_normal((5000, 2))
    np.save("cloud.npy", np.column_stack([points * units + [7, 0], np.full(5000, 42)]))
    assert commands.mmdgen("train", "--data", "cloud.npy", "--steps", 2000, "--trainer.accelerator", "cpu") == 0
    assert commands.mmdgen("sample", "runs/cloud", "-n", 10_000, "--out", "out.npy") == 0
    samples = np.load("out.npy")
    near = np.linalg.norm(((samples[:, :2] - [7, 0]) / units)[:, None] - centres, axis=-1) < 0.2
    assert near.mean(0) == pytest.approx(shares, abs=0.03)
    assert (samples[:, 2] == 42).all()
    assert commands.mmdgen("eval", "runs/cloud", "--data", "cloud.npy") == 0


@pytest.mark.plots
def test_reports_and_eval_of_points_on_mps(monkeypatch):
    sample = mmdgen.nets.Model.sample
    monkeypatch.setattr(mmdgen.nets.Model, "sample", lambda *args, **options: on_mps(sample(*args, **options)))
    points = np.random.default_rng(0).standard_normal((400, 3)).astype(np.float32)
    model = mmdgen.train(points, steps=1, progress=False)
    assert mmdgen.evaluate(model, points)["generated"]["worst_column"] < 0.4


def test_eval_shows_a_generator_that_has_only_the_mean_and_the_spread_right():
    data = ArrayDataModule(np.random.default_rng(0).lognormal(3, 2.5, 5000))
    values = data.prepared().samples.values
    domain = domains.of_points("float64", [values.mean()], [values.std()])
    scores = mmdgen.evaluate(Model(MLP(1), domain), data)
    for key in ("worst_column", "sliced_wasserstein"):
        assert scores["generated"][key] > 4 * scores["held_out"][key]
