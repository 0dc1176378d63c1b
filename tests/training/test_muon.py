import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mmdgen.training import Muon
from mmdgen.training.muon import orthogonalise


@given(st.integers(2, 40), st.integers(2, 40))
def test_orthogonalising_applies_the_polynomial_to_the_singular_values(rows, columns):
    matrix = np.random.default_rng(rows).standard_normal((rows, columns))
    u, s, v = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(4):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    np.testing.assert_allclose(orthogonalise(torch.from_numpy(matrix).float()), u * s @ v, atol=5e-4)


@pytest.mark.parametrize("fall", [0, 1, 6])
def test_in_bfloat16_it_stays_near_and_bounded_however_fast_the_singular_values_fall(fall):
    u, v = torch.linalg.qr(torch.randn(64, 64))[0], torch.linalg.qr(torch.randn(300, 64))[0]
    matrix = (u * torch.arange(1, 65.0) ** -fall) @ v.T
    exact, rounded = orthogonalise(matrix), orthogonalise(matrix, bfloat16=True).float()
    assert (rounded - exact).norm() < 0.2 * exact.norm()
    assert torch.linalg.matrix_norm(rounded, 2) < 1.25


def test_muon_matches_torchs_on_matrices_and_adam_on_the_rest_and_can_skip():
    ours = nn.Sequential(nn.Linear(32, 24), nn.Linear(24, 2))
    theirs, x = copy.deepcopy(ours), torch.randn(64, 32)
    start, matrix, rest = ours[0].weight.clone(), theirs[0].weight, list(theirs.parameters())[1:]
    peer = torch.optim.Muon([matrix], 2e-4, weight_decay=0, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw")
    optimizers = Muon(ours, 1e-4, ratio=2), peer, torch.optim.Adam(rest, 1e-4, (0.9, 0.99))
    for _ in range(3):
        for net in (ours, theirs):
            net.zero_grad()
            net(x).square().mean().backward()
            net[0].weight.grad.copy_(torch.randn(24, 32, generator=torch.Generator().manual_seed(_)))
        for optimizer in optimizers:
            optimizer.step()
    assert (ours[0].weight - matrix).norm() < 0.05 * (matrix - start).norm()  # torch's is in bfloat16
    torch.testing.assert_close(list(ours.parameters())[1:], rest)
    before = copy.deepcopy((ours.state_dict(), optimizers[0].state_dict()["state"]))
    ours[0].weight.grad.fill_(float("nan"))
    optimizers[0].found_inf = torch.ones(())
    optimizers[0].step()
    torch.testing.assert_close((ours.state_dict(), optimizers[0].state_dict()["state"]), before, rtol=0, atol=0)
