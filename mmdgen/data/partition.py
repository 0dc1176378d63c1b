"""Which rows train, which are held out, and which problem each training row belongs to."""

from dataclasses import dataclass

import numpy as np

from mmdgen.data.samples import Samples


@dataclass(frozen=True)
class Partition:
    """Row numbers, shuffled.

    Args:
        train: The rows that are trained on. Row ``n + i`` of ``n`` samples is the mirror image of row ``i``.
        held_out: The rows that measure progress.
        labels: The generator's label for each training row: its class, or its cluster within its class.
        codes: For a paired start, the latent of each training row.
    """

    train: np.ndarray
    held_out: np.ndarray
    labels: np.ndarray
    codes: np.ndarray | None = None

    def with_mirror_images(self, count: int) -> "Partition":
        """With the mirror images of the training rows too, for a set of ``count`` samples."""
        # The first rows often stand for all, so they are different samples, and half of them mirrored.
        flipped = np.arange(len(self.train)) % 2
        first, second = self.train + count * flipped, self.train + count * (1 - flipped)
        return Partition(np.concatenate([first, second]), self.held_out, np.tile(self.labels, 2))

    @property
    def measured(self) -> np.ndarray:
        """The held-out rows, or the training rows if hardly any are held out."""
        return self.held_out if len(self.held_out) >= 2 else self.train


def split_rows(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """The training rows and the held-out rows, each shuffled, and the same for every seed.

    Without a test split, a tenth is held out, up to 2,000 rows, but nothing from a class of
    under 20 and nothing at all from under 100 rows.
    """
    order = np.random.default_rng(0).permutation(len(samples.values))
    if samples.held_out:
        held = order >= len(order) - samples.held_out
    else:
        held = np.arange(len(order)) < (min(len(order) // 10, 2000) if len(order) >= 100 else 0)
        if samples.labels is not None:
            held &= np.bincount(samples.labels)[samples.labels[order]] >= 20
    return order[~held], order[held]
