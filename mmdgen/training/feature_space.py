"""`FeatureSpace`: the encoders' features, scaled by the data, in which the flow runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from mmdgen.errors import InputError
from mmdgen.model.encoder import Encoder, as_encoder


class Scale(nn.Module):
    """Centres each group of a block, and scales it so that two real samples are 1 apart in root mean square."""

    centre: Tensor
    factor: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centre", torch.empty(0))
        self.register_buffer("factor", torch.empty(0))

    def fit(self, centre: Tensor, deviation: Tensor, standardise: bool) -> None:
        """Set the scale from each coordinate's mean and standard deviation in the data."""
        # What hardly varies, such as a blank corner, must not be magnified without bound.
        each = 1 / deviation.clamp_min(0.1 * deviation.mean()) if standardise else 1.0
        spread = 2**0.5 * (each * deviation).norm(dim=-1, keepdim=True)
        self.centre, self.factor = centre, each / spread.clamp_min(0.1 * spread.max())

    def forward(self, block: Tensor) -> Tensor:
        return (block - self.centre) * self.factor


class FeatureSpace(nn.Module):
    """Frozen encoders, and a scale for each of their blocks that comes from the data alone.

    Bandwidths and noise levels are then free of units. Blocks are numbered in the order in which
    the encoders return them.

    Attributes:
        shapes: ``(groups, d)`` for each block.
        holds_positions: Whether each block's groups are the positions of a feature map.
    """

    def __init__(self, encoders: list[nn.Module]) -> None:
        super().__init__()
        if not encoders:
            raise InputError("training needs at least one encoder.")
        self.encoders = nn.ModuleList(encoders).requires_grad_(False).eval()
        self.declared: list[Encoder] = [as_encoder(module) for module in encoders]
        self.scales = nn.ModuleList()
        self._encoders: list[int] = []
        self.shapes: list[torch.Size] = []
        self.holds_positions: list[bool] = []
        self._clip: Callable[[Tensor], Tensor] = Tensor.float

    def train(self, mode: bool = True) -> "FeatureSpace":
        return super().train(False)

    @property
    def pretrained_names(self) -> set[str]:
        return {str(encoder.pretrained_name) for encoder in self.declared if encoder.pretrained_name}

    def forward(self, samples: Tensor) -> list[Tensor]:
        """Return every block of features for samples in network units, each as float32 ``(n, groups, d)``."""
        shown = self._clip(samples)
        blocks = (block for encoder in self.declared for block in encoder.blocks(shown))
        return [scale(block) for scale, block in zip(self.scales, blocks)]

    def encode(self, number: int, samples: Tensor) -> dict[int, Tensor]:
        """Return the scaled blocks of the encoder with this ``number`` alone, keyed by their block numbers."""
        blocks = self.declared[number].blocks(samples)
        return {i: self.scales[i](block) for i, block in enumerate(blocks, self._encoders.index(number))}

    def encoder_of(self, block: int) -> int:
        return self._encoders[block]

    @property
    def emphases(self) -> list[float]:
        """The loss weight of each feature block, taken from the encoder that made it."""
        return [self.declared[number].emphasis for number in self._encoders]

    def groups(self, blocks: Sequence[Tensor] | Mapping[int, Tensor]) -> list[Tensor]:
        """Pick the ordinary blocks out of all: those that do not hold the positions of a feature map."""
        return [blocks[i] for i, of_positions in enumerate(self.holds_positions) if not of_positions]

    def maps(self, blocks: Mapping[int, Tensor]) -> list[Tensor]:
        """Return the `Encoder.maps` of every encoder, given at least the ordinary blocks by their numbers."""
        ordinary = [i for i, of_positions in enumerate(self.holds_positions) if not of_positions]
        own = ([blocks[i] for i in ordinary if self._encoders[i] == number] for number in range(len(self.declared)))
        return [each for encoder, blocks in zip(self.declared, own) for each in encoder.maps(blocks)]

    def groups_of(self, chunks: Iterable[Tensor]) -> list[Tensor]:
        """Encode consecutive chunks of samples, and return the ordinary blocks of them all."""
        return [torch.cat(parts) for parts in zip(*(self.groups(self(chunk)) for chunk in chunks))]

    def append_conditions(self, blocks: Mapping[int, Tensor], conditions: Tensor | None) -> Mapping[int, Tensor]:
        """Append each sample's condition to every group of the ordinary blocks, so that a kernel sees both."""
        if conditions is None:
            return blocks
        return {
            i: block if self.holds_positions[i] else beside_conditions(block, conditions) for i, block in blocks.items()
        }

    def arrange(self, samples: Tensor, clip: Callable[[Tensor], Tensor]) -> None:
        """Find out from a few samples which blocks there are. ``clip`` is the data's `Codec.clip`."""
        self._clip = clip
        self._encoders, self.shapes, self.holds_positions = [], [], []
        for number, encoder in enumerate(self.declared):
            blocks = encoder.blocks(samples)
            self._encoders += [number] * len(blocks)
            self.shapes += [block.shape[1:] for block in blocks]
            self.holds_positions += [i >= len(blocks) - encoder.position_blocks for i in range(len(blocks))]
        if all(self.holds_positions):
            raise InputError("the encoders give nothing but positions. Add Pixels, or another kind of group.")

    def make_scales(self, blocks: int) -> None:
        """Make room for the stored scales of this many blocks."""
        self.scales = nn.ModuleList(Scale() for _ in range(blocks))

    def fit(self, chunks: Callable[[], Iterable[Tensor]]) -> None:
        """Fit the encoders and the scales to real samples, which ``chunks`` yields afresh at each call."""
        scales = []
        for encoder in self.declared:
            encoder.fit(next(iter(chunks())))
            for centre, deviation in _moments(map(encoder.blocks, chunks())):
                if not (deviation.isfinite().all() and deviation.max() > 0):
                    name = type(self.encoders[self.declared.index(encoder)]).__name__
                    raise InputError(f"the {name} features of the real samples are constant or not finite.")
                scales.append(Scale())
                scales[-1].fit(centre, deviation, encoder.standardise)
        self.scales = nn.ModuleList(scales)


def beside_conditions(block: Tensor, conditions: Tensor) -> Tensor:
    """Append the first encoded ``conditions`` to every group of a block, scaled so that two are 1 apart."""
    scaled = conditions[: len(block), None] / (2 * conditions.shape[1]) ** 0.5
    return torch.cat([block, scaled.expand(-1, block.shape[1], -1)], dim=2)


def _moments(chunks: Iterable[list[Tensor]]) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each block's mean and standard deviation over all chunks, with one chunk in memory at a time."""
    count, means, squares = 0, dict[int, Tensor](), dict[int, Tensor]()  # the last are summed about the means
    for blocks in chunks:
        added = len(blocks[0])
        share = added / (count + added)
        for i, block in enumerate(blocks):
            variance, mean = torch.var_mean(block, dim=0, correction=0)
            shift = mean - means.setdefault(i, mean)  # exactly 0 for a constant coordinate
            means[i] = means[i] + share * shift
            squares[i] = squares.get(i, 0) + added * variance + count * share * shift.square()
        count += added
    return ((means[i], (squares[i] / (count - 1)).sqrt()) for i in means)
