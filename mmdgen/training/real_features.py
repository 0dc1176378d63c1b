"""The features of real samples, by row number, with a cache for each encoder."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from mmdgen.dataset import Dataset
from mmdgen.training.feature_space import FeatureSpace
from mmdgen.training.ranks import Ranks

_CHUNK_NUMBERS = 2**20  # of samples that are encoded at once
_SAMPLED_ROWS, _SAMPLED_MAPS, _SAMPLED_POSITIONS = 1024, 8192, 40_000


def chunks_of(data: Dataset, rows: np.ndarray, device: torch.device) -> Iterator[Tensor]:
    """Yield some rows on a device, in chunks of a size that suits an encoder."""
    return (chunk.to(device) for chunk in data.stream(rows, _chunk_size(data, device)))


def _chunk_size(data: Dataset, device: torch.device) -> int:
    size = max(4, min(data.domain.modality.chunk_rows, _CHUNK_NUMBERS // math.prod(data.domain.shape)))
    return 4 * size if device.type == "cuda" else size  # which would otherwise wait for the host


class RealFeatures:
    """The features of a data set's training rows. The rows are read again only for an encoder that is not cached.

    Args:
        wanted: The numbers of the blocks that steps need.
    """

    def __init__(self, data: Dataset, space: FeatureSpace, wanted: set[int], device: torch.device) -> None:
        self.data, self.space, self.wanted, self.device = data, space, wanted, device
        self.tables: dict[int, Tensor] = {}
        self.uncached = list(range(len(space.declared)))  # the numbers of encoders

    def prepare(self, rows: np.ndarray, budget: float, sampled: set[int]) -> dict[int, Tensor]:
        """Encode ``rows`` once, for as many encoders as fit in ``budget`` bytes.

        Returns:
            From the same pass, a sample of each of the ``sampled`` blocks.
        """
        cached, tables = self._allocate(int(rows.max()) + 1, budget)
        samples = {i: _Sample(len(rows), self.space.holds_positions[i]) for i in sampled}
        index, start = torch.from_numpy(rows).to(self.device), 0
        for chunk in chunks_of(self.data, rows, self.device):
            encoders = {*cached, *(self.space.encoder_of(i) for i, sample in samples.items() if start < sample.rows)}
            if not encoders:
                break
            for i, block in (item for number in encoders for item in self.space.encode(number, chunk).items()):
                if i in tables:
                    tables[i].index_copy_(0, index[start : start + len(chunk)], block.to(tables[i].dtype))
                if i in samples and start < samples[i].rows:
                    samples[i].add(block)
            start += len(chunk)
        self.tables, self.uncached = tables, [number for number in self.uncached if number not in cached]
        return {i: sample.values[: sample.filled] for i, sample in samples.items()}

    @torch.no_grad()
    def __call__(self, rows: Tensor, ranks: Ranks) -> dict[int, Tensor]:
        """Return the wanted blocks for some rows. The ranks share the work of encoding what is not cached."""
        index = to_device(rows, self.device)
        blocks = {i: table.index_select(0, index).float() for i, table in self.tables.items()}
        if self.uncached:
            ranks = ranks if len(rows) >= ranks.count else Ranks()
            values = self.values(rows[ranks.share(len(rows))])
            own = {i: b for n in self.uncached for i, b in self.space.encode(n, values).items() if i in self.wanted}
            blocks.update(zip(own, ranks.gather(list(own.values()), len(rows))))
        return blocks

    def values(self, rows: Tensor) -> Tensor:
        """Return some rows themselves, in network units, on the device."""
        return to_device(self.data.rows(rows.numpy()), self.device)

    def conditions(self, rows: np.ndarray) -> Tensor | None:
        """Return the encoded conditions of some rows, on the device, if there are any."""
        given = self.data.condition_rows(rows)
        if given is None:
            return None
        return to_device(self.data.domain.conditions.encode(given), self.device)

    def stream(self, rows: np.ndarray) -> Iterator[list[Tensor]]:
        """Yield the ordinary blocks of many rows, a few rows at a time."""
        parts = torch.from_numpy(rows).split(_chunk_size(self.data, self.device) if self.uncached else 1024)
        return (self.space.groups(self(part, Ranks())) for part in parts)

    def _allocate(self, rows: int, budget: float) -> tuple[list[int], dict[int, Tensor]]:
        """Choose the encoders whose features fit in ``budget`` bytes, and return them with empty tables for those."""
        dtype = torch.float16 if self.data.domain.modality.suits_16_bits else torch.float32
        cached, tables = [], dict[int, Tensor]()
        for number in sorted(self.uncached, key=lambda number: self.space.declared[number].cheap):
            shapes = {i: self.space.shapes[i] for i in self.wanted if self.space.encoder_of(i) == number}
            needed = rows * sum(shape.numel() for shape in shapes.values()) * dtype.itemsize
            if needed <= budget:
                budget -= needed
                cached.append(number)
                tables |= {i: torch.empty(rows, *shape, dtype=dtype, device=self.device) for i, shape in shapes.items()}
        return cached, tables


class _Sample:
    """Real features for a head to fit: whole rows of an ordinary block, or some positions of many more rows."""

    def __init__(self, rows: int, of_positions: bool) -> None:
        self.rows = min(rows, _SAMPLED_MAPS if of_positions else _SAMPLED_ROWS)
        self.each = _SAMPLED_POSITIONS // self.rows if of_positions else None
        self.values, self.filled = torch.empty(0), 0

    def add(self, block: Tensor) -> None:
        if self.each is not None and self.each < block.shape[1]:
            chosen = torch.rand(block.shape[:2], device=block.device).topk(self.each).indices
            block = block.take_along_dim(chosen[..., None], dim=1)
        if not self.filled:  # all at once: small pieces between an encoder's large ones would fragment the heap
            self.values = block.new_empty(self.rows + len(block), *block.shape[1:])
        self.values[self.filled : self.filled + len(block)] = block
        self.filled += len(block)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor from the CPU, without making the host wait for a GPU."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
