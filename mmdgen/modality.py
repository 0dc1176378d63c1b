"""`Modality`: the one object that answers every question about a kind of data.

Training, scoring and the command line never ask which kind they have. They call these methods.
"""

import abc
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mmdgen.dataset import DataOptions, Dataset, Partition
from mmdgen.errors import InputError
from mmdgen.metrics import report
from mmdgen.metrics.report import Report, ScoreRow, Scores, Scoring
from mmdgen.model import Codec, Model, Picks
from mmdgen.samples import Samples
from mmdgen.writers import Writer, array_writers, picture_writers, walk_writer

if TYPE_CHECKING:  # it imports SciPy, which sampling should not wait for
    from mmdgen.metrics.copies import CopyFinder, Finding


class Modality(abc.ABC):
    """A kind of data. A subclass sets ``name`` and ``codec``, writes `plot`, and overrides whatever else differs.

    To train on it, have a data module load ``Samples(values, modality=...)``, as ``examples/curves.py`` does.

    Attributes:
        name: The kind in the plural, such as ``curves``. A model's file stores it.
        codec: The class that converts this kind to and from network units.
        model: The class of its trained models, if they need more methods than `Model` has.
        settings: Settings that a new run lays over its `preset`, in the form of a config file.
        own_options: The `DataOptions` that decide how this kind is read, such as ``size``. Other kinds refuse them.
        heads: The file in ``configs/heads`` that defines the short names of ``--head``, such as ``exact``.
        sample_count: How many samples a picture shows, and ``mmdgen sample`` writes, by default.
        sample_file: Where ``mmdgen sample`` writes by default.
        has_grids: Whether a picture of samples has a place for each, on which its number can be written.
        validation_rows: The most held-out rows that a progress report compares samples with.
        chunk_rows: The most rows that an encoder is given at once while a run is set up.
        scale_numbers: Features are scaled on 1,024 rows, or on more until the rows hold this many numbers.
        trial_samples: Samples drawn with each label of a model that is trained further, to find the rows like them.
        suits_16_bits: Whether 16-bit floats are fine enough, for the feature cache and for training on a GPU.
        fills_memory: Whether a step can fill a GPU, so that the batch and the feature cache must be fitted to it.
        unpaired_weight: With conditions, the weight of a further loss that compares whole batches without them.
    """

    name: ClassVar[str]
    codec: ClassVar[type[Codec]]
    model: ClassVar[type[Model]] = Model
    settings: ClassVar[Mapping[str, Any]] = {}
    own_options: ClassVar[tuple[str, ...]] = ()
    heads = "points"
    sample_count, sample_file = 64, "samples.png"
    validation_rows, chunk_rows, scale_numbers, trial_samples = 2000, 8192, 2**21, 512
    suits_16_bits = fills_memory = has_grids = False
    unpaired_weight = 0.0

    # Reading

    def check(self, samples: Samples) -> Samples:
        """Return freshly loaded samples in the form that the codec takes, or raise an `InputError`."""
        return samples.checked().with_records()

    def conform(self, samples: Samples, options: DataOptions, model: Codec | None) -> Samples:
        """Bring checked samples to the size that ``options`` ask for, or that a trained ``model`` makes."""
        return samples

    def of_batch(self, values: Tensor) -> Samples:
        """Return the first batch of a user's own loader as samples, to fit the codec and the features to."""
        return Samples(values.cpu().numpy())

    def duplicates(self, samples: Samples, rows: np.ndarray) -> Iterable[np.ndarray]:
        """Yield, for each of some ``rows``, all rows that must stay on its side of the split, itself included."""
        records = samples.records_of(np.arange(len(samples.values)))
        order = records.argsort()
        starts, ends = (np.searchsorted(records[order], records[rows], side) for side in ("left", "right"))
        return (order[start:end] for start, end in zip(starts, ends))

    def count_different(self, samples: Samples, rows: np.ndarray, enough: int) -> int:
        """Count those of some ``rows`` that are not duplicates of each other. It may stop at ``enough``."""
        return len(np.unique(samples.records_of(rows)))

    def mirrored_labels(self, samples: Samples, partition: Partition, flips: bool | Literal["auto"]) -> list[int]:
        """Return the labels whose rows are also trained on as `mirror` turns them, when ``flips`` is on or ``auto``."""
        if flips is True:
            raise InputError(f"flips are for images, but the data is {self.name}.")
        return []

    def mirror(self, rows: Tensor) -> Tensor:
        """Return the mirror images of rows in network units. By default, their last axis is reversed."""
        return rows.flip(-1)

    # Training

    def preset(self, samples: Samples, device: torch.device) -> str:
        """Return the name of the preset that a new run starts from, unless the user names one."""
        return "points"

    def preset_for_parts(self, preset: str, named: Mapping[str, Any]) -> str:
        """Return the default ``preset``, or another if it cannot take the settings that the user has ``named``."""
        return preset

    def check_trainable(self, samples: Samples, model: Codec) -> None:  # noqa: B027
        """Raise an `InputError` if the samples have something, such as a new column, that a trained ``model`` lacks."""

    def resized(self, model: Model, size: int) -> Model:
        """Return a model to train further, enlarged to the setting ``size``."""
        raise InputError(f"size is for images, but the model makes {self.name}.")

    def copy_finder(self, data: Dataset) -> "CopyFinder":
        """Return the object that judges whether a model copies ``data``."""
        from mmdgen.metrics.chance import RowCopyFinder
        from mmdgen.metrics.nearest import NearestReal

        return RowCopyFinder(NearestReal(data))

    # Showing and scoring

    @abc.abstractmethod
    def plot(self, samples: Tensor, real: Tensor | None = None) -> Image.Image:
        """Draw samples, as `Model.sample` returns them, and if it helps some ``real`` ones in the same form."""

    def preview(self, model: Model, data: Dataset, finding: "Finding | None") -> tuple[Scores, Image.Image]:
        """Return any further scores, and the picture, for a progress report. ``finding`` is the last copy check's."""
        return {}, model.picture(data.domain.codec.decode(data.rows(data.validation_rows[: self.sample_count])))

    def network_scorer(self, network: str, model: Model, data: Dataset) -> Callable[[Model], Scores]:
        """Return the function that scores each report's model in a pretrained network, for ``score_network``."""
        raise InputError(f"score_network is for images, and {self.name} are scored by the held-out MMD².")

    def evaluate(self, model: Model, data: Dataset, scoring: Scoring) -> Report:
        """Return what `mmdgen.evaluate` does. By default: MMD², the sliced Wasserstein distance, and copies."""
        reference, held, n = report.compared_rows(data, scoring.n)
        sets = {"generated": data.domain.codec.encode_batch(model.sample(n, scoring.seed).cpu())}
        sets |= {"held_out": data.rows(held)} if len(held) else {}
        real = data.rows(reference)
        scores = {
            name: {"samples": len(x), **report.distance_scores(x, real, scoring.seed)} for name, x in sets.items()
        }
        return report.make_report(scores, len(real), model, self.copy_finder(data), scoring, "sample")

    def score_rows(self, scores: Report) -> list[ScoreRow]:
        """Return the lines that ``mmdgen eval`` prints for the result of `evaluate`."""
        generated, held_out = scores["generated"], scores["held_out"] or {}
        return [(self.score_label(key, scores), value, held_out.get(key)) for key, value in generated.items()]

    def score_label(self, key: str, scores: Report) -> str:
        """Return the printed name of one of the ``scores``."""
        return key.replace("_", " ")

    def given_options(self, model: Model, words: list[str]) -> dict[str, Any]:
        """Return the keywords of `mmdgen.write_samples` for the words after each ``--given``."""
        raise InputError(f"--given is for tables, but the model makes {self.name}.")

    def like(self, model: Model, files: list[str], options: Mapping[str, Any]) -> Picks:
        """Do what ``mmdgen sample --like`` does, given its ``seed``, ``label`` and ``condition``."""
        raise InputError(f"--like is for images, but the model makes {self.name}.")

    def nearest_picture(self, model: Model, data: Dataset, seed: int) -> Image.Image:
        """Draw the samples that are nearest to training samples beside those, for ``mmdgen eval --nearest``."""
        raise InputError(f"--nearest is for images, but the model makes {self.name}.")

    def fill_file(self, model: Model, source: Path, target: Path, seed: int, reading: Mapping[str, Any]) -> str:
        """Do what ``mmdgen sample --fill`` does, and say in words how many cells that filled."""
        raise InputError(f"--fill is for tables, but the model makes {self.name}.")

    def writers(self, model: Model) -> dict[str, Writer]:
        """Return what ``mmdgen sample`` can write, by file ending: arrays, a `plot`, and a walk."""
        walk = walk_writer(lambda steps: map(self.plot, steps), 256)
        return picture_writers(self.plot, 4096) | walk | array_writers(model)
