"""One global batch, of which each rank of a distributed run holds a share."""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from mmdgen.training.buffers import load_growing

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    """This process's number among those of a distributed run, their count, and the exchanges between them."""

    rank: int = 0
    count: int = 1

    def share(self, rows: int) -> slice:
        """Return this rank's slice of a batch of so many ``rows``. Shares may be unequal."""
        return slice(rows * self.rank // self.count, rows * (self.rank + 1) // self.count)

    def gather(self, blocks: list[Tensor], rows: int) -> list[Tensor]:
        """Join every rank's share of some blocks, in one exchange. Gradients reach this rank's share alone."""
        if self.count == 1 or not blocks:
            return blocks
        widths, mine = [block[0].numel() for block in blocks], self.share(rows)
        own = torch.cat([block.flatten(1) for block in blocks], dim=1)
        whole = own.new_zeros(rows, sum(widths))
        whole[mine] = own.detach()
        torch.distributed.all_reduce(whole)
        whole[mine] = own
        return [part.unflatten(1, block.shape[1:]) for part, block in zip(whole.split(widths, 1), blocks)]

    def concatenate(self, part: Tensor) -> Tensor:
        """Concatenate every rank's ``part``. All must have the same shape."""
        return self.gather([part], len(part) * self.count)[0]

    def from_first(self, value: Value) -> Value:
        """Return the first rank's ``value`` on all ranks, whose own could differ with their rounding or memory."""
        box = [value]
        if self.count > 1:
            torch.distributed.broadcast_object_list(box)
        return box[0]

    def equalise(self, module: nn.Module, device: torch.device) -> None:
        """Give a module the state that it has on the first rank."""
        if self.count > 1:
            load_growing(module, self.from_first(module.cpu().state_dict()))
            module.to(device)
