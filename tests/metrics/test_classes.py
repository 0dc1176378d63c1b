import numpy as np
import pytest
import torch

from mmdgen.metrics.classes import class_scores

LABELS = np.arange(600) % 3


def points(labels):
    return torch.randn(len(labels), 4) + 8 * torch.eye(4)[labels]


def test_a_class_that_is_confused_or_narrow_shows_in_its_own_scores():
    x = points(np.where((LABELS == 1) & (np.arange(600) < 300), 0, LABELS))
    x[LABELS == 2] = 8 * torch.eye(4)[2] + 0.2 * torch.randn(200, 4)
    good, confused, narrow = class_scores(x, LABELS, points(LABELS), LABELS, 0).values()
    assert min(good["precision"], good["recall"], good["recognised"], narrow["precision"]) > 0.85
    assert confused["recognised"] == pytest.approx(0.5, abs=0.02)
    assert confused["kid"] > 20 * abs(good["kid"])
    assert narrow["recall"] < 0.1


def test_without_classes_recall_shows_the_one_that_is_missing():
    found = class_scores(points(LABELS % 2), None, points(LABELS), LABELS, 0)
    assert [round(scores["recall"]) for scores in found.values()] == [1, 1, 0]
