import numpy as np

from mmdgen.data import ArrayDataModule
from mmdgen.dataset import DataOptions
from mmdgen.training.batches import BatchSampler

RNG = np.random.default_rng(0)


def test_batches_depend_on_the_seed_and_the_step_and_avoid_held_out_rows():
    partition = ArrayDataModule(np.arange(500)).prepared().partition

    def index(seed, step):
        return BatchSampler(partition, 1, DataOptions(seed=seed)).at(step).rows.tolist()

    assert index(0, 5) == index(0, 5) != index(0, 6)
    assert index(1, 5) != index(0, 5)
    assert len(partition.held_out) == 50
    assert not set(partition.held_out) & {i for step in range(10) for i in index(0, step)}


def test_a_conditional_batch_has_equally_many_of_each_class_however_small():
    labels = np.array(["big"] * 500 + ["one"] + ["few"] * 3)
    data = ArrayDataModule(RNG.random(504), labels, conditional=True)
    batch = BatchSampler(data.prepared().partition, 1, DataOptions(real_batch_size=12)).at(0)
    assert labels[batch.rows].tolist() == [data.domain.classes[c] for c in batch.labels for _ in range(4)]
    assert sorted(batch.labels.tolist()) == [0, 1, 2]
