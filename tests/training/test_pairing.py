import pytest
import torch

from mmdgen.training.pairing import Pairing, find_codes


def test_codes_are_white_within_clusters_and_the_pull_fades():
    labels = torch.arange(600) % 3
    points = torch.randn(600, 3) * torch.tensor([1.0, 5.0, 0.2]) + 100 * labels[:, None]
    codes = find_codes(points, labels, width=5)
    torch.testing.assert_close(codes[:, :3].T.cov(correction=0), torch.eye(3), atol=1e-4, rtol=0)
    assert torch.corrcoef(torch.stack([codes[:, 0], points[:, 1] - 100 * labels]))[0, 1].abs() > 0.99
    assert codes[:, 3:].std() == pytest.approx(1, abs=0.1)
    assert [Pairing(0.6).pull(step, 100) for step in (0, 30, 60, 99)] == [1, 0.5, 0, 0]
    assert [Pairing(0.6).is_regressing(step, 100) for step in (4, 6)] == [True, False]


def test_codes_dissolve_only_at_the_end_and_as_the_pull_fades():
    pairing, steps = Pairing(0.8, dissolve=0.5), (0, 40, 60, 80)
    assert (
        [pairing.pull(step, 100) for step in steps]
        == [pairing.code_share(step, 100) for step in steps]
        == [1, 1, 0.5, 0]
    )
    assert Pairing(0.8).code_share(60, 100) == 1
    assert [pairing.is_regressing(step, 100) for step in (6, 7)] == [True, False]
