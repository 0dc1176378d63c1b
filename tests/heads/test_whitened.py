import numpy as np
import torch

import mmdgen
from mmdgen.heads import Whitened


def test_the_whitened_witness_matches_its_definition_at_noisy_queries():
    head, y = Whitened(24, decay=0.6, ridge=0.1), torch.randn(5000, 3).double() * torch.tensor([1, 9, 0.2]) + 50
    batches, offset = torch.randn(4, 2, 10, 3).double() + 50, 0.3 * torch.randn(2, 10, 3).double()
    head.fit(y)
    for x in batches:
        head.observe(x, y)
    w, b = head.weight.numpy(), head.bias.numpy()
    real, means = np.maximum(y.numpy() @ w + b, 0), np.maximum(batches.numpy() @ w + b, 0).mean((1, 2))
    covariance, running = np.cov(real.T, bias=True), 0.36 * means[:2].mean(0) + 0.24 * means[2] + 0.4 * means[3]
    solved = np.linalg.solve(covariance + 0.1 * np.trace(covariance) / 24 * np.eye(24), running - real.mean(0))
    inputs, witness = (x + offset).numpy() @ w + b, head(x, y)
    np.testing.assert_allclose(witness(x + offset), np.maximum(inputs, 0) @ solved, atol=1e-8)
    np.testing.assert_allclose(witness.grad_at_particles(offset), ((inputs > 0) * solved) @ w.T, atol=1e-8)
    np.testing.assert_allclose((y.numpy() @ w).std(0), 1)


def test_a_whitened_flow_finds_the_data_and_survives_a_bad_batch():
    y = torch.randn(1000, 2) * torch.tensor([2.0, 0.5]) + 1
    flow = mmdgen.NoisyFlow(Whitened(64, decay=0.3, balance=True), step_size=0.03, noise=0.05)
    flow.step(torch.full((9, 2), float("nan")), y)
    x = flow.run(torch.randn(300, 2), y, steps=200)
    torch.testing.assert_close(torch.std_mean(x, 0), torch.std_mean(y, 0), atol=0.1, rtol=0)


def test_bfloat16_gives_nearly_the_same_force(monkeypatch):
    monkeypatch.setattr("mmdgen.heads.whitened.has_fast_bfloat16", lambda _: True)
    x, y, forces = 1.3 * torch.randn(2000, 16) + 0.2, torch.randn(5000, 16), []
    for head in (Whitened(64), Whitened(64, bfloat16=True)):
        torch.manual_seed(1)
        head.observe(x, y)
        forces.append(head(x, y).grad(x))
    assert 0 < (forces[1] - forces[0]).norm() < 0.1 * forces[0].norm()
