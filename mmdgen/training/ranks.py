"""One global batch, of which each rank of a distributed run holds a share."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class Ranks:
    """This process's number, and how many there are."""

    rank: int
    count: int

    def share(self, rows: int) -> slice:
        """This rank's rows of a batch. Shares may be unequal."""
        return slice(rows * self.rank // self.count, rows * (self.rank + 1) // self.count)

    def gather(self, blocks: list[Tensor], rows: int) -> list[Tensor]:
        """Whole blocks, detached, from each rank's share of them, in one exchange."""
        if self.count == 1:
            return [block.detach() for block in blocks]
        widths = [block[0].numel() for block in blocks]
        whole = blocks[0].new_zeros(rows, sum(widths))
        whole[self.share(rows)] = torch.cat([block.detach().flatten(1) for block in blocks], dim=1)
        torch.distributed.all_reduce(whole)
        return [part.unflatten(1, block.shape[1:]) for part, block in zip(whole.split(widths, 1), blocks)]
