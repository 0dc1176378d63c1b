import pytest
from support import reference as ref

from mmdgen.heads import Nystrom


@pytest.mark.parametrize("name", ["laplace", "energy", "gaussian"])
def test_nystrom_with_every_point_is_exact(name, device):
    x, y = ref.samples(6, device=device)
    witness = Nystrom(ref.KERNELS[name][0](0.5), num_landmarks=1000, ridge=1e-9)(x, y)
    assert ref.error(witness.grad(x + 0.1), ref.gradient(name, 0.5, x + 0.1, x, y)) < 1e-3
