"""The rival on photographs: a Projected GAN (Sauer et al., 2021), with our generator and our frozen encoder.

Fixed random convolutions mix the encoder's channels and scales, and a small critic with spectral
normalisation judges each scale. It has our conveniences too: mirror images, cached real features,
Muon, averaged weights and a falling learning rate.
"""

import copy
import time

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from mmdgen.nets import GrainNet
from mmdgen.nets.backbones import Backbone
from mmdgen.training import Muon


class Projection(nn.Module):
    """Images to a map of ``width`` channels at each of the encoder's four scales. Nothing in it learns."""

    def __init__(self, images: Tensor, width: int, mix_scales: bool) -> None:
        super().__init__()
        self.backbone, self.mix_scales = Backbone("convnext_atto.d2_in1k", "auto"), mix_scales
        self.moments = [torch.std_mean(m, (0, 2, 3), keepdim=True) for m in self._maps(images)]
        self.mixers = nn.ModuleList(nn.Conv2d(std.shape[1], width, 1, bias=False) for std, _ in self.moments)
        for mixer in self.mixers:
            nn.init.kaiming_normal_(mixer.weight, nonlinearity="linear")
        self.requires_grad_(False)

    def _maps(self, images: Tensor) -> list[Tensor]:
        return self.backbone.network.forward_intermediates(self.backbone.prepare(images), intermediates_only=True)[-4:]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [mix((m - mean) / std) for mix, m, (std, mean) in zip(self.mixers, self._maps(images), self.moments)]
        for i in reversed(range(len(maps) - 1) if self.mix_scales else ()):
            maps[i] = maps[i] + functional.interpolate(maps[i + 1], maps[i].shape[2:], mode="bilinear")
        return maps


class Spread(nn.Module):
    """Adds a channel with the batch's standard deviation, by which a critic notices collapse."""

    def forward(self, x: Tensor) -> Tensor:
        spread = (x.var(0, keepdim=True) + 1e-8).sqrt().mean(1, keepdim=True)
        return torch.cat([x, spread.expand(len(x), -1, -1, -1)], dim=1)


def critic(side: int, width: int) -> nn.Module:
    """Halves a map down to 4 x 4, and gives a score at each position."""
    layers, channels = [Spread()], width + 1
    for stride in [2] * max(0, side.bit_length() - 3) or [1]:
        layers += [spectral_norm(nn.Conv2d(channels, width, 3, stride, 1)), nn.LeakyReLU(0.2), Spread()]
    return nn.Sequential(*layers, spectral_norm(nn.Conv2d(channels, 1, 3, padding=1)))


def train_projected(
    images: Tensor,
    seconds: float,
    lr: float = 2e-3,
    critic_lr: float = 2e-3,
    muon: float = 1.4,
    beta: float = 0.5,
    width: int = 64,
    batch: int = 16,
    mix_scales: int = 1,
) -> tuple[nn.Module, int]:
    """The averaged generator after ``seconds`` on ``images`` in [0, 1], and the steps that it took."""
    start = time.perf_counter()
    project = Projection(images[:256], width, bool(mix_scales))
    views = (view for part in images.split(64) for view in (part, part.flip(3)))
    real = [torch.cat(parts) for parts in zip(*([m.half() for m in project(view)] for view in views))]
    generator = GrainNet(list(images.shape[1:]))
    critics = nn.ModuleList(critic(m.shape[2], width) for m in real).to(memory_format=torch.channels_last)
    averaged, betas = copy.deepcopy(generator).requires_grad_(False), (beta, 0.99)
    ours = Muon(generator, lr, muon, betas) if muon else torch.optim.Adam(generator.parameters(), lr, betas, fused=True)
    theirs, step = torch.optim.Adam(critics.parameters(), critic_lr, (0.0, 0.99), fused=True), 0
    while (progress := (time.perf_counter() - start) / seconds) < 1:
        for optimizer, peak in [(ours, lr), (theirs, critic_lr)]:
            optimizer.param_groups[0]["lr"] = peak * min(1, (step + 1) / 50, 1.5 * (1 - progress))
            optimizer.zero_grad()
        fake, rows = project(generator(torch.randn(batch, generator.latent_dim))), torch.randint(len(real[0]), (batch,))
        hinges = [
            (1 + c(x.detach())).relu().mean() + (1 - c(y[rows].float())).relu().mean()
            for c, x, y in zip(critics, fake, real)
        ]
        sum(hinges).backward()
        theirs.step()
        sum(-c(x).mean() for c, x in zip(critics, fake)).backward(inputs=list(generator.parameters()))
        ours.step()
        step += 1
        update = torch.optim.swa_utils.get_ema_multi_avg_fn(min(0.99, step / (step + 20)))
        update(list(averaged.parameters()), list(generator.parameters()), None)
    return averaged, step
