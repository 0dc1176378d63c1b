"""Giving each training row its cluster, in the features that are trained on."""

import dataclasses
import functools
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from mmdgen.dataset import Dataset, Partition
from mmdgen.model import Domain
from mmdgen.training.clusters import Embed, dissolve_small, find_clusters, match_clusters
from mmdgen.training.real_features import RealFeatures

_WIDTH = 128
_FITTED_ROWS = 2048

Draw = Callable[[int, int], list[Tensor]]
"""Takes a label and a count, and returns the features of so many generated samples with that label."""


class Sketch:
    """Maps rows to short vectors to cluster: the principal components of their features, with large blocks pooled."""

    def __init__(self, real: RealFeatures, rows: np.ndarray) -> None:
        self.real, self.rows = real, rows[:_FITTED_ROWS]

    def __call__(self, rows: np.ndarray) -> Tensor:
        return self.of_features(self.real.stream(rows))

    def of_features(self, chunks: Iterable[list[Tensor]]) -> Tensor:
        centre, axes = self._projection
        return torch.cat([(torch.cat(_averaged(blocks), dim=1) - centre) @ axes for blocks in chunks])

    @functools.cached_property
    def _projection(self) -> tuple[Tensor, Tensor]:
        blocks = [torch.cat(parts) for parts in zip(*map(_averaged, self.real.stream(self.rows)))]
        spreads = [block.var(0).sum().sqrt().clamp_min(1e-6).expand(block.shape[1]) for block in blocks]
        points, factor = torch.cat(blocks, dim=1), 1 / torch.cat(spreads)  # every block counts the same
        if points.shape[1] <= _WIDTH:
            return points.mean(0), factor.diag()
        axes = torch.pca_lowrank(points * factor, min(_WIDTH, len(points)))[2]
        return points.mean(0), factor[:, None] * axes


def _averaged(blocks: list[Tensor]) -> list[Tensor]:
    return [block.flatten(1) if block[0].numel() <= 2 * _WIDTH else block.mean(1) for block in blocks]


def label_rows(
    data: Dataset, sketch: Sketch, trained: Domain | None, draw: Draw, embed: Embed | None = None
) -> Partition:
    """Split every class of a data set into clusters, as many as it has labels for at most.

    Args:
        trained: The domain of a generator that was trained before. Each row takes the label whose samples it resembles.
        embed: What to find new clusters in, if not the ``sketch``.
    """
    by_class, each = data.partition, data.domain.labels_per_class
    if each == 1:
        return by_class
    labels = by_class.labels * each
    for number in range(by_class.labels.max() + 1):
        members = by_class.labels == number
        rows, first = by_class.train[members], number * each
        shares = np.array(trained.label_weights[first : first + each] if trained else [])
        if trained and len(used := shares.nonzero()[0]):
            count = trained.modality.trial_samples
            centres = torch.stack([sketch.of_features([draw(first + int(i), count)]).mean(0) for i in used])
            clusters = used[match_clusters(sketch, rows, centres, centres.new_tensor(shares[used]))]
        else:
            clusters = find_clusters(embed or sketch, rows, each)
        labels[members] += dissolve_small(sketch, rows, clusters, data.samples.records_of(rows))
    return dataclasses.replace(by_class, labels=labels)
