"""One global batch, of which each rank of a distributed run holds a share."""

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from mmdgen.training.state import load_growing

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    """This process's number, and how many there are."""

    rank: int = 0
    count: int = 1

    def share(self, rows: int) -> slice:
        """This rank's rows of a batch. Shares may be unequal."""
        return slice(rows * self.rank // self.count, rows * (self.rank + 1) // self.count)

    def gather(self, blocks: list[Tensor], rows: int) -> list[Tensor]:
        """Whole blocks from each rank's share of them, in one exchange. Gradients reach this rank's share alone."""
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
        """Every rank's ``part``, one after another. They have one shape."""
        return self.gather([part], len(part) * self.count)[0]

    def from_first(self, value: Value) -> Value:
        """The first rank's ``value``. Devices round differently, and have different amounts of memory."""
        box = [value]
        if self.count > 1:
            torch.distributed.broadcast_object_list(box)
        return box[0]

    def equalise(self, module: nn.Module, device: torch.device) -> None:
        """Give a module the state that it has on the first rank."""
        if self.count > 1:
            load_growing(module, self.from_first(module.cpu().state_dict()))
            module.to(device)
