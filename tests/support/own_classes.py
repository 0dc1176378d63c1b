"""Classes of a user's own, which tests name in settings by their import paths."""

import numpy as np
import torch

from mmdgen.data import DataModule, Samples


class Stuck(torch.nn.Module):
    latent_dim = 2

    def __init__(self, width: int = 0) -> None:
        super().__init__()
        self.point = torch.nn.Parameter(torch.zeros(2))

    def forward(self, latents):
        return self.point + 0 * latents


class Pictures(DataModule):
    loads = 0

    def load(self):
        Pictures.loads += 1
        return Samples(np.random.default_rng(0).integers(256, size=(9, 16, 16), dtype=np.uint8))
