"""Finding out whether a generator reproduces the samples that it was trained on.

Any generator comes near a real sample now and then. Held-out samples show how often, in two ways, and a generator
copies if either comparison says so:

- Its samples match training records more often than held-out records. The split was random, so this is an exact test,
  and it holds however discrete the data is.
- Its samples match real ones more often than real samples do, when each in turn is held out from the rest. This needs
  no split, and it also notices a generator that keeps returning the same few.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from mmdgen.metrics.nearest import Matches, NearestReal
from mmdgen.model import Model

COPY_RATIO = 1 / 4
"""A sample is a *near copy* if it is nearer to a real one than this share of the way to that one's third neighbour."""

_LEVEL = 1e-3  # the chance that one comparison accuses an honest generator
_LEAST_EXCESS = 0.01  # of the samples. Less than this, over what held-out records get, is not called copying
_FEWEST_SAMPLES, _SAMPLES_OF_A_CLASS = 256, 12
_HELD_OUT_IN_TURN = 512
_MOST_ALIKE = 0.05  # of real samples that match others. More would be near-duplicates, which are no excuse
_RATES = (0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.3, 0.5, 1.0)


@dataclass
class Finding:
    """How many of some samples were near copies, and whether held-out samples explain that.

    Attributes:
        classes: The classes whose own samples had too many near copies.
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
    """Say in words how much copying a check could have noticed, given its `Finding.visible_rate`."""
    if not visible_rate:
        return "but fresh rows would repeat these too, so no copying could have shown"
    return f"copying by {visible_rate:.0%} of samples would have shown"


class Criterion(NamedTuple):
    """One definition of a match.

    Attributes:
        ratio: A sample matches a real one if it is nearer than this share of the real one's reach.
        least_reach: Only real samples with at least this reach count.
        chance: The largest share of fresh real samples that would match.
    """

    ratio: float
    least_reach: float
    chance: float = 0.0

    def met_by(self, matches: Matches) -> np.ndarray:
        return matches.within(self.ratio) & (matches.reaches >= self.least_reach)


class CopyFinder:
    """Judges whether generators copy one data set.

    This class suits data in which honest samples hardly ever come near a real one. For data in which they do, a
    subclass overrides `criteria` and `chance_in_class`.

    Attributes:
        ratio: The `COPY_RATIO` for this data.
        sample_count: How many samples a check draws, if that is over 256.
    """

    ratio, sample_count = COPY_RATIO, 0

    def __init__(self, nearest: NearestReal) -> None:
        self.nearest, self.data = nearest, nearest.data

    def examine(self, model: Model, seed: int = 0, held_out: np.ndarray | None = None) -> Finding:
        """Draw samples of every class, and judge them. ``held_out`` are the rows that the model was not trained on."""
        classes: list = model.domain.classes or [None]
        each = max(_SAMPLES_OF_A_CLASS, max(_FEWEST_SAMPLES, self.sample_count) // len(classes))
        samples = (batch for i, name in enumerate(classes) for batch in model.stream(each, seed + i, name))
        matches = self.nearest.of_samples(samples)
        held_out = self.data.partition.held_out if held_out is None else held_out
        near = matches.within(self.ratio)
        by_class = zip(classes, near.reshape(-1, each), matches.rows.reshape(-1, each))
        named = [name for name, met, rows in by_class if name and met.sum() > _most(rows, self.chance_in_class(name))]
        sides = self._sides(held_out if self.nearest.unsearched is None else held_out[:0])
        is_copying = bool(named) or self._copies(matches, sides)
        return Finding(len(near), int(near.sum()), is_copying, named, self._visible_rate(matches, held_out, sides))

    @functools.cached_property
    def criteria(self) -> list[Criterion]:
        """The ways in which a sample can match a real one. Too many matches of any one kind are copying."""
        return [Criterion(self.ratio, 0, min(1.5 * self.in_turn[1].within(self.ratio).mean(), _MOST_ALIKE))]

    def chance_in_class(self, name: str) -> float:
        """Return the largest share of one class's samples that could be near copies by chance."""
        return self.criteria[0].chance + 0.1

    @functools.cached_property
    def in_turn(self) -> tuple[np.ndarray, Matches]:
        """Some real rows, and what each of them matches when it is held out from the rest."""
        rows = np.random.default_rng(0).permutation(self.nearest.count)[:_HELD_OUT_IN_TURN]
        return rows, self.nearest.of_rows(rows)

    def _sides(self, held_out: np.ndarray) -> np.ndarray:
        """Return, for each record, 1 if it was trained on, 2 if it was held out, and otherwise 0."""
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
        """Test whether held-out records are rarer among the matched ones than a random split allows."""
        matched = self.data.samples.records_of(rows[met])
        (_, trained, held), (_, on_trained, on_held), (_, *different) = (
            np.bincount(some, minlength=3) for some in (sides, sides[matched], sides[np.unique(matched)])
        )
        if not held or on_trained - on_held * trained / held < _LEAST_EXCESS * len(met):
            return False
        return bool(stats.hypergeom.cdf(different[1], trained + held, held, sum(different)) < _LEVEL)

    def _visible_rate(self, matches: Matches, held_out: np.ndarray, sides: np.ndarray) -> float:
        """Find the least rate of copying that would show, by replacing two thirds of each rate with training rows."""
        rng, count = np.random.default_rng(0), len(matches.rows)
        trained = np.setdiff1d(np.arange(self.nearest.count), held_out, assume_unique=True)
        trained = self.nearest.first_equal[trained]  # as a search finds them
        planted = Matches(rng.choice(trained, count), np.zeros(count), rng.choice(self.in_turn[1].reaches, count))
        order = rng.permutation(count)
        for rate in _RATES:
            replaced = order < (rate if rate == 1 else rate * 2 / 3) * count
            if self._copies(Matches(*(np.where(replaced, *parts) for parts in zip(planted, matches))), sides):
                return rate
        return 0.0


def _most(rows: np.ndarray, chance: float) -> float:
    """Return the most matches allowed to an honest generator, among samples whose nearest real ones are ``rows``.

    Samples that crowd round one real one match it or miss it together, so they count as fewer trials.
    """
    crowds = np.unique(rows, return_counts=True)[1]
    together = (crowds * (crowds - 1)).sum() / (len(rows) * (len(rows) - 1))  # the chance that two are in one crowd
    trials = max(3, round(1 / max(together, 1 / len(rows))))
    return max(2.0, stats.binom.isf(_LEVEL, trials, min(1.0, chance)) / trials * len(rows))
