import copy

import pytest
import torch
from support import reference as ref
from support.mps import on_mps
from torch import Tensor

import mmdgen
from mmdgen import heads
from mmdgen.kernels import Gaussian

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.mark.parametrize(
    "head",
    [
        heads.Exact(Gaussian()),
        heads.Whitened(32),
        heads.Nystrom(Gaussian(), 20),
        heads.Sobolev(Gaussian(), 8, ridge=0.1),
    ],
    ids=lambda head: type(head).__name__,
)
def test_heads_on_mps(head):
    (x, y), found = ref.samples(3), []
    for place in (on_mps, Tensor.cpu):
        torch.manual_seed(0)
        found.append(mmdgen.NoisyFlow(copy.deepcopy(head)).step(place(x), place(y)).cpu())
    torch.testing.assert_close(*found)
