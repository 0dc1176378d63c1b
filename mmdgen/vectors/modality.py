"""`Vectors`, the modality of points. Plots and scores are imported on use, so that sampling starts quickly."""

from typing import TYPE_CHECKING, ClassVar

import torch
from PIL import Image
from torch import Tensor

from mmdgen.dataset import Dataset
from mmdgen.errors import printable
from mmdgen.metrics.report import Report, ScoreRow, Scores, Scoring
from mmdgen.modality import Modality
from mmdgen.model import Model
from mmdgen.samples import Samples
from mmdgen.vectors.codec import VectorCodec, point_rows
from mmdgen.vectors.writers import point_writers
from mmdgen.writers import Writer, array_writers, picture_writers

if TYPE_CHECKING:
    from mmdgen.metrics.copies import CopyFinder, Finding

_FEW_COLUMNS = 32  # wider points train best with the generator for tables


class Vectors(Modality):
    """Arrays of shape ``(n,)`` or ``(n, d)``."""

    name: ClassVar[str] = "vectors"
    codec: ClassVar[type[VectorCodec]] = VectorCodec
    sample_count = 2000

    def preset(self, samples: Samples, device: torch.device) -> str:
        if samples.conditions is not None:
            return "conditions"
        return "points" if samples.shape[0] <= _FEW_COLUMNS else "tables"

    def copy_finder(self, data: Dataset) -> "CopyFinder":
        from mmdgen.vectors.copies import copy_finder

        return copy_finder(data)

    def plot(self, samples: Tensor, real: Tensor | None = None) -> Image.Image:
        from mmdgen.vectors.plots import point_plot

        return point_plot(samples, real)

    def preview(self, model: Model, data: Dataset, finding: "Finding | None") -> tuple[Scores, Image.Image]:
        from mmdgen.vectors import plots

        if data.samples.shape[0] == 1 and data.domain.conditions.width:
            return {}, plots.against_condition(model, data)
        if data.samples.shape[0] <= 2 and not VectorCodec.of(data).names:
            return {}, model.picture(torch.from_numpy(point_rows(data, data.validation_rows)))
        return plots.worst_columns(model, data, str(finding or ""))

    def evaluate(self, model: Model, data: Dataset, scoring: Scoring) -> Report:
        from mmdgen.vectors.scores import score_points

        return score_points(model, data, scoring, self.copy_finder(data), lambda n: model.sample(n, scoring.seed).cpu())

    def score_rows(self, scores: Report) -> list[ScoreRow]:
        worst = [
            (f"  {printable(' and '.join(found['columns']))}", found["generated"], found.get("held_out"))
            for found in (*scores["columns"], *scores["pairs"])
        ]
        return [*super().score_rows(scores), ("the columns and the pairs that differ most:", None, None), *worst]

    def score_label(self, key: str, scores: Report) -> str:
        return "classifier's AUC (0.5 is best)" if key == "auc" else super().score_label(key, scores)

    def writers(self, model: Model) -> dict[str, Writer]:
        return picture_writers(self.plot, 1_000_000) | array_writers(model) | point_writers()
