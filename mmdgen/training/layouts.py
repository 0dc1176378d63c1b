"""Fitting a `FactorGenerator` to the layouts of the training rows."""

import numpy as np
import torch
from torch import Tensor

from mmdgen.dataset import Partition
from mmdgen.model.generator import FactorGenerator, code_dim_of
from mmdgen.training.clusters import Embed
from mmdgen.training.ranks import Ranks
from mmdgen.training.real_features import RealFeatures

_FITTED_ROWS, _CHUNK = 1024, 256
_CLUSTERED_WIDTH = 64


class Layouts:
    """The layout of every training row, which is computed once."""

    @torch.no_grad()
    def __init__(self, generator: FactorGenerator, real: RealFeatures) -> None:
        self.generator, self.real, rows = generator, real, real.data.partition.train
        find, different = generator.layout_finder(*self._inputs(rows[:_FITTED_ROWS])), np.unique(rows)
        chunks = (different[start : start + _CHUNK] for start in range(0, len(different), _CHUNK))
        self._rows, self._table = different, torch.cat([find(*self._inputs(each)).half().cpu() for each in chunks])

    def __call__(self, rows: np.ndarray) -> Tensor:
        return self._table[np.searchsorted(self._rows, rows)].to(self.real.device).float()

    def beside(self, sketch: Embed) -> Embed:
        """Return vectors to cluster, in which a row's layout counts as much as its ``sketch``."""
        some = self.real.data.partition.train[:_FITTED_ROWS]
        layouts, sketches = self(some), sketch(some)
        axes = torch.pca_lowrank(layouts, min(_CLUSTERED_WIDTH, *layouts.shape))[2]
        axes *= (sketches.var(0).sum() / layouts.var(0).sum().clamp_min(1e-12)).sqrt()
        return lambda rows: torch.cat([sketch(rows), self(rows) @ axes], dim=1)

    def fit(self, partition: Partition) -> Tensor:
        """Fit the factors of each label, and return the code of each training row. Unused factors get random ones."""
        codes = torch.randn(len(partition.train), code_dim_of(self.generator))
        for label in np.unique(partition.labels).tolist():
            members = np.flatnonzero(partition.labels == label)
            some = partition.train[members[:_FITTED_ROWS]]
            different = len(np.unique(some % len(self.real.data.samples.values)))  # a mirror image is no other picture
            found = self.generator.fit_label(label, self(some), different)(self(partition.train[members]))
            codes[members, : found.shape[1]] = found.cpu()
        return codes

    def _inputs(self, rows: np.ndarray) -> tuple[Tensor, list[Tensor]]:
        chosen = torch.from_numpy(rows)
        return self.real.values(chosen), self.real.space.maps(self.real(chosen, Ranks()))
