"""`Images`, the modality of pictures. Scores are imported on use, so that sampling starts quickly."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mmdgen.dataset import DataOptions, Dataset, Partition
from mmdgen.dataset.options import PIXEL_OPTIONS
from mmdgen.errors import InputError
from mmdgen.images import duplicates, mirrors
from mmdgen.images.codec import ImageCodec
from mmdgen.images.fitting import ImageFit
from mmdgen.images.model import ImageModel
from mmdgen.images.palettes import find_palettes
from mmdgen.images.samples import ImageSamples, as_images
from mmdgen.images.showing import image_grid, over_squares
from mmdgen.images.writers import image_writers
from mmdgen.metrics.report import Report, Scores, Scoring
from mmdgen.modality import Modality
from mmdgen.model import Codec, Generator, Model, Picks
from mmdgen.samples import Samples
from mmdgen.writers import Writer, array_writers

if TYPE_CHECKING:
    from mmdgen.metrics.copies import CopyFinder, Finding


_LONG_RUN = 15  # minutes, from which a second encoder is worth the steps that it costs


class Images(Modality):
    """Images with any number of bands. `Model.sample` gives them as ``(n, c, h, w)`` in [0, 1]."""

    name, codec, model, heads = "images", ImageCodec, ImageModel, "images"
    own_options = ("size", "fallback_size", *PIXEL_OPTIONS)
    validation_rows, chunk_rows, scale_numbers, trial_samples = 512, 128, 0, 16
    suits_16_bits = fills_memory = has_grids = True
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
        assert isinstance(samples, ImageSamples)
        if samples.alpha and samples.conditions is None:
            return "sprites"
        palettes = samples.palettes or find_palettes(samples.pixels, samples.alpha)
        if samples.shape[0] - samples.alpha not in (1, 3) or any(each.one_hot for each in palettes):
            return "bands"
        if samples.shape[0] == 3 and device.type != "cuda" and samples.conditions is None:
            return "layouts"
        return ("photos" if samples.shape[0] >= 3 else "images") + ("-gpu" if device.type == "cuda" else "")

    def preset_for_parts(self, preset: str, named: Mapping[str, Any]) -> str:
        is_other = str(named.get("generator", "LayoutNet")).rpartition(".")[2] != "LayoutNet"
        has_conditions = named.get("conditions") and str(named.get("conditional")).lower() != "false"
        is_other |= bool({"generator.hidden", "head.equalise"} & named.keys() or has_conditions)
        if preset in ("layouts", "sprites") and is_other:
            return "photos"
        minutes = str(named.get("minutes"))
        is_long = minutes.replace(".", "", 1).isdecimal() and float(minutes) >= _LONG_RUN
        keeps_parts = not any(name.startswith(("encoders", "terms", "init")) for name in named)
        return "layouts-long" if preset == "layouts" and is_long and keeps_parts else preset

    def resized(self, model: Model, size: int) -> Model:
        codec, side = model.domain.codec, max(model.domain.shape[1:])
        assert isinstance(codec, ImageCodec)
        if size == side:
            return model
        can_grow = isinstance(model.generator, Generator) and size % side == 0
        if (larger := model.generator.grow(size // side) if can_grow else None) is None:  # type: ignore[operator]
            raise InputError(
                f"size is {size}, but the model makes samples of shape {codec.shape}. "
                "Only a GrainNet or a LayoutNet can grow, and only to 2, 4 or 8 times its size."
            )
        grown = ImageModel(larger, replace(model.domain, codec=codec.enlarged(size // side)), model.encoders)
        grown.bases, grown.published_as = model.bases, model.published_as
        return grown

    def copy_finder(self, data: Dataset) -> "CopyFinder":
        from mmdgen.metrics.copies import CopyFinder

        return CopyFinder(duplicates.NearestImage(data))

    def plot(self, samples: Tensor, real: Tensor | None = None) -> Image.Image:
        return image_grid(samples)

    def preview(self, model: Model, data: Dataset, finding: "Finding | None") -> tuple[Scores, Image.Image]:
        return {}, over_squares(model.picture())

    def network_scorer(self, network: str, model: Model, data: Dataset) -> Callable[[Model], Scores]:
        from mmdgen.images import scores

        return scores.report_scorer(network, model, data)

    def evaluate(self, model: Model, data: Dataset, scoring: Scoring) -> Report:
        from mmdgen.images import scores

        return scores.score_images(model, in_units_of(model, data), scoring)

    def score_label(self, key: str, scores: Report) -> str:
        from mmdgen.images.scores import label_of

        return label_of(key, scores) or super().score_label(key, scores)

    def like(self, model: Model, files: list[str], options: Mapping[str, Any]) -> Picks:
        assert isinstance(model, ImageModel)
        return model.like(files, **options)

    def nearest_picture(self, model: Model, data: Dataset, seed: int) -> Image.Image:
        return duplicates.nearest_picture(model, in_units_of(model, data), seed)

    def writers(self, model: Model) -> dict[str, Writer]:
        return image_writers() | array_writers(model)


def in_units_of(model: Model, data: Dataset) -> Dataset:
    """Return a data set whose values mean what the model's do, unless either has pictures with no units."""
    own, given = model.domain.codec, data.domain.codec
    if not (isinstance(own, ImageCodec) and isinstance(given, ImageCodec)) or own.is_ordinary or given.is_ordinary:
        return data
    (low, high), (least, most) = own.ends.T, given.ends.T
    if not own.palettes and (np.minimum(high, most) - np.maximum(low, least) < 0.25 * (most - least)).any():
        raise InputError(
            f"the model's values go from {low.min():g} to {high.max():g}, but the data's from {least.min():g} to "
            f"{most.max():g}, and in some band they hardly overlap. Give data in the model's units."
        )
    return replace(data, domain=replace(data.domain, codec=replace(own, mixing=[])))
