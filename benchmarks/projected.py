"""The rival on photographs: the critic of a Projected GAN (Sauer et al., 2021), in place of both our witnesses.

``projected.yaml`` trains with it, so the rival has all else that we have: the generator, the frozen encoder, mirror
images, clusters, the paired start, Muon and EMA weights. Without clusters and pairs it collapses.
"""

import math

import lightning
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from mmdgen.heads import Head, Witness
from mmdgen.heads.base import combine


class WithoutMomentum(lightning.Callback):
    """With momentum, a generator overshoots its critic."""

    def on_train_start(self, trainer: lightning.Trainer, module: object) -> None:
        trainer.optimizers[0].param_groups[0]["betas"] = (0.0, 0.99)


class Judge(nn.Module):
    """Mixes a feature map's channels by a fixed random matrix, halves it down to 4 x 4, and scores each position."""

    def __init__(self, channels: int, side: int, width: int, labels: int) -> None:
        super().__init__()
        self.mixer = nn.Conv2d(channels, width, 1, bias=False).requires_grad_(False)
        nn.init.normal_(self.mixer.weight, std=2**0.5)  # a position has a length of about 0.7
        self.body = nn.Sequential()
        for stride in [1, *([2] * (side.bit_length() - 3) or [1])][side > 8 :]:
            self.body.extend([spectral_norm(nn.Conv2d(width, width, 3, stride, 1)), nn.LeakyReLU(0.2)])
        self.shared, self.by_label = spectral_norm(nn.Conv2d(width, 1, 1)), nn.Embedding(labels, width)
        nn.init.zeros_(self.by_label.weight)
        self.to(memory_format=torch.channels_last)

    def forward(self, maps: Tensor, labels: Tensor) -> Tensor:
        hidden, own = self.body(self.mixer(maps)), self.by_label(labels)[..., None, None]
        return self.shared(hidden) + (hidden * own).sum(1, keepdim=True) / own.shape[1] ** 0.5


class Critic(Head):
    """A hinge-loss critic of one feature map, which knows each picture's cluster and takes one step at every step.

    Args:
        pictures: In each problem, on both sides.
        labels: At least as many as there are clusters.
    """

    def __init__(self, lr: float = 2e-3, width: int = 64, pictures: int = 8, labels: int = 64) -> None:
        super().__init__()
        self.lr, self.width, self.pictures, self.label_count = lr, width, pictures, labels

    def scores(self, positions: Tensor) -> Tensor:
        """For ``(problems, 1, positions of all pictures, channels)``."""
        side = math.isqrt(positions.shape[2] // self.pictures)
        return self.judge(positions.reshape(-1, side, side, positions.shape[3]).permute(0, 3, 1, 2), self.labels)

    def observe(self, x: Tensor, y: Tensor, labels: Tensor | None = None) -> None:
        if not hasattr(self, "judge"):
            side = math.isqrt(x.shape[2] // self.pictures)
            self.judge = Judge(x.shape[3], side, self.width, self.label_count).to(x.device)
            self.optimizer = torch.optim.Adam(self.judge.parameters(), self.lr, (0.0, 0.99), fused=True)
        self.labels = labels.repeat_interleave(self.pictures)
        with torch.enable_grad():
            self.optimizer.zero_grad()
            (functional.relu(1 + self.scores(x)).mean() + functional.relu(1 - self.scores(y)).mean()).backward()
        self.optimizer.step()

    def witness(self, x: Tensor, y: Tensor) -> Witness:
        return _Verdict(self, x)


class _Verdict(Witness):
    def __init__(self, critic: Critic, x: Tensor) -> None:
        super().__init__(x)
        self.critic = critic

    def _force(self, offset: Tensor | None) -> Tensor:
        with torch.enable_grad():
            z = self._shifted(offset).detach().requires_grad_()
            (slope,) = torch.autograd.grad(-self.critic.scores(z).sum(), z)
        return combine([1.0], [slope.flatten(0, -2)], balance=True).view(slope.shape)
