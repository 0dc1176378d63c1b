"""The search for copies among points."""

import functools

import numpy as np
from torch import Tensor

from mmdgen.dataset import Dataset
from mmdgen.metrics.chance import RowCopyFinder
from mmdgen.metrics.nearest import NearestReal
from mmdgen.vectors.codec import VectorCodec


class _NearestRow(NearestReal):
    """Compares rows as a model could make them: an extreme row can be copied only up to the marginals' range."""

    def embed(self, rows: Tensor) -> Tensor:
        return super().embed(rows.clamp(*self._range) if self._range else rows)

    @functools.cached_property
    def _range(self) -> list[Tensor]:
        codec = VectorCodec.of(self.data)
        if not (bounds := [pair for marginal in codec.marginals for pair in marginal.slot_ranges]):
            return []
        return list(codec.standardised(np.array(bounds).T))


def copy_finder(data: Dataset) -> RowCopyFinder:
    """Return the object that judges whether a model copies a set of points or a table."""
    is_number = np.array([not marginal.order for marginal in VectorCodec.of(data).marginals] or True)
    return RowCopyFinder(_NearestRow(data), is_number)
