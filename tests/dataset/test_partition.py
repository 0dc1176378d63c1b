import numpy as np
import pytest

from mmdgen.data import ArrayDataModule

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("kind", ["points", "images", "mirrored and noisy"])
def test_duplicates_never_straddle_the_split(kind):
    once = RNG.random((300, 3)) if kind == "points" else RNG.integers(8, 248, size=(300, 8, 8), dtype=np.uint8)
    again = once[:, :, ::-1] + RNG.integers(2, size=once.shape, dtype=np.uint8) if kind.startswith("mirrored") else once
    partition = ArrayDataModule(np.concatenate([once, again])).prepared().partition
    assert 50 <= len(partition.held_out) <= 60
    assert not set(partition.held_out % 300) & set(partition.train % 300)


def test_discrete_points_are_split_like_any_others():
    counts = RNG.poisson(1, 5000)
    partition = ArrayDataModule(counts).prepared().partition
    assert (counts[partition.held_out] == 0).mean() == pytest.approx(np.exp(-1), abs=0.06)
