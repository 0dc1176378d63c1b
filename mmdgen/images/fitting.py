"""Bringing a set of images to one size and one number of bands, and finding the units of their values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from mmdgen.dataset import DataOptions
from mmdgen.errors import InputError
from mmdgen.images.codec import ImageCodec
from mmdgen.images.decoding import WHITE, Colour, Decoding, fit_picture
from mmdgen.images.framing import Frame, Size, cleared
from mmdgen.images.palettes import MOST_LEVELS, Palette, find_palettes, has_only
from mmdgen.images.ranges import band_ranges, refuse_missing_data
from mmdgen.images.samples import ImageSamples
from mmdgen.model import Codec
from mmdgen.pictures import read_colour

MIN_SIZE, MAX_SIZE = 8, 512
DEFAULT_FALLBACK = 32
MAX_OWN_SIZE = 64
"""Images of one size keep it if they have no more pixels than a square of this side, or of the fallback's."""

_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
_FOUR_BANDS = "the fourth band is learned as a band of its own; if it is opacity, give --alpha true"


@dataclass(frozen=True)
class ImageFit:
    """What a set of images is brought to. `DataOptions` describes ``alpha``, ``background`` and ``palette``.

    Args:
        size: Height and width. By default, the images' own.
        fallback: Without a ``size``, the longer side for images that are large, and both sides for
            those that differ in size. With neither, any size is kept.
        model: The codec of a trained model, whose bands the images must have.
    """

    size: Size | None = None
    fallback: int | None = None
    alpha: bool | None = None
    background: str = ""
    palette: bool | None = None
    model: ImageCodec | None = None

    def __post_init__(self) -> None:
        for side in (*(self.size or ()), self.fallback):
            if side is not None and not MIN_SIZE <= side <= MAX_SIZE:
                raise InputError(f"an image size must be from {MIN_SIZE} to {MAX_SIZE} pixels, not {side}.")
        if self.background and self.model and self.model.alpha:
            raise InputError("the model makes transparent pictures, so it cannot be given a background.")
        _ = self.colour

    @classmethod
    def of(cls, options: DataOptions, model: Codec | None) -> "ImageFit":
        """Return the fit to a trained ``model`` of images, or else the one that ``options`` ask for."""
        if isinstance(model, ImageCodec):
            size, background = (model.shape[1], model.shape[2]), options.background or model.background
            return cls(size, None, options.alpha, background, options.palette, model)
        square = None if options.size is None else (options.size, options.size)
        return cls(square, options.fallback_size, options.alpha, options.background or "", options.palette)

    @property
    def colour(self) -> Colour:
        """What a transparent picture is laid over, if it is not to stay transparent."""
        return read_colour(self.background) if self.background else WHITE

    @property
    def wants_palettes(self) -> bool:
        """Whether bands with few values are resized without blending."""
        return self.palette is not False and (self.model is None or bool(self.model.palettes))

    def size_for(self, own: Size | None) -> Size:
        """Return the size to train at, if most images have the size ``own``. None means that they differ."""
        if self.size or self.fallback is None:
            return self.size or own or (DEFAULT_FALLBACK, DEFAULT_FALLBACK)
        if own is None:
            return self.fallback, self.fallback
        is_small = own[0] * own[1] <= max(MAX_OWN_SIZE, self.fallback) ** 2 and max(own) <= MAX_SIZE
        scale = max(1 if is_small else self.fallback / max(own), MIN_SIZE / min(own))
        return min(MAX_SIZE, round(own[0] * scale)), min(MAX_SIZE, round(own[1] * scale))

    def apply(self, samples: ImageSamples) -> ImageSamples:
        """Return images at the size and with the bands that are wanted, in their own type, with their units found."""
        if samples.could_be_series and self.size is None:  # with a size, they are known to be images
            raise InputError(
                f"{samples.name} has shape {samples.values.shape}, which could be series or grey images. To treat "
                "each row as a point, give array.reshape(len(array), -1). For images, give array[..., None]."
            )
        samples = self.framed(samples if samples.row_names else self._with_alpha(samples))
        pixels, palettes = samples.pixels, self._palettes(samples)
        ranges = band_ranges(pixels, samples.value_range, samples.alpha)
        blacks = np.array(ranges or [[*samples.value_range]] * pixels.shape[3])[:, 0]
        if not self.model or self.model.is_far_above(blacks):  # one that has learned such a value may go on
            refuse_missing_data(pixels, blacks)
        if palettes and pixels.shape[3] == 1 and samples.value_range == (0, 255):
            (least,), *_, (greatest,) = palettes[0].values * 2
            ranges = [[least, greatest]] if least < greatest < MOST_LEVELS else ranges  # a mask's, and not dark grey
        if samples.alpha and self.alpha is None and not self.model and (pixels[:64, ..., -1] > 0).all():
            samples = samples.with_note("no pixel is clear; if the last band is not opacity, give --alpha false")
        return replace(samples, background=self.background, band_ranges=ranges, palettes=palettes)

    def _with_alpha(self, samples: ImageSamples) -> ImageSamples:
        """Settle whether an array's last band is opacity, which only the user or a trained model can say."""
        bands = samples.shape[0]
        if bands in (1, 3):
            if self.alpha and not self.model:
                raise InputError(
                    f"alpha is true, but {samples.name} has {bands} band(s), none of which can be opacity."
                )
            return samples
        is_implied = self.model.alpha if self.model else bool(self.background)
        if samples.alpha or (is_implied if self.alpha is None else self.alpha):
            return replace(samples, alpha=True)
        return samples.with_note(_FOUR_BANDS) if bands == 4 and self.alpha is None and not self.model else samples

    def framed(self, samples: ImageSamples) -> ImageSamples:
        """Return images at the size and with the bands that are wanted."""
        values, (own_bands, *own) = samples.values, samples.shape
        alpha = self.model.alpha if self.model else samples.alpha and not self.background
        colours = self.model.bands - alpha if self.model else own_bands - samples.alpha
        are_viewable = {colours, own_bands - samples.alpha} <= {1, 3}
        if (colours, alpha) != (own_bands - samples.alpha, samples.alpha) and not are_viewable:
            reason = f"the model makes {colours + alpha}" if self.model else "only grey or colour takes a background"
            advice = " If the last is opacity, give --alpha true." if own_bands == 4 else ""
            raise InputError(f"{samples.name} has {own_bands} band(s), but {reason}.{advice}")
        size = self.size_for((own[0], own[1]))
        if (colours + alpha, *size) == samples.shape and not (alpha and not samples.row_names):
            return samples
        palettes = find_palettes(samples.pixels, samples.alpha) if self.wants_palettes else []
        few = {band for each in palettes for band in each.bands if band < colours}
        exact = (*sorted(few), *[colours] * bool(few and alpha))
        frame = Frame(size, "contain" if alpha else "crop", exact)
        fitted = np.empty((len(values), *size, colours + alpha), values.dtype)
        for i, image in enumerate(samples.pixels):
            if alpha or not are_viewable or exact:
                fitted[i] = frame.of_bands(self._with_bands(image, samples, colours, alpha), alpha)
            else:
                fitted[i] = self._fit_opaque(image, samples, frame, colours)
        changes = samples.changes or count_changes({(own[0], own[1]): len(values)}, frame)
        fitted = fitted[..., 0] if values.ndim == 3 and colours + alpha == 1 else fitted
        return replace(samples, values=fitted, changes=changes, alpha=alpha)

    def _with_bands(self, image: np.ndarray, samples: ImageSamples, colours: int, alpha: bool) -> np.ndarray:
        """Return a picture at its own size, with so many bands of colour, and with one of opacity if ``alpha``."""
        if (colours + alpha, alpha) == (image.shape[2], samples.alpha):
            return image
        frame = Frame((image.shape[0], image.shape[1]))
        if not alpha:
            return self._fit_opaque(image, samples, frame, colours).astype(image.dtype)
        opacity = image[..., -1:] if samples.alpha else np.full_like(image[..., :1], samples.value_range[1])
        shown = image[..., : image.shape[2] - samples.alpha]
        shown = self._fit_opaque(shown, replace(samples, alpha=False), frame, colours).astype(image.dtype)
        return cleared(np.concatenate([shown, opacity], axis=2))

    def _fit_opaque(self, image: np.ndarray, samples: ImageSamples, frame: Frame, colours: int) -> np.ndarray:
        """Lay a grey or colour picture over the background, frame it, and give it 1 or 3 ``colours``."""
        if image.dtype == np.uint8:
            picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
            pixels = fit_picture(picture, Decoding(frame, self.colour))
            return pixels if colours == 3 else np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
        black, white = samples.value_range
        levels = (image.astype(np.float32) - black) / (white - black)
        if samples.alpha:
            behind = np.array(self.colour, np.float32) / 255
            levels = levels[..., :-1] * levels[..., -1:] + behind - behind * levels[..., -1:]
        levels = frame.of_levels(levels @ _LUMA if colours < levels.shape[2] else levels).clip(0, 1)
        values = np.broadcast_to(black + levels * (white - black), (*frame.size, colours))
        return values if image.dtype.kind == "f" else values.round()

    def _palettes(self, samples: ImageSamples) -> list[Palette]:
        if self.model and self.model.categories:
            if not has_only(samples.pixels, self.model.categories):
                raise InputError(f"the model makes masks, and {samples.name} has values that those lack.")
            return self.model.palettes
        found = [] if self.palette is False else find_palettes(samples.pixels, samples.alpha, bool(self.palette))
        return [replace(each, one_hot=False) for each in found] if self.model else found


def count_changes(own_sizes: Mapping[Size, int], frame: Frame) -> str:
    """Say how many images are changed, as in ``12 resized and 3 cropped``, from the count of each size."""
    counts = dict.fromkeys(["resized", "cropped", "padded"], 0)
    for own, count in own_sizes.items():
        excess = np.multiply(own, frame.scale(own)) - frame.size
        for verb, applies in zip(counts, [frame.scale(own) != 1, excess.max() > 0.5, excess.min() < -0.5]):
            counts[verb] += count * bool(applies)
    return " and ".join(f"{count:,} {verb}" for verb, count in counts.items() if count)
