import math

import numpy as np
import pytest
import torch
from support import commands
from support.commands import QUICK

import mmdgen
from mmdgen.metrics.calibration import Forecasts, verdict

pytestmark = pytest.mark.usefixtures("workdir")


def normal(spread, columns=1):
    torch.manual_seed(0)
    return Forecasts(spread * torch.randn(20_000, 20, columns), torch.randn(20_000, columns)).scores()


def test_scores_of_the_true_law_have_their_closed_forms_even_from_few_draws():
    expected = {"coverage_50": 0.5, "coverage_90": 0.9, "least_coverage_90": 0.9, "crps": math.pi**-0.5}
    assert normal(1, 2) == pytest.approx(expected | {"energy_score": math.pi**0.5 / 2}, abs=0.01)


def test_ties_among_whole_numbers_do_not_inflate_coverage():
    torch.manual_seed(0)
    values = torch.poisson(torch.full((20_000, 31, 1), 0.7))
    assert Forecasts(values[:, 1:], values[:, 0]).coverage(0.9).item() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(
    ("spread", "expected"), [(0.001, "too narrow"), (0.7, "too narrow"), (1, "right"), (2, "too wide")]
)
def test_the_verdict_names_the_fault(spread, expected):
    assert verdict(normal(spread), 500) == expected


def test_eval_shows_that_a_model_of_a_rising_line_is_wrong_for_a_falling_one(capsys):
    rng = np.random.default_rng(0)
    c, noise = rng.uniform(-1, 1, 1500), 0.1 * rng.standard_normal(1500)
    model = mmdgen.train((3 * c + noise, c), out="run", **QUICK)
    right = mmdgen.evaluate(model, (3 * c + noise, c))["conditional"]
    assert (right["intervals"], right["pairs"]) == ("right", 150)
    assert right["generated"]["auc"] < 0.62
    assert right["generated"]["crps"] == pytest.approx(right["linear"]["crps"], rel=0.1)
    np.savez("falling.npz", x=noise - 3 * c, c=c)
    wrong = mmdgen.evaluate(model, "falling.npz")["conditional"]
    assert wrong["generated"]["auc"] > 0.9 > 0.2 > wrong["generated"]["coverage_90"]
    assert commands.mmdgen("eval", "run", "--data", "falling.npz") == 0
    assert "TOO NARROW or in the wrong place" in capsys.readouterr().out
    with pytest.raises(mmdgen.InputError, match="takes conditions, but the data has none"):
        mmdgen.evaluate(model, noise)


def test_eval_shows_that_classes_are_swapped():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=1500)
    x = 5 * labels + rng.standard_normal(1500)
    model = mmdgen.train((x, labels + 3), **QUICK | {"steps": 150, "clusters": 1, "warm_up": 10})
    right, wrong = (mmdgen.evaluate(model, (x, each))["conditional"] for each in (labels + 3, 4 - labels))
    assert right["generated"]["coverage_90"] > 0.7 > 0.2 > wrong["generated"]["coverage_90"]
    assert wrong["generated"]["auc"] > 0.95
