"""The generator for points."""

import math

from torch import Tensor, nn

from mmdgen.model.generator import Generator, Trunk


class MLP(Generator):
    """A fully connected ReLU network, for points or for small arrays of any shape.

    Args:
        shape: The shape of a sample, or its number of columns.
        num_classes: How many labels it takes (classes or clusters); 0 for none.
        latent_dim: The width of the input: by default, the number of columns, from 2 to 128. A wider one blurs modes.
        width: Units in each hidden layer.
        depth: The number of hidden layers.
    """

    def __init__(
        self,
        shape: int | list[int] = 2,
        num_classes: int = 0,
        latent_dim: int | None = None,
        width: int = 96,
        depth: int = 4,
    ) -> None:
        super().__init__()
        self.shape = [shape] if isinstance(shape, int) else list(shape)
        self.latent_dim = min(128, max(2, math.prod(self.shape))) if latent_dim is None else latent_dim
        self.init_args = dict(
            shape=self.shape, num_classes=num_classes, latent_dim=self.latent_dim, width=width, depth=depth
        )
        self.trunk = Trunk(self.latent_dim, width, depth, num_classes)
        self.out = nn.Linear(width, math.prod(self.shape))

    def forward(self, latents: Tensor, labels: Tensor | None = None) -> Tensor:
        return self.out(self.trunk(latents, labels)).unflatten(1, self.shape)
