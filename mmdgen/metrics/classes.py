"""Scores for each class of a data set, from the features of real and of other samples."""

import numpy as np
import torch
from torch import Tensor

from mmdgen.metrics import distances
from mmdgen.metrics.report import Scores

_FEWEST = 4  # samples of a class, on each side, to compare them


def class_scores(
    x: Tensor, labels: np.ndarray | None, real: Tensor, real_labels: np.ndarray, seed: int
) -> dict[int, Scores]:
    """Compare features ``x`` with ``real`` ones, class by class.

    Args:
        labels: The class that each of ``x`` is meant to have. Without any, there is only each class's recall.

    Returns:
        For each class with enough real samples: how many of ``x`` are meant for it, their KID, precision and recall,
        and the share that is ``recognised`` as that class by a linear classifier of the real ones.
    """
    x, real = x.cpu().double(), real.cpu().double()
    numbers = [n for n, count in zip(*np.unique(real_labels, return_counts=True)) if n >= 0 and count >= _FEWEST]
    if labels is None:
        is_covered = distances.within_reach(real, x).numpy()
        return {int(n): {"recall": float(is_covered[real_labels == n].mean())} for n in numbers}
    guesses, found = _classify(x, real, real_labels), {}
    for number in numbers:
        own, theirs = x[labels == number], real[real_labels == number]
        found[int(number)] = scores = dict[str, float](samples=len(own))
        if len(own) >= _FEWEST:
            scores["kid"] = distances.kernel_distance(own, theirs, seed)
            scores["precision"], scores["recall"] = distances.precision_recall(own, theirs)
            scores["recognised"] = float((guesses[labels == number] == number).mean())
    return found


def _classify(x: Tensor, real: Tensor, labels: np.ndarray) -> np.ndarray:
    """Guess the classes of ``x`` by linear discriminant analysis, with a shrunk covariance, fitted to ``real``."""
    numbers, places = np.unique(labels, return_inverse=True)
    means = torch.stack([real[places == place].mean(0) for place in range(len(numbers))])
    within = (real - means[places]).T.cov(correction=0).reshape(real.shape[1], -1)
    weights = torch.linalg.solve(within + (within.diagonal().mean() + 1e-12) * torch.eye(len(within)), means.T)
    return numbers[(x @ weights - (means * weights.T).sum(1) / 2).argmax(1).numpy()]
