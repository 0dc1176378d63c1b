import numpy as np
import pytest

from mmdgen.vectors.toys import draw_toy


def test_toys_have_their_shapes():
    ring, grid, moons, spiral, board = (draw_toy(n, 5000) for n in ("ring", "grid", "moons", "spiral", "checkerboard"))
    assert np.linalg.norm(ring, axis=1).mean() == pytest.approx(2, abs=0.01)
    assert len(np.unique(ring.round() + 0.0, axis=0)) >= 8
    assert len(np.unique(grid.round() + 0.0, axis=0)) == 25
    assert (grid - grid.round()).std() == pytest.approx(0.05, rel=0.05)
    assert np.abs(moons).max(0) == pytest.approx([1.6, 0.9], abs=0.1)
    assert np.linalg.norm(spiral, axis=1).max() == pytest.approx(3.1, abs=0.1)
    assert (np.floor(board).sum(1) % 2 == 0).all()
