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

    def forward(self, samples: Tensor) -> list[Tensor]:
        """Every encoder's blocks, each as float32 of shape ``(n, groups, d)``."""
        blocks = (block for encoder in self.encoders for block in encode(encoder, samples))
        return [(block - centre) * factor for block, (centre, factor) in zip(blocks, self.scaling)]

    @torch.inference_mode(False)  # validation may come first, and training needs ordinary tensors
    @torch.no_grad()
    def calibrate(self, chunks: list[Tensor]) -> None:
        """Set the scales from real samples."""
        self.scaling = []
        for encoder in self.encoders:
            if fit := getattr(encoder, "fit", None):
                fit(chunks[0])
            for parts in zip(*(encode(encoder, chunk) for chunk in chunks)):
                deviation, centre = torch.std_mean(torch.cat(parts), dim=0)
                if not (deviation.isfinite().all() and deviation.max() > 0):
                    raise InputError(
                        f"the {type(encoder).__name__} features of the real samples are constant or not finite."
                    )
                # What hardly varies, such as a blank corner, must not be magnified without bound.
                floored = deviation.clamp_min(0.1 * deviation.mean())
                each = 1 / floored if getattr(encoder, "standardise", False) else 1.0
                spread = 2**0.5 * (each * deviation).norm(dim=-1, keepdim=True)
                self.scaling.append((centre, each / spread.clamp_min(0.1 * spread.max())))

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


def encode(encoder: nn.Module, samples: Tensor) -> list[Tensor]:
    """One encoder's blocks, unscaled."""
    output = encoder(samples)
    blocks = [output] if isinstance(output, Tensor) else output
    return [(block if block.ndim == 3 else block.flatten(1)[:, None]).float() for block in blocks]
