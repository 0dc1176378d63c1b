import numpy as np
import pytest
import torch

from mmdgen.regression import fit_ridge


def test_left_out_residuals_are_as_large_as_new_ones_even_with_nearly_as_many_inputs_as_rows():
    rng = np.random.default_rng(0)
    inputs, slopes = rng.standard_normal((5300, 250)), rng.standard_normal((250, 1)) / 5
    inputs, targets = torch.from_numpy(inputs), torch.from_numpy(7 + inputs @ slopes + rng.standard_normal((5300, 1)))
    weights, intercepts, residuals = fit_ridge(inputs[:300], targets[:300])
    errors = targets - inputs @ weights - intercepts
    assert residuals.std().item() == pytest.approx(errors[300:].std().item(), rel=0.15)
    assert errors[:300].std() < 0.5 * errors[300:].std() < 0.35 * targets.std()


def test_an_exact_relation_is_found_beside_a_repeated_input():
    x = torch.randn(100, 1, generator=torch.Generator().manual_seed(0)).double()
    weights, intercepts, _ = fit_ridge(x.repeat(1, 2), 3 * x - 1)
    assert [*weights.flatten(), *intercepts] == pytest.approx([1.5, 1.5, -1], abs=1e-4)
