"""Row numbers to real features, with a cache for each encoder."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from mmdgen.data import DataModule
from mmdgen.training.ranks import Ranks
from mmdgen.training.space import Space

_CHUNK_NUMBERS = 2**21  # pixels' worth that are encoded at once


def chunks_of(data: DataModule, rows: np.ndarray, device: torch.device) -> Iterator[Tensor]:
    """Some rows on a device, in pieces that suit an encoder."""
    size = max(8, min(128 if data.units.is_images else 8192, _CHUNK_NUMBERS // math.prod(data.units.shape)))
    return (chunk.to(device) for chunk in data.stream(rows, size))


class RealFeatures:
    """The features of a data set's rows. Pixels are read only for an encoder that is not cached."""

    def __init__(self, data: DataModule, space: Space, device: torch.device) -> None:
        self.data, self.device = data, device
        first = data.rows(np.arange(min(2, len(data.samples.values)))).to(device)
        self.encoders = space.parts(first)
        self.shapes = [[block.shape[1:] for block in encode(first)] for encode in self.encoders]
        self.cheap = [encoder.cheap for encoder in space.declared]
        self.tables: dict[int, list[Tensor]] = {}

    def cache(self, rows: np.ndarray, budget: float) -> None:
        """Encode ``rows`` once, for as many encoders as fit in ``budget`` bytes. Images are kept in float16."""
        dtype, count = torch.float16 if self.data.units.is_images else torch.float32, len(self.data.samples.values)
        tables = {}
        for i in sorted(range(len(self.encoders)), key=self.cheap.__getitem__):
            needed = count * sum(shape.numel() for shape in self.shapes[i]) * dtype.itemsize
            if needed <= budget:
                budget -= needed
                tables[i] = [torch.empty(count, *shape, dtype=dtype, device=self.device) for shape in self.shapes[i]]
        index, start = torch.from_numpy(rows).to(self.device), 0
        for chunk in chunks_of(self.data, rows, self.device) if tables else ():
            for i, columns in tables.items():
                for column, block in zip(columns, self.encoders[i](chunk)):
                    column.index_copy_(0, index[start : start + len(chunk)], block.to(dtype))
            start += len(chunk)
        self.tables = tables

    @torch.no_grad()
    def __call__(self, rows: Tensor, ranks: Ranks) -> list[Tensor]:
        """Every block for some training rows. The ranks share the work of encoding what is not cached."""
        ranks = ranks if len(rows) >= ranks.count else Ranks()
        index = to_device(rows, self.device)
        if len(self.tables) < len(self.encoders):
            values = to_device(self.data.rows(rows[ranks.share(len(rows))].numpy()), self.device)
        blocks = []
        for i, encode in enumerate(self.encoders):
            if i in self.tables:
                blocks += [column.index_select(0, index).float() for column in self.tables[i]]
            else:
                blocks += ranks.gather(encode(values), len(rows))
        return blocks

    def stream(self, rows: np.ndarray) -> Iterator[list[Tensor]]:
        """Every block for many training rows, a few rows at a time."""
        size = max(8, _CHUNK_NUMBERS // max(1024, math.prod(self.data.units.shape) * 4))
        return (self(part, Ranks()) for part in torch.from_numpy(rows).split(size))


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor from the CPU, without making the host wait for a GPU."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
