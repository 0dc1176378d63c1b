"""What happens to a gradient: the learning rate, clipping, skipping and averaging."""

from typing import Any

import torch
from torch import Tensor, nn

from mmdgen.errors import InputError, require_positive

_WARM_UP_STEPS = 200
_CLIPPED_AT = 1.0


class Optimiser(nn.Module):
    """The policy around Adam. All of it is a function of the step, so a longer run follows its new total.

    Attributes:
        skipped: How many steps had a gradient that was not finite.
    """

    skipped: Tensor

    def __init__(self, lr: float, ema: float) -> None:
        super().__init__()
        require_positive(lr=lr)
        if not 0 <= ema < 1:
            raise InputError(f"ema must be at least 0 and below 1, but is {ema}.")
        self.lr, self.ema = lr, ema
        self.register_buffer("skipped", torch.zeros(()))

    def build(self, generator: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.Adam(generator.parameters(), self.lr, betas=(0.9, 0.99), fused=True)

    def set_rate(self, optimizer: torch.optim.Optimizer, step: int, total: int | None) -> None:
        """Warm up, then fall linearly to 0."""
        for group in optimizer.param_groups:
            group["lr"] = self.lr * min(1, (step + 1) / _WARM_UP_STEPS) * (1 - step / total if total else 1)

    def clip_or_skip(self, optimizer: Any, scaler: torch.amp.GradScaler | None) -> None:
        """Clip the gradient, and have the step skipped if it is not finite. The host does not wait."""
        if scaler:
            scaler.unscale_(optimizer)  # Lightning leaves that to a fused optimiser, which is too late to clip
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        failed = (~nn.utils.clip_grad_norm_(parameters, _CLIPPED_AT).isfinite()).float()
        self.skipped += failed
        if not scaler:
            optimizer.found_inf = failed

    @torch.no_grad()
    def average(self, averaged: nn.Module, generator: nn.Module, step: int) -> None:
        """Move the averaged weights towards the generator's, quickly at first."""
        update = torch.optim.swa_utils.get_ema_multi_avg_fn(min(self.ema, step / (step + 20)))
        update(list(averaged.parameters()), list(generator.parameters()), None)
        for kept, current in zip(averaged.buffers(), generator.buffers()):
            kept.copy_(current)
