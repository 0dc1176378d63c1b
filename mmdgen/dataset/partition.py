"""Which rows are trained on, which are held out, and which label each training row has."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from mmdgen.privacy import one_row_each
from mmdgen.samples import Samples


@dataclass(frozen=True)
class Partition:
    """Row numbers of a data set, in a shuffled order.

    Args:
        train: The rows that are trained on. With ``n`` samples, row ``n + i`` is the mirror image of row ``i``.
        held_out: The rows that only measure progress and copying.
        labels: The generator's label for each training row: its class at first, and later its cluster.
        codes: For a paired start, the latent of each training row.
    """

    train: np.ndarray
    held_out: np.ndarray
    labels: np.ndarray
    codes: np.ndarray | None = None

    def with_mirror_images(self, count: int, mirrored: np.ndarray) -> "Partition":
        """Add the mirror images of the training rows where ``mirrored`` is true, in a set of ``count`` samples.

        The other rows are listed twice, so that classes keep their shares.
        """
        # The first rows often stand for all, so they are different samples, and half of them mirrored.
        flipped = np.arange(len(self.train)) % 2
        first, second = self.train + count * mirrored * flipped, self.train + count * mirrored * (1 - flipped)
        return Partition(np.concatenate([first, second]), self.held_out, np.tile(self.labels, 2))

    def without_mirror_images(self, count: int) -> "Partition":
        """Undo `with_mirror_images`, if it was applied."""
        kept = len(self.train) // 2 if self.train.max() >= count else None
        return Partition(self.train[:kept] % count, self.held_out, self.labels[:kept])

    @property
    def validation(self) -> np.ndarray:
        """The held-out rows, on which progress is measured, or the training rows if under two are held out."""
        return self.held_out if len(self.held_out) >= 2 else self.train


def split_rows(
    samples: Samples, duplicates: Callable[[Samples, np.ndarray], Iterable[np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the training rows and the held-out rows, each shuffled. The split is the same for every seed.

    Without a test split, about a tenth is held out, up to 2,000 rows, and nothing from under 100.
    Held-out pairs choose a conditional model's weights, so a small set with conditions gives up to a fifth.
    A class of under 20 gives at most one row, and a class of under 10 none.

    Args:
        duplicates: `Modality.duplicates`. A row is held out together with its duplicates, or not at all.
    """
    count = len(samples.values)
    order, held = np.random.default_rng(0).permutation(count), np.zeros(count, bool)
    held[count - samples.held_out :] = True
    quota = min(count // 10, 2000) if count >= 100 and not samples.held_out else 0
    if samples.conditions is not None and count >= 20 and not samples.held_out:
        quota = max(quota, min(count // 5, 100))
    labels = np.zeros(count, int) if samples.labels is None else samples.labels + 1  # 0 is for those left out
    sizes = np.bincount(labels)
    spare = np.select([sizes >= 20, sizes >= 10], [sizes // 2, 1], 0)
    # Every record has the same chance, however many rows it has, as the check for copies assumes.
    taken, candidates = 0, order[np.isin(order, one_row_each(samples.records_of(np.arange(count))))][:quota]
    for group in duplicates(samples, candidates) if quota else ():
        if taken == quota:
            break
        needed = np.bincount(labels[group], minlength=len(sizes))
        if not held[group].any() and (needed <= spare).all() and taken + len(group) <= quota:
            held[group], spare, taken = True, spare - needed, taken + len(group)
    if samples.labels is not None:
        order = order[samples.labels[order] >= 0]
    return order[~held[order]], order[held[order]]
