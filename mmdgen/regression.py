"""Ridge regression, as the start of a conditional generator and as the baseline that it must beat."""

import torch
from torch import Tensor


def fit_ridge(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Regress each column of ``targets`` ``(n, d)`` on ``inputs`` ``(n, k)``, with the penalty that predicts it best.

    Returns:
        Float64 weights ``(k, d)``, intercepts ``(d,)``, and each row's residual when it is left out of the fit. Unlike
        ordinary residuals, those are as large as a new row's, even if ``k`` is near ``n``.
    """
    inputs, targets = inputs.cpu().double(), targets.cpu().double()
    centred, deviations = inputs - inputs.mean(0), targets - targets.mean(0)
    variances, axes = torch.linalg.eigh(centred.T @ centred)
    rotated, count = centred @ axes, len(inputs)
    products, squares = rotated.T @ deviations, rotated.square()
    weights, residuals = torch.zeros_like(products), torch.full_like(targets, torch.inf)
    for penalty in count * torch.logspace(-7, 3, 21, dtype=torch.float64):
        shrinking = 1 / (variances.clamp_min(0) + penalty)
        leverage = (squares @ shrinking + 1 / count).clamp_max(1 - 1e-9)
        left_out = (deviations - rotated @ (shrinking[:, None] * products)) / (1 - leverage[:, None])
        better = left_out.square().sum(0) < residuals.square().sum(0)
        weights, residuals = (
            torch.where(better, shrinking[:, None] * products, weights),
            left_out.where(better, residuals),
        )
    weights = axes @ weights
    return weights, targets.mean(0) - inputs.mean(0) @ weights, residuals
