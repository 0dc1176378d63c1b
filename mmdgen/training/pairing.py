"""The paired start: at first, each real sample has a latent of its own, and the generator is pulled towards it.

Regression finds the layout of pictures much sooner than a witness does. It also averages, and on a small
set it copies, so the pull fades out and the flow finishes alone.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

_REGRESSING = 1 / 12  # of the paired part


@dataclass(frozen=True)
class Pairing:
    """When latents are paired, and how hard the pairs pull.

    Args:
        share: The part of the run in which latents are paired.
        regression: Spend the first twelfth of that on plain regression onto the samples.
        dissolve: In this last share of it, the codes dissolve into noise as the pull fades, and until then the pull is
            whole. With 0, the codes stay as they are and the pull fades throughout.
    """

    share: float = 0.0
    regression: bool = True
    dissolve: float = 0.0

    def pull(self, step: int, total: int | None) -> float:
        """Return the size of the pull, where a balanced head's force is 1. It falls linearly to 0."""
        return min(1.0, self._left(step, total) / (self.dissolve or 1))

    def code_share(self, step: int, total: int | None) -> float:
        """Return the share of a paired latent's variance that is its partner's code."""
        return self.pull(step, total) if self.dissolve else 1.0

    def is_regressing(self, step: int, total: int | None) -> bool:
        return self.regression and self._left(step, total) > 1 - _REGRESSING

    def _left(self, step: int, total: int | None) -> float:
        return max(0.0, 1 - step / (self.share * total)) if self.share and total else 0.0


def find_codes(points: Tensor, labels: Tensor, width: int) -> Tensor:
    """Give each point a latent: its principal components about its cluster's mean, whitened.

    Where the points span fewer than ``width`` dimensions, the rest are random.
    """
    points = points.cpu().double()
    sums = points.new_zeros(int(labels.max()) + 1, points.shape[1]).index_add_(0, labels, points)
    centred = points - (sums / labels.bincount().clamp_min(1)[:, None])[labels]
    variances, axes = (part.flip(-1)[..., :width] for part in torch.linalg.eigh(centred.T @ centred / len(points)))
    kept = variances > 1e-6 * variances[0]
    codes = torch.randn(len(points), width)
    codes[:, : int(kept.sum())] = centred @ axes[:, kept] / variances[kept].sqrt()
    return codes
