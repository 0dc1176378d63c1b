"""An MMD-GAN: a critic learns the space in which the kernel acts, and a penalty keeps the witness's slope near 1."""

import torch
from torch import nn

import mmdgen
from mmdgen.heads import Exact
from mmdgen.kernels import Gaussian, RationalQuadratic
from mmdgen.sums import many_calls


def network(outputs):
    return nn.Sequential(nn.Linear(2, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, outputs))


def gradient_penalty(critic, kernel, fake, real):
    """Training the critic on this takes the second derivatives of the witness."""
    between = torch.lerp(fake, real, torch.rand(len(real), 1)).requires_grad_()
    witness = Exact(kernel)(critic(fake), critic(real))
    (slope,) = torch.autograd.grad(witness(critic(between)).sum(), between, create_graph=True)
    return (slope.norm(dim=1) - 1).square().mean()


def circle(count):
    return 2 * nn.functional.normalize(torch.randn(count, 2), dim=1)


def score(generator):
    with torch.no_grad():
        return mmdgen.mmd2(generator(torch.randn(2000, 2)), circle(2000), Gaussian(0.5))


if __name__ == "__main__":
    torch.manual_seed(0)
    generator, critic, kernel = network(2), network(4), RationalQuadratic([0.5, 2.0])
    optimizers = [torch.optim.Adam(net.parameters(), lr=3e-3, betas=(0.5, 0.9)) for net in (generator, critic)]
    steps, before = 250, score(generator)
    schedules = [torch.optim.lr_scheduler.LinearLR(each, 1.0, 0.0, steps) for each in optimizers]
    with many_calls():
        for _ in range(steps):
            fake, real = generator(torch.randn(64, 2)), circle(64)
            distance = mmdgen.mmd2(critic(fake), critic(real), kernel, unbiased=True)
            penalty = gradient_penalty(critic, kernel, fake.detach(), real)
            distance.backward(inputs=list(generator.parameters()), retain_graph=True)
            (0.1 * penalty - distance).backward(inputs=list(critic.parameters()))
            for optimizer, schedule in zip(optimizers, schedules):
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
    print(f"MMD² fell from {before:.4f} to {score(generator):.4f}")
