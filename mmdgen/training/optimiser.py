"""What happens to a gradient: the learning rate, clipping, skipping, and the moving average of the weights."""

from typing import Any

import torch
from torch import Tensor, nn

from mmdgen.training.muon import Muon
from mmdgen.training.options import TrainingOptions

_BETAS, _CLIPPED_AT = (0.9, 0.99), 1.0


class Optimiser(nn.Module):
    """The schedules and guards around Adam or `Muon`. They depend on the step alone, so a run can be extended.

    Attributes:
        skipped: How many steps had a gradient that was not finite.
    """

    skipped: Tensor

    def __init__(self, options: TrainingOptions) -> None:
        super().__init__()
        self.options = options
        self.register_buffer("skipped", torch.zeros(()))

    def build(self, generator: nn.Module, precision: str = "32-true") -> torch.optim.Optimizer:
        """Return a new `Muon`, if the options ask for it, or else a fused AdamW."""
        if self.options.muon:
            return Muon(
                generator,
                self.options.lr,
                self.options.muon,
                _BETAS,
                self.options.weight_decay,
                precision == "bf16-mixed",
            )
        return torch.optim.AdamW(
            generator.parameters(), self.options.lr, _BETAS, 1e-8, self.options.weight_decay, fused=True
        )

    def rate(self, step: int, total: int | None) -> float:
        """Return the learning rate of a step. It warms up, holds, and then falls linearly to 0 at the ``total``."""
        falling = min(1, (1 - step / total) / (1 - self.options.hold)) if total else 1
        return float(self.options.lr * min(1, (step + 1) / self.options.warm_up) * falling)

    def decay(self, step: int) -> float:
        """Return the share of the moving average that a step keeps. It is small at first, to forget the start."""
        return float(min(self.options.ema, step / (step + 20)))

    def descend(self, optimizer: torch.optim.Optimizer, loss: Tensor, rate: Tensor) -> None:
        """Run the backward pass and the update, in a form that a CUDA graph can record."""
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
    def update_ema(self, ema: nn.Module, generator: nn.Module, decay: float | Tensor) -> None:
        """Move the weights of the moving average ``ema`` towards the generator's, and copy its buffers."""
        trained = [pair for pair in zip(ema.parameters(), generator.parameters()) if pair[1].requires_grad]
        kept, current = (list[Tensor](side) for side in zip(*trained))
        torch._foreach_lerp_(kept, current, list[Any]([1 - decay]) * len(kept))
        for kept_buffer, buffer in zip(ema.buffers(), generator.buffers()):
            kept_buffer.copy_(buffer)
