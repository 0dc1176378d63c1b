"""Finding out whether a generator reproduces the samples that it was trained on.

Any generator comes near a real sample now and then. Held-out samples show how often, in two ways, and a generator
copies if either comparison says so:

- Its samples match training records more often than held-out records. The split was random, so this is an exact test,
  and it holds however discrete the data is.
- Its samples match real ones more often than real samples do, when each in turn is held out from the rest. This needs
  no split, and it also notices a generator that keeps returning the same few.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from mmdgen import privacy
from mmdgen.data import DataModule
from mmdgen.data.samples import row_keys
from mmdgen.metrics.nearest import NEIGHBOUR, Matches, NearestReal
from mmdgen.nets import Model

COPY_RATIO = 1 / 4
"""A sample is a near copy if it is nearer to a real one than this share of the way to that one's third neighbour.

With under 3 columns of many values, any point would often be, so there the ratio is that of an equally small volume.
"""

_CLOSER = 1 / 16  # of that ratio, for a second look at rows, which chance seldom matches so well
_LEVEL = 1e-3  # the chance that one comparison accuses an honest generator
_LEAST_EXCESS = 0.01  # of the samples. Less than this, over what held-out records get, is not called copying
_FEWEST_SAMPLES, _MOST_SAMPLES, _SAMPLES_OF_A_CLASS = 256, 12_000, 12
_SAMPLES_A_ROW = 20  # so many that 5% of them would match most rows
_PAIRS = 2**25  # of a sample and a row, that a check of rows may compare
_HELD_OUT_IN_TURN = 512
_MOST_ALIKE = 0.05  # of real images that match others. More would be near-duplicates, which are no excuse
_RATES = (0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.3, 0.5, 1.0)


@dataclass
class Finding:
    """How many of some samples were near copies, and whether held-out samples explain that.

    Attributes:
        classes: Those whose own samples had too many.
        visible_rate: About the smallest share of exact copies that the check would have noticed. It is 0 if it would
            have noticed none, as in a few discrete columns, whose rows anyone would repeat. None if it is not known.
    """

    samples: int
    copies: int
    is_copying: bool
    classes: list[str]
    visible_rate: float | None = None

    def __str__(self) -> str:
        where = f", above all in {', '.join(map(repr, self.classes[:5]))}" if self.classes else ""
        return f"{self.copies} of {self.samples} samples were near copies{where}"


def what_would_show(visible_rate: float) -> str:
    """A `Finding`'s ``visible_rate`` in words."""
    if not visible_rate:
        return "but fresh rows would repeat these too, so no copying could have shown"
    return f"copying by {visible_rate:.0%} of samples would have shown"


class _Criterion(NamedTuple):
    """What counts as a match, and the share of fresh real samples that would be one, at most."""

    ratio: float
    least_reach: float
    chance: float = 0.0

    def met_by(self, matches: Matches) -> np.ndarray:
        return matches.within(self.ratio) & (matches.reaches >= self.least_reach)


