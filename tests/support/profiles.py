"""Profiles that between them use every operation that can be traced. Not all are positive definite."""

import torch

from mmdgen.kernels import RadialKernel


class Custom(RadialKernel):
    def __init__(self, function, bandwidth=0.8):
        super().__init__(bandwidth)
        self.function = function

    def profile(self, sq_dist):
        return self.function(sq_dist)


TRACEABLE = {
    "cauchy": lambda s: 1 / (1 + s),
    "guarded": lambda s: torch.exp(-s.clamp_min(torch.finfo(s.dtype).tiny).sqrt()),
    "powers": lambda s: 2.0 ** (-(s**0.7)) + (1 + s) ** -1.5 - s.square() / (2 + s.pow(3)),
    "logs": lambda s: -torch.log1p(s) - (2 + s).log() * torch.sigmoid(-s),
    "waves": lambda s: torch.cos(s) * s.sin() + torch.tanh(1 - s) + s.erf() + (s - 0.5).abs(),
    "compact": lambda s: torch.relu(1 - s.sqrt()) ** 4 * (4 * s**0.5 + 1) + s.clamp(max=0.7),
    "branches": lambda s: torch.where(s < 1, 1 - s / 2, 0.5 / s) + (s > 2) * 0.0,
    "tensor": lambda s: (
        torch.tensor(2.0) * (-s / torch.tensor([3.0], device="cpu")[0]).exp() - torch.tensor(1.0) / (s + 1)
    ),
    "linear": lambda s: -s,
}
