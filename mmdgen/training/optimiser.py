"""What happens to a gradient: the learning rate, clipping, skipping and averaging."""

from typing import Any

import torch
from torch import Tensor, nn

from mmdgen.errors import require_positive, require_share
from mmdgen.training.muon import Muon

_BETAS, _CLIPPED_AT = (0.9, 0.99), 1.0


class Optimiser(nn.Module):
    """The policy around Adam or `Muon`. All of it is a function of the step, so a longer run follows its new total.

    The arguments are `FlowModule`'s.

    Attributes:
        skipped: How many steps had a gradient that was not finite.
    """

    skipped: Tensor

    def __init__(self, lr: float, ema: float, muon: float | None, warm_up: int, hold: float) -> None:
        super().__init__()
        require_positive(lr=lr, warm_up=warm_up, muon=1 if muon is None else muon)
        require_share(ema=ema, hold=hold)
        self.lr, self.ema, self.muon, self.warm_up, self.hold = lr, ema, muon, warm_up, hold
        self.register_buffer("skipped", torch.zeros(()))

    def build(self, generator: nn.Module) -> torch.optim.Optimizer:
        if self.muon:
            return Muon(generator, self.lr, self.muon, _BETAS)
        return torch.optim.Adam(generator.parameters(), self.lr, _BETAS, fused=True)

    def rate(self, step: int, total: int | None) -> float:
        """Warm up, hold, then fall linearly to 0."""
        falling = min(1, (1 - step / total) / (1 - self.hold)) if total else 1
        return float(self.lr * min(1, (step + 1) / self.warm_up) * falling)

    def decay(self, step: int) -> float:
        """The share of the averaged weights that a step keeps, which is small at first."""
        return float(min(self.ema, step / (step + 20)))

    def descend(self, optimizer: torch.optim.Optimizer, loss: Tensor, rate: Tensor) -> None:
        """The backward pass and the update, in a form that a CUDA graph can record."""
        (group,) = optimizer.param_groups
        usual = {key: group[key] for key in ("lr", "capturable")}  # which is what checkpoints hold
        group.update(lr=rate, capturable=loss.is_cuda and torch.cuda.is_current_stream_capturing())
        with torch.autocast(loss.device.type, enabled=False):
            optimizer.zero_grad()
            loss.backward()
            self.clip_or_skip(optimizer, None)
            optimizer.step()
        group.update(usual)

    def clip_or_skip(self, optimizer: Any, scaler: torch.amp.GradScaler | None) -> None:
        """Clip the gradient, and have the step skipped if it is not finite. The host waits only for MPS."""
        if scaler:
            scaler.unscale_(optimizer)  # Lightning leaves that to a fused optimiser, which is too late to clip
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        failed = (~nn.utils.clip_grad_norm_(parameters, _CLIPPED_AT).isfinite()).float()
        self.skipped += failed
        if failed.is_mps and failed.item():  # in older versions of torch, a fused Adam there ignores ``found_inf``
            optimizer.zero_grad()
        elif not scaler:
            optimizer.found_inf = failed

    @torch.no_grad()
    def average(self, averaged: nn.Module, generator: nn.Module, decay: float | Tensor) -> None:
        """Move the averaged weights towards the generator's."""
        kept, current = list[Tensor](averaged.parameters()), list[Tensor](generator.parameters())
        torch._foreach_lerp_(kept, current, list[Any]([1 - decay]) * len(kept))
        for kept_buffer, buffer in zip(averaged.buffers(), generator.buffers()):
            kept_buffer.copy_(buffer)
