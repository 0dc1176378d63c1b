"""The baseline: a small DCGAN for images whose side is a multiple of 4, with the same conveniences as our own training.

It has EMA weights, a falling learning rate, channels-last convolutions and a fused optimiser.
"""

import copy
import time

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus


class Generator(nn.Sequential):
    latent_dim = 64

    def __init__(self, width: int, channels: int, side: int) -> None:
        super().__init__(
            *(nn.Linear(64, 2 * width * side**2), nn.Unflatten(1, (2 * width, side, side))),
            *(nn.BatchNorm2d(2 * width), nn.ReLU()),
            *(nn.ConvTranspose2d(2 * width, width, 4, 2, 1), nn.BatchNorm2d(width), nn.ReLU()),
            nn.ConvTranspose2d(width, channels, 4, 2, 1),
        )

    def forward(self, latents: Tensor) -> Tensor:
        return super().forward(latents).tanh() / 2 + 0.5


def train_dcgan(
    images: Tensor, seconds: float, lr: float = 4e-3, width: int = 24, batch: int = 64
) -> tuple[Generator, int]:
    """The generator's EMA after ``seconds`` on ``images`` in [0, 1], and the steps that it took."""
    channels, side = images.shape[1], images.shape[2] // 4  # the side of the smallest feature map
    generator = Generator(width, channels, side).to(memory_format=torch.channels_last)
    critic = nn.Sequential(
        *(nn.Conv2d(channels, width, 4, 2, 1), nn.LeakyReLU(0.2)),
        *(nn.Conv2d(width, 2 * width, 4, 2, 1), nn.BatchNorm2d(2 * width), nn.LeakyReLU(0.2)),
        *(nn.Flatten(), nn.Linear(2 * width * side**2, 1)),
    ).to(memory_format=torch.channels_last)
    ema = copy.deepcopy(generator).requires_grad_(False)
    optimizers = [torch.optim.Adam(net.parameters(), lr, (0.5, 0.999), fused=True) for net in (critic, generator)]
    start, step = time.perf_counter(), 0
    while (progress := (time.perf_counter() - start) / seconds) < 1:
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = lr * min(1, 2 * (1 - progress))
            optimizer.zero_grad()
        real = 2 * images[torch.randint(len(images), (batch,))] - 1
        fake = 2 * generator(torch.randn(batch, generator.latent_dim)) - 1
        (softplus(-critic(real)).mean() + softplus(critic(fake.detach())).mean()).backward()
        optimizers[0].step()
        softplus(-critic(fake)).mean().backward(inputs=list(generator.parameters()))
        optimizers[1].step()
        step += 1
        update = torch.optim.swa_utils.get_ema_multi_avg_fn(min(0.995, step / (step + 9)))
        update(list(ema.parameters()), list(generator.parameters()), None)
    torch.optim.swa_utils.update_bn(torch.randn(20, 500, generator.latent_dim), ema)
    return ema.eval(), step
