"""Which rows train, which are held out, and which problem each training row belongs to."""

from dataclasses import dataclass

import numpy as np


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

    def with_mirror_images(self, count: int, mirrored: np.ndarray) -> "Partition":
        """With the mirror images of the ``mirrored`` training rows too, for a set of ``count`` samples.

        The other rows are there twice, so that classes keep their shares.
        """
        # The first rows often stand for all, so they are different samples, and half of them mirrored.
        flipped = np.arange(len(self.train)) % 2
        first, second = self.train + count * mirrored * flipped, self.train + count * mirrored * (1 - flipped)
        return Partition(np.concatenate([first, second]), self.held_out, np.tile(self.labels, 2))

    @property
    def measured(self) -> np.ndarray:
        """The held-out rows, or the training rows if hardly any are held out."""
        return self.held_out if len(self.held_out) >= 2 else self.train
