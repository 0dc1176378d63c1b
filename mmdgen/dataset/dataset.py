"""`Dataset`: samples with their codec and their split, which is all that training and scoring read."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mmdgen.dataset.partition import Partition
from mmdgen.errors import counted
from mmdgen.model import Domain
from mmdgen.samples import Samples


@dataclass(frozen=True)
class Dataset:
    """A data set that is ready to train on. `mmdgen.dataset.prepare` makes one."""

    samples: Samples
    domain: Domain
    partition: Partition

    def rows(self, index: np.ndarray) -> Tensor:
        """Return some rows in network units, on the CPU. Numbers past the last row stand for mirror images."""
        mirrored, index = np.divmod(index, len(self.samples.values))
        rows = self.domain.codec.encode(np.asarray(self.samples.values)[index])
        if mirrored.any():
            chosen = torch.from_numpy(mirrored > 0)
            rows[chosen] = self.domain.modality.mirror(rows[chosen])
        return rows

    def stream(self, index: np.ndarray, size: int = 128) -> Iterator[Tensor]:
        """Yield the same as `rows`, ``size`` rows at a time."""
        return (self.rows(index[start : start + size]) for start in range(0, len(index), size))

    def condition_rows(self, index: np.ndarray) -> Tensor | None:
        """Return the conditions of some rows, as the numbers of `Conditions.read`, if there are any."""
        return None if self._conditions is None else self._conditions[index % len(self._conditions)]

    @functools.cached_property
    def _conditions(self) -> Tensor | None:
        return self.domain.conditions.read(self.samples.conditions, len(self.samples.values), strict=False)

    def class_numbers(self, index: np.ndarray) -> np.ndarray:
        """Return the class of each of some rows if the generator is conditional on classes, and otherwise zeros."""
        labels = self.samples.labels
        if labels is None or not self.domain.classes:
            return np.zeros_like(index)
        return labels[index % len(labels)].astype(np.int64)

    @property
    def validation_rows(self) -> np.ndarray:
        """The rows that each progress report is measured on."""
        return self.partition.validation[: self.domain.modality.validation_rows]

    @property
    def has_mirror_images(self) -> bool:
        return bool(self.partition.train.max() >= len(self.samples.values))

    def with_partition(self, partition: Partition) -> "Dataset":
        """Return the data set with another partition, such as one into clusters, and with its labels' true shares."""
        count = len(self.domain.label_weights)
        shares = np.bincount(partition.labels, minlength=count) / len(partition.labels)
        return Dataset(self.samples, replace(self.domain, label_weights=shares.tolist() if count else []), partition)

    def digests(self) -> dict[str, str]:
        """Return the hashes by which a checkpoint knows its data: of what is learned, and of the whole source."""
        learned = self.samples.fingerprint(with_labels=bool(self.domain.classes or self.domain.conditions.width))
        return {"learned": learned, "source": self.samples.source_digest}

    def summary(self) -> str:
        """Describe the data set, as in ``70,000 grey images of 28x28 in 10 classes``."""
        samples, domain = self.samples, self.domain
        count = len(samples.values) if samples.labels is None else np.count_nonzero(samples.labels >= 0)
        details = {
            f" ({samples.changes})": samples.changes,
            f" in {len(domain.classes)} classes": domain.classes,
            f", given {counted(len(domain.conditions.columns), 'condition')}": domain.conditions.width,
            ", and their mirror images": self.has_mirror_images,
        }
        return f"{count:,} {domain.codec.describe()}" + "".join(text for text, applies in details.items() if applies)