class CopyFinder:
    """Judges generators of one data set.

    Attributes:
        ratio: The `COPY_RATIO` for this data.
    """

    def __init__(self, data: DataModule) -> None:
        self.data, self.nearest = data, NearestReal(data)
        self._dim = math.inf if data.units.is_images else _free_columns(data)
        self.ratio = COPY_RATIO ** max(1, 3 / self._dim)

    def examine(self, model: Model, seed: int = 0, held_out: np.ndarray | None = None) -> Finding:
        """Draw samples of every class, and judge them. ``held_out`` are the rows that it was not trained on."""
        classes: list = model.domain.classes or [None]
        real = self.nearest.count
        count = 0 if self.data.units.is_images else min(_MOST_SAMPLES, _SAMPLES_A_ROW * real, _PAIRS // real)
        each = max(_SAMPLES_OF_A_CLASS, max(_FEWEST_SAMPLES, count) // len(classes))
        samples = (batch for i, name in enumerate(classes) for batch in model.stream(each, seed + i, name))
        matches = self.nearest.of_samples(samples)
        held_out = self.data.partition.held_out if held_out is None else held_out
        near = matches.within(self.ratio)
        by_class = zip(classes, near.reshape(-1, each), matches.rows.reshape(-1, each))
        named = [name for name, met, rows in by_class if name and met.sum() > _most(rows, self._chance_in_class(name))]
        sides = self._sides(held_out)
        is_copying = bool(named) or self._copies(matches, sides)
        return Finding(len(near), int(near.sum()), is_copying, named, self._visible_rate(matches, held_out, sides))

    @functools.cached_property
    def criteria(self) -> list[_Criterion]:
        """Rows are also judged by closer matches, and among the more isolated half alone, where chance is rare."""
        rows, real = self._in_turn
        if self.data.units.is_images:
            return [_Criterion(self.ratio, 0, min(1.5 * real.within(self.ratio).mean(), _MOST_ALIKE))]
        found = []
        for ratio in (self.ratio, self.ratio * _CLOSER):
            for criterion in (_Criterion(ratio, 0), _Criterion(ratio, float(np.median(real.reaches)))):
                found.append(criterion._replace(chance=self._chance(criterion, np.ones(len(rows), bool))))
        return found

    @functools.cached_property
    def _in_turn(self) -> tuple[np.ndarray, Matches]:
        """Some real rows, and what each matches when it is held out."""
        rows = np.random.default_rng(0).permutation(self.nearest.count)[:_HELD_OUT_IN_TURN]
        return rows, self.nearest.of_rows(rows)

    @functools.cached_property
    def _repeats(self) -> "_Repeats":
        return _find_repeats(self.data.samples.values.reshape(self.nearest.count, -1))

    def _chance(self, criterion: _Criterion, among: np.ndarray) -> float:
        """A generous estimate of how often a fresh row would meet a criterion, from rows held out in turn."""
        rows, real = self._in_turn
        count = max(1, len(np.unique(self.nearest.first_equal[rows[among]])))
        met = criterion.met_by(real) | (self._repeats.by_nature[rows] & (real.reaches >= criterion.least_reach))
        share = met[among].sum() / max(1, among.sum())
        # Evenly spaced rows never match each other, and yet a fresh one might: in few dimensions, or on a full grid.
        share = max(share, (NEIGHBOUR + 1) * criterion.ratio**self._dim, self._repeats.filled)
        return min(1.0, share + max(0, share * (1 - share)) / 2 + 3 * math.sqrt(share / count) + 3 / count)

    def _chance_in_class(self, name: str) -> float:
        samples, chance = self.data.samples, self.criteria[0].chance
        if not self.data.units.is_images and samples.labels is not None and name in samples.classes:
            among = samples.labels[self._in_turn[0]] == samples.classes.index(name)
            chance = max(chance, self._chance(self.criteria[0], among))
        return chance + 0.1

    def _sides(self, held_out: np.ndarray) -> np.ndarray:
        """For each record: 1 if it was trained on, 2 if it was held out, and otherwise 0."""
        samples, every = self.data.samples, np.arange(self.nearest.count)
        used = every if samples.labels is None else every[samples.labels >= 0]
        sides = np.zeros(len(every), int)
        sides[samples.records_of(held_out)] = 2
        sides[samples.records_of(np.setdiff1d(used, held_out, assume_unique=True))] = 1
        return sides

    def _copies(self, matches: Matches, sides: np.ndarray) -> bool:
        for criterion in self.criteria:
            met = criterion.met_by(matches)
            if met.sum() > _most(matches.rows, criterion.chance) or self._prefers_training(matches.rows, met, sides):
                return True
        return False

    def _prefers_training(self, rows: np.ndarray, met: np.ndarray, sides: np.ndarray) -> bool:
        """Whether too few of the records that were matched are held-out ones."""
        matched = self.data.samples.records_of(rows[met])
        (_, trained, held), (_, on_trained, on_held), (_, *different) = (
            np.bincount(some, minlength=3) for some in (sides, sides[matched], sides[np.unique(matched)])
        )
        if not held or on_trained - on_held * trained / held < _LEAST_EXCESS * len(met):
            return False
        return bool(stats.hypergeom.cdf(different[1], trained + held, held, sum(different)) < _LEVEL)

    def _visible_rate(self, matches: Matches, held_out: np.ndarray, sides: np.ndarray) -> float:
        """Found by trial: a share of the samples, with a third to spare, is replaced by training samples."""
        rng, count = np.random.default_rng(0), len(matches.rows)
        trained = np.setdiff1d(np.arange(self.nearest.count), held_out, assume_unique=True)
        trained = self.nearest.first_equal[trained]  # as a search finds them
        planted = Matches(rng.choice(trained, count), np.zeros(count), rng.choice(self._in_turn[1].reaches, count))
        order = rng.permutation(count)
        for rate in _RATES:
            replaced = order < (rate if rate == 1 else rate * 2 / 3) * count
            if self._copies(Matches(*(np.where(replaced, *parts) for parts in zip(planted, matches))), sides):
                return rate
        return 0.0


class _Repeats(NamedTuple):
    """What equal rows say about chance.

    Attributes:
        by_nature: For each row, whether it could come up again by chance, and is there more often than most rows are.
        filled: The share of made-up rows that would be real ones if each column were drawn on its own.
    """

    by_nature: np.ndarray
    filled: float


def _find_repeats(values: np.ndarray) -> _Repeats:
    _, first, group, copies = np.unique(row_keys(values), return_index=True, return_inverse=True, return_counts=True)
    expected, by_nature = privacy.expected_matches(values, first, copies), copies > np.bincount(copies).argmax()
    if (unclear := by_nature & (expected < privacy.NEGLIGIBLE)).any():  # in a few columns, a number may just be popular
        by_nature[unclear] = privacy.expected_matches(values, first[unclear]) > 0.01
    return _Repeats(by_nature[group], float(expected.sum() / len(values)))


def _free_columns(data: DataModule) -> int:
    """How many columns take many values, and at least 1. Near a row, the others are all the same."""
    rows = np.sort(data.point_rows(np.linspace(0, len(data.samples.values) - 1, 256).astype(int)), axis=0)
    different = 1 + (np.diff(rows, axis=0) > 0).sum(0)
    is_number = np.array([not marginal.order for marginal in data.units.marginals] or True)
    return max(1, int((is_number & (different > min(10, different.max() / 2))).sum()))


def _most(rows: np.ndarray, chance: float) -> float:
    """The most matches that an honest generator is allowed, among samples whose nearest real ones are ``rows``.

    Samples that crowd round one real one match it or miss it together, so they count as fewer trials.
    """
    crowds = np.unique(rows, return_counts=True)[1]
    together = (crowds * (crowds - 1)).sum() / (len(rows) * (len(rows) - 1))  # the chance that two are in one crowd
    trials = max(3, round(1 / max(together, 1 / len(rows))))
    return max(2.0, stats.binom.isf(_LEVEL, trials, min(1.0, chance)) / trials * len(rows))
