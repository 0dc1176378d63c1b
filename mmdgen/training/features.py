"""Samples to scaled groups of vectors: the space in which the flow runs."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from mmdgen.errors import InputError


class Features(nn.Module):
    """Frozen encoders, and a scale for each group of vectors that comes from the data alone.

    Each group is centred, and scaled so that two real samples are 1 apart in root mean square.
    Bandwidths and noise levels are then free of units.
    """

    def __init__(self, encoders: list[nn.Module]) -> None:
        super().__init__()
        if not encoders:
            raise InputError("training needs at least one encoder.")
        self.encoders = nn.ModuleList(encoders).requires_grad_(False).eval()
        self.scaling: list[tuple[Tensor, Tensor]] = []
        self.table: list[Tensor] = []

    def train(self, mode: bool = True) -> "Features":
        return super().train(False)

    def encode(self, samples: Tensor) -> list[Tensor]:
        """Every encoder's blocks, unscaled, each as float32 of shape ``(n, groups, d)``."""
        outputs = (encoder(samples) for encoder in self.encoders)
        blocks = (block for output in outputs for block in ([output] if isinstance(output, Tensor) else output))
        return [(block if block.ndim == 3 else block.flatten(1)[:, None]).float() for block in blocks]

    def forward(self, samples: Tensor) -> list[Tensor]:
        return [(block - centre) * factor for block, (centre, factor) in zip(self.encode(samples), self.scaling)]

    @torch.no_grad()
    def calibrate(self, chunks: Iterable[Tensor]) -> None:
        """Set the scales from real samples."""
        blocks = [torch.cat(parts) for parts in zip(*map(self.encode, chunks))]
        spreads = [(2 * block.var(0).sum(-1, keepdim=True)).sqrt() for block in blocks]
        if not all(spread.isfinite().all() for spread in spreads):
            raise InputError("the real samples' features are not finite. Check the data and the encoders.")
        if not all(spread.max() > 0 for spread in spreads):
            raise InputError("the real samples are all the same to an encoder, so there is no distribution to learn.")
        # A group that hardly varies, such as a blank corner, must not be magnified without bound.
        self.scaling = [(b.mean(0), 1 / s.clamp_min(0.1 * s.max())) for b, s in zip(blocks, spreads)]

    def table_bytes(self, rows: int) -> int:
        """The memory that `tabulate` takes."""
        return 2 * rows * sum(centre.numel() for centre, _ in self.scaling)

    @torch.no_grad()
    def tabulate(self, chunks: Iterable[Tensor], rows: int) -> None:
        """Encode every real sample once, and keep the result in float16."""
        table = [centre.new_empty(rows, *centre.shape, dtype=torch.float16) for centre, _ in self.scaling]
        start = 0
        for chunk in chunks:
            for column, block in zip(table, self(chunk)):
                column[start : start + len(chunk)] = block
            start += len(chunk)
        self.table = table

    def look_up(self, index: Tensor) -> list[Tensor]:
        """The tabulated features of some rows."""
        return [column.index_select(0, index).float() for column in self.table]
