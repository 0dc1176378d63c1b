"""Keeping the weights that do best on held-out pairs, since a conditional generator soon learns its own by heart."""

import copy
import math

import torch
from torch import Tensor, nn

_CHECKS, _SOONEST = 30, 10  # in a run, and the fewest steps between two


class Selection(nn.Module):
    """Holds the running EMA of a generator, of which the best so far is copied to the one that is exported.

    Attributes:
        running: The EMA, which every step updates.
        score: The held-out score of the exported weights.
        step: The step that they are from.
    """

    score: Tensor
    step: Tensor

    def __init__(self, exported: nn.Module) -> None:
        super().__init__()
        self.running, device = copy.deepcopy(exported).eval(), next(exported.parameters()).device
        self.register_buffer("score", torch.tensor(math.inf, device=device))
        self.register_buffer("step", torch.tensor(0, device=device))

    def is_due(self, step: int, total: int | None) -> bool:
        """Return whether the weights after so many steps are to be scored."""
        return step in (1, total) or step % max(_SOONEST, (total or 3000) // _CHECKS) == 0

    def offer(self, score: float | None, step: int, exported: nn.Module) -> None:
        """Copy the running weights to ``exported`` if their ``score`` is the best so far, or if they have none."""
        if score is None or score < self.score:
            exported.load_state_dict(self.running.state_dict())
            self.score.fill_(math.inf if score is None else score)
            self.step.fill_(step)
