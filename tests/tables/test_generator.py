import pytest
import torch

from mmdgen.nets import TableNet

pytestmark = pytest.mark.usefixtures("workdir")


def test_a_wide_copula_starts_with_the_datas_correlations():
    mixing = torch.randn(5, 200)
    real, network = torch.randn(1000, 5) @ mixing + torch.randn(1000, 200), TableNet(200)
    network.initialise(real, 0)
    made = network(torch.randn(4000, network.latent_dim)).detach()
    assert (made.T.corrcoef() - real.T.corrcoef()).abs().mean() < 0.03
