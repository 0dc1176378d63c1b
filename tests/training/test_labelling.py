import csv
from pathlib import Path

import numpy as np
import pytest
from support.training import flow, trainer

import mmdgen
from mmdgen.data import ArrayDataModule
from mmdgen.nets import MLP
from mmdgen.training import FlowModule
from mmdgen.vectors.toys import draw_toy

pytestmark = pytest.mark.usefixtures("workdir")
RNG = np.random.default_rng(0)


def test_rows_take_the_label_whose_samples_they_resemble():
    further = mmdgen.train(draw_toy("ring", 100_000)[:-1], init="ring", steps=200, lr=1e-3, report_every=50, out="run")
    scores = [float(row["mmd2"]) for row in csv.DictReader(Path("run/metrics.csv").read_text().splitlines())]
    assert max(scores) < 3e-3  # three times the noise of the estimate; clusters found afresh give 0.02
    points = further.sample(10_000, seed=0).numpy()
    modes = (np.arctan2(*points.T) * 4 / np.pi).round().astype(int) % 8
    assert np.bincount(modes) / len(modes) == pytest.approx([0.125] * 8, abs=0.015)


def test_clusters_stay_inside_classes_follow_the_modes_and_are_never_tiny():
    modes = np.repeat([0.0, 10.0, 50.0, 1000.0], [600, 300, 300, 3])
    data = ArrayDataModule(modes + RNG.random(len(modes)), modes == 50, conditional=True, clusters=17)
    module = FlowModule(MLP(1, len(data.domain.label_weights)), flow())
    trainer(max_steps=1).fit(module, data)
    domain, partition = module.domain, module.real.data.partition
    labels, mode = partition.labels, modes[partition.train]
    assert (len(domain.label_weights), domain.labels_per_class) == (17, 8)
    assert (labels // 8 == (mode == 50)).all()
    assert not set(labels[mode == 0]) & set(labels[mode == 10])
    assert np.unique(labels, return_counts=True)[1].min() >= 10
    assert sum(domain.label_weights[8:]) == pytest.approx((mode == 50).mean())
    batch, label_of = module.real.sampler.at(3), dict(zip(partition.train, labels))
    assert [label_of[row] for row in batch.rows.tolist()] == batch.labels.repeat_interleave(32).tolist()
