"""`Images`, the modality of pictures. Scores are imported on use, so that sampling starts quickly."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mmdgen.dataset import DataOptions, Dataset, Partition
from mmdgen.errors import InputError
from mmdgen.images import duplicates, mirrors
from mmdgen.images.codec import ImageCodec
from mmdgen.images.fitting import ImageFit
from mmdgen.images.samples import ImageSamples, as_images
from mmdgen.images.writers import file_writers, image_grid
from mmdgen.metrics.report import Report, Scores, Scoring
from mmdgen.modality import Modality
from mmdgen.model import Codec, Generator, Model
from mmdgen.samples import Samples
from mmdgen.writers import Writer

if TYPE_CHECKING:
    from mmdgen.metrics.copies import CopyFinder, Finding


class Images(Modality):
    """Images with 1 or 3 channels. Networks see them, and `Model.sample` gives them, as ``(n, c, h, w)`` in [0, 1]."""

    name, codec, heads = "images", ImageCodec, "images"
    own_options = ("size", "fallback_size")
    validation_rows, chunk_rows, scale_numbers, trial_samples = 512, 128, 0, 16
    suits_16_bits = fills_memory = True
    unpaired_weight = 0.3

    def check(self, samples: Samples) -> Samples:
        return as_images(samples)

    def conform(self, samples: Samples, options: DataOptions, model: Codec | None) -> Samples:
        assert isinstance(samples, ImageSamples)
        return ImageFit.of(options, model).apply(samples)

    def of_batch(self, values: Tensor) -> Samples:
        if values.dtype != torch.uint8 and not (values.min() >= -1e-3 and values.max() <= 1 + 1e-3):
            raise InputError("the loader's images must be uint8, or floats in [0, 1]. Drop any Normalize.")
        pixels = (values.movedim(1, -1) if values.ndim == 4 else values).cpu().numpy()
        return ImageSamples(pixels, value_range=(0.0, 255.0 if values.dtype == torch.uint8 else 1.0))

    def duplicates(self, samples: Samples, rows: np.ndarray) -> Iterable[np.ndarray]:
        return duplicates.duplicate_groups(samples, rows)

    def count_different(self, samples: Samples, rows: np.ndarray, enough: int) -> int:
        return duplicates.count_different(samples, rows, enough)

    def mirrored_labels(self, samples: Samples, partition: Partition, flips: bool | Literal["auto"]) -> list[int]:
        return mirrors.symmetric_labels(samples, partition) if flips == "auto" else np.unique(partition.labels).tolist()

    def preset(self, samples: Samples, device: torch.device) -> str:
        return preset_for(samples.shape[0] > 1, device)

    def resized(self, model: Model, size: int) -> Model:
        codec, side = model.domain.codec, max(model.domain.shape[1:])
        assert isinstance(codec, ImageCodec)
        if size == side:
            return model
        can_grow = isinstance(model.generator, Generator) and size % side == 0
        if (larger := model.generator.grow(size // side) if can_grow else None) is None:  # type: ignore[operator]
            raise InputError(
                f"size is {size}, but the model makes samples of shape {codec.shape}. "
                "Only a GrainNet can grow, and only to 2, 4 or 8 times its size."
            )
        return Model(larger, replace(model.domain, codec=codec.enlarged(size // side)), model.encoders)

    def copy_finder(self, data: Dataset) -> "CopyFinder":
        from mmdgen.metrics.copies import CopyFinder

        return CopyFinder(duplicates.NearestImage(data))

    def plot(self, samples: Tensor, real: Tensor | None = None) -> Image.Image:
        return image_grid(samples)

    def preview(self, model: Model, data: Dataset, finding: "Finding | None") -> tuple[Scores, Image.Image]:
        return {}, model.picture()

    def network_scorer(self, network: str, model: Model, data: Dataset) -> Callable[[Model], Scores]:
        from mmdgen.images import scores

        return scores.report_scorer(network, model, data)

    def evaluate(self, model: Model, data: Dataset, scoring: Scoring) -> Report:
        from mmdgen.images import scores

        return scores.score_images(model, data, scoring)

    def score_label(self, key: str, scores: Report) -> str:
        from mmdgen.images.scores import label_of

        return label_of(key, scores) or super().score_label(key, scores)

    def writers(self, model: Model) -> dict[str, Writer]:
        return super().writers(model) | file_writers()


def preset_for(has_colour: bool, device: torch.device) -> str:
    """Return the name of the preset for grey or for colour images on a device."""
    return ("photos" if has_colour else "images") + ("-gpu" if device.type == "cuda" else "")
