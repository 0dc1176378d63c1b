"""The base class of encoders: frozen maps from samples to the features in which the flow compares them."""

from torch import Tensor, nn


class Encoder(nn.Module):
    """Maps samples in network units to features. A subclass writes `forward`.

    `forward` returns a *block* of shape ``(n, d)`` or ``(n, groups, d)``, or a list of blocks. Each *group* of
    ``d`` features is compared with the real samples' as a two-sample problem of its own.

    Attributes:
        standardise: Divide each feature by its own standard deviation in the data, and not a whole group by one number.
        pretrained_name: The name of the pretrained network inside, if any. `mmdgen.evaluate` refuses to score with it.
        position_blocks: How many of the last blocks have one group for each position of a feature map. All positions
            of such a block are pooled into one problem, which only a `Term` with ``blocks="positions"`` uses.
        cheap: Whether it is so fast that other encoders should get the feature cache's memory first.
        emphasis: The relative weight of each of its blocks in the loss.
    """

    standardise: bool = False
    pretrained_name: str | None = None
    position_blocks: int = 0
    cheap: bool = False
    emphasis: float = 1.0

    def fit(self, samples: Tensor) -> None:
        """Learn from a batch of real samples. Training calls this once, before its first step."""

    def maps(self, blocks: list[Tensor]) -> list[Tensor]:
        """Return those groups of its ordinary ``blocks`` that are the cells of a grid, as maps ``(n, d, h, w)``."""
        return []

    def blocks(self, samples: Tensor) -> list[Tensor]:
        """Return the output of `forward` as a list of float32 blocks, each of shape ``(n, groups, d)``."""
        output = self(samples)
        blocks = [output] if isinstance(output, Tensor) else output
        return [(block if block.ndim == 3 else block.flatten(1)[:, None]).float() for block in blocks]


class Flatten(Encoder):
    """Each sample's own numbers, as one group."""

    cheap = True

    def forward(self, samples: Tensor) -> Tensor:
        return samples.movedim(1, -1).flatten(1)  # which copies nothing if the channels are last in memory


class _Adapted(Encoder):
    """Any other module as an encoder, with whichever of an encoder's attributes it has."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        for name in ("standardise", "pretrained_name", "position_blocks", "cheap", "emphasis", "fit"):
            if hasattr(module, name):
                setattr(self, name, getattr(module, name))
        inner = (part.pretrained_name for part in module.modules() if isinstance(part, Encoder))
        self.pretrained_name = self.pretrained_name or next(filter(None, inner), None)

    def forward(self, samples: Tensor) -> Tensor | list[Tensor]:
        return self.module(samples)


def as_encoder(module: nn.Module) -> Encoder:
    """Return the module itself if it is an `Encoder`, and otherwise an `Encoder` that calls it."""
    return module if isinstance(module, Encoder) else _Adapted(module)
