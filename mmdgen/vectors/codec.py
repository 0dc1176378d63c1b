"""`VectorCodec`: points to standardised columns, and back with the data's own marginals."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from mmdgen import privacy
from mmdgen.dataset import Dataset
from mmdgen.errors import counted
from mmdgen.model import Generator
from mmdgen.model.codec import CONTRADICTION, Codec, require, require_array_form, require_finite
from mmdgen.samples import Samples, chunks, column_moments
from mmdgen.vectors.marginals import Decoder, Marginal
from mmdgen.vectors.quantiles import describe_number, describe_outcome, knots_for

_FITTED_NUMBERS = 30_000_000  # a larger set is described by a random part of its rows
_FEWEST_DRAWS, _MOST_DRAWS, _MOST_DRAWN_NUMBERS = 20_000, 200_000, 4_000_000  # to measure a generator's quantiles
_MAX_QUANTILES = 2**26  # in the table that decoding builds


@dataclass(frozen=True)
class VectorCodec(Codec):
    """Encodes each column by its `Marginal`, and standardises it. That is done in float64, so any units are safe.

    Args:
        shape: ``[slots]``: one for each column, and a second for each column that can be empty.
        row_shape: The shape of one row of the user's array.
        dtype: The type that arrays of samples are written in.
        mean: The mean of each slot.
        scale: What each slot is divided by; 0 if it is constant.
        marginals: One for each column. Without them, columns are only standardised.
        least_records: The fewest records behind any stored value (see `mmdgen.privacy`), or 0 if that is not assured.
    """

    row_shape: list[int]
    dtype: str
    mean: list[float]
    scale: list[float]
    marginals: list[Marginal] = field(default_factory=list)
    least_records: int = 0

    @classmethod
    def of(cls, data: Dataset) -> Self:
        """Return the codec of a data set that is known to be of this kind."""
        return cast(Self, data.domain.codec)

    @classmethod
    def fit(cls, samples: Samples) -> Self:
        values = samples.values.reshape(len(samples.values), -1)
        rows = np.arange(len(values)) if samples.labels is None else np.flatnonzero(samples.labels >= 0)
        if len(rows) * values.shape[1] > _FITTED_NUMBERS:
            rows = np.sort(np.random.default_rng(0).choice(rows, _FITTED_NUMBERS // values.shape[1], replace=False))
        values = values if len(rows) == len(values) else values[rows]
        marginals = cls.fit_marginals(samples, values, samples.records_of(rows))
        if values.dtype.kind == "f":
            dtype = "float32" if values.dtype.itemsize <= 4 else "float64"
        else:
            dtype = values.dtype.name if marginals else "float64"
        mean, scale = column_moments([_slots(marginals, chunk) for _, chunk in chunks(values)])
        if marginals:  # a rare level or value must not outweigh everything else
            scale = np.maximum(scale, [least for marginal in marginals for least in marginal.least_scales])
        form = [len(mean)], list(samples.values.shape[1:]), dtype
        return cls(*form, mean.tolist(), scale.tolist(), marginals, privacy.LEAST_RECORDS if marginals else 0)

    @classmethod
    def fit_marginals(cls, samples: Samples, values: np.ndarray, records: np.ndarray) -> list[Marginal]:
        """Describe each column of ``values``, which are some rows of the ``samples`` and belong to ``records``."""
        if samples.records is None:  # a loader's first batch is too few rows for quantiles
            return []
        labels, classes = samples.labels, len(samples.classes)
        if labels is not None and classes and not privacy.may_hold(labels, samples.records, classes).all():
            return []  # quantiles would ignore a class of a few rows, which the user has chosen to keep
        privacy.require_enough(records, samples.name)
        knots, columns = knots_for(values.shape[1]), np.ascontiguousarray(values.T)
        if samples.conditions is not None:
            return [describe_outcome(column.astype(np.float64), records, knots) for column in columns]
        return [describe_number(column.astype(np.float64), records, False, knots) for column in columns]

    @property
    def sample_shape(self) -> list[int]:
        return [math.prod(self.row_shape)]

    @property
    def names(self) -> list[str]:
        """The names that the data gave its columns. An array gives none."""
        return []

    @property
    def column_names(self) -> list[str]:
        """A name for each column of a decoded sample."""
        return self.names or [f"column {j}" for j in range(self.sample_shape[0])]

    def encode(self, values: np.ndarray) -> Tensor:
        return self.standardised(_slots(self.marginals, values.reshape(len(values), -1)))

    def standardised(self, slots: np.ndarray) -> Tensor:
        """Convert slots ``(n, slots)`` to network units."""
        mean, scale = self._units.numpy()
        return torch.from_numpy(((slots - mean) / np.where(scale, scale, 1)).astype(np.float32))

    def decode(self, output: Tensor) -> Tensor:
        """Convert a generator's output to points ``(n, columns)``. Those that are not float32 are on the CPU."""
        points = self._unstandardised(output)
        points = self._decoder(points) if self._decoder else points
        if self.dtype == "float32":
            return points.float().to(output.device)
        return points if self.dtype in ("float64", "uint64") else points.round().long()

    def limits(self) -> Tensor | None:
        ends = [pair if each.clipped else (-math.inf, math.inf) for each in self.marginals for pair in each.slot_ranges]
        return self.standardised(np.array(ends).T) if ends else None

    def to_array(self, samples: Tensor) -> np.ndarray:
        return samples.cpu().numpy().astype(self.dtype).reshape(-1, *self.row_shape)

    def describe(self) -> str:
        return f"points with {counted(self.sample_shape[0], 'column')}"

    def warnings(self) -> list[str]:
        cause = "an older mmdgen began it or it has a class of under 5"
        return [] if self.least_records else [f"this model may hold values of single rows, because {cause}"]

    def suits(self, samples: Samples) -> bool:
        return list(samples.values.shape[1:]) == self.row_shape

    def succeeding(self, earlier: Codec, generator: nn.Module) -> Self:
        if not isinstance(earlier, VectorCodec) or earlier.least_records:
            return self
        # A table's levels, and a generator's own statistics, are passed on from the earlier model.
        inherits = earlier.names or (isinstance(generator, Generator) and generator.stores_statistics)
        return replace(self, least_records=0) if inherits else self

    def matched_to(self, draw: Callable[[int], Tensor], rough: bool) -> Self:
        """Measure the generator's quantiles in each column, so that decoding maps them onto the data's."""
        if not (mapped := [marginal for marginal in self.marginals if not marginal.clipped]):
            return self
        rarest = 1.0 if rough else min(marginal.rarest_share for marginal in mapped)
        most = min(_MOST_DRAWS, max(_FEWEST_DRAWS / 4, _MOST_DRAWN_NUMBERS / self.shape[0]))
        outputs = draw(int(min(max(_FEWEST_DRAWS, 16 / rarest), most))).nan_to_num()
        ends = np.cumsum([marginal.slots for marginal in self.marginals])
        slots = np.split(self._unstandardised(outputs).T.contiguous().numpy(), ends[:-1])
        return replace(self, marginals=[marginal.matched_to(own) for marginal, own in zip(self.marginals, slots)])

    def prepare(self) -> None:
        _ = self._units, self._decoder

    def as_header(self) -> dict[str, Any]:
        return super().as_header() | {"marginals": [dict(vars(marginal)) for marginal in self.marginals]}

    @classmethod
    def from_header(cls, stored: dict[str, Any]) -> Self:
        return super().from_header(stored | {"marginals": [Marginal(**each) for each in stored["marginals"]]})

    def check(self, classes: list[str]) -> None:
        super().check(classes)
        require_finite(mean=self.mean, scale=self.scale)
        require(self.shape == [len(self.mean)] == [len(self.scale)], CONTRADICTION)
        require_array_form(self.row_shape, self.dtype, len(self.marginals) or self.shape[0])
        require(sum(marginal.slots for marginal in self.marginals) in (0, self.shape[0]), CONTRADICTION)
        widest = max((max(len(each.values), len(each.order)) for each in self.marginals), default=0)
        require(len(self.marginals) * widest <= _MAX_QUANTILES, "its quantiles are past the limit")
        for marginal in self.marginals:
            marginal.check()

    def _unstandardised(self, output: Tensor) -> Tensor:
        return output.cpu().double() * self._units[1] + self._units[0]

    @functools.cached_property
    def _units(self) -> Tensor:
        return torch.tensor([self.mean, self.scale], dtype=torch.float64, device="cpu")

    @functools.cached_property
    def _decoder(self) -> Decoder | None:
        return Decoder(self.marginals) if self.marginals else None


def _slots(marginals: list[Marginal], points: np.ndarray) -> np.ndarray:
    """Encode points ``(n, columns)`` by their marginals, which clips any outlier."""
    if all(marginal.is_plain for marginal in marginals):
        return points
    return np.concatenate([marginal.encode(column) for marginal, column in zip(marginals, points.T)], axis=1)


def point_rows(data: Dataset, index: np.ndarray) -> np.ndarray:
    """Return some rows of a data set of points or of a table, as float64 ``(n, columns)`` in the data's units."""
    return np.asarray(data.samples.values[index], np.float64).reshape(len(index), -1)
