"""`ImageCodec`: pixels of any type to floats in [0, 1] with channels first, and back."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mmdgen.images.moments import MOST_BANDS, Moments
from mmdgen.images.palettes import MOST_COLOURS, Palette
from mmdgen.images.ranges import USUAL_RANGES
from mmdgen.images.samples import ImageSamples
from mmdgen.model.codec import CONTRADICTION, Codec, require, require_array_form, require_finite
from mmdgen.samples import Samples

_MEASURED_NUMBERS = 2**24
_HAZE = 0.04  # a network's opacity never quite reaches 0 or 1, so this near to either counts as there
_OF_THE_SAMPLES = ("channels_first", "alpha", "background", "stored_as", "band_ranges", "palettes", "colour_table")


@dataclass(frozen=True)
class ImageCodec(Codec):
    """Remembers the form of the user's images, so that samples come back in it.

    A *sample* has the data's own bands, each in [0, 1]. In *network units*, colours are multiplied by their opacity,
    so that what is hidden counts for nothing, and a mask has a channel for each of its values.

    Args:
        shape: ``[channels, height, width]`` in network units.
        row_shape: The shape of one image in the user's array, with any bands last.
        dtype: The type that arrays of samples are written in.
        value_range: The values of black and of white in the user's array.
        channels_first: Whether that array has its bands before its rows.
        alpha: Whether the last band is opacity.
        background: The colour that the user had transparent pictures laid over, if any.
        stored_as: For files that were not ordinary pictures, their `Layout.stored_as`.
        band_ranges: Black and white for each band, where one ``value_range`` does not suit all.
        palettes: The only values that some bands take.
        colour_table: If the files were indexed pictures with one table of colours: red, green and blue of each.
        moments: For bands with units, their means in the data, and then the rows of their covariance.
        mixing: The affine map that gives the generator's bands those moments: its shifts, and then its matrix.
    """

    row_shape: list[int]
    dtype: str
    value_range: list[float] = field(default_factory=lambda: [0.0, 255.0])
    channels_first: bool = False
    alpha: bool = False
    background: str = ""
    stored_as: str = ""
    band_ranges: list[list[float]] = field(default_factory=list)
    palettes: list[Palette] = field(default_factory=list)
    colour_table: list[int] = field(default_factory=list)
    moments: list[list[float]] = field(default_factory=list)
    mixing: list[list[float]] = field(default_factory=list)

    @classmethod
    def fit(cls, samples: Samples) -> Self:
        codec, values = cls.of_form(samples), samples.values
        if codec.is_ordinary or codec.alpha or codec.palettes or codec.bands > MOST_BANDS:
            return codec
        rows = np.unique(np.linspace(0, len(values) - 1, codec._measured).astype(int))
        mean, covariance = Moments.of(stream(samples, rows))
        return replace(codec, moments=[mean.tolist(), *covariance.tolist()])

    @classmethod
    def of_form(cls, samples: Samples) -> Self:
        """Return the codec without its ``moments``, which take a pass over the data and play no part in `encode`."""
        assert isinstance(samples, ImageSamples)
        values, (bands, *size) = samples.values, samples.shape
        channels = next((len(each.values) for each in samples.palettes if each.one_hot), bands)
        dtype = "float32" if values.dtype.kind == "f" else values.dtype.name
        same = {name: getattr(samples, name) for name in _OF_THE_SAMPLES}
        return cls([channels, *size], list(values.shape[1:]), dtype, list(samples.value_range), **same)

    @property
    def ends(self) -> np.ndarray:
        """Black and white for each band, ``(bands, 2)``."""
        return np.array(self.band_ranges or [self.value_range] * self.bands)

    def is_far_above(self, values: np.ndarray) -> bool:
        """Return whether a value for some band is below its black by more than half of its range."""
        black, white = self.ends.T
        return len(values) == len(black) and bool((values < black - (white - black) / 2).any())

    @property
    def categories(self) -> Palette | None:
        """The palette of a mask whose values each have a channel."""
        return next((each for each in self.palettes if each.one_hot), None)

    @property
    def bands(self) -> int:
        """The number of bands in a sample, opacity included."""
        return len(self.categories.bands) if self.categories else self.shape[0]

    @property
    def is_viewable(self) -> bool:
        """Whether samples are grey or colour pictures, with or without opacity."""
        return self.bands - self.alpha in (1, 3)

    @property
    def is_ordinary(self) -> bool:
        """Whether an 8-bit picture of a sample is all that its user needs, since its values have no other units."""
        has_units = self.stored_as or self.band_ranges or tuple(self.value_range) not in USUAL_RANGES
        return self.is_viewable and not has_units and self.dtype not in ("uint16", "int16")

    def encode(self, values: np.ndarray) -> Tensor:
        if self.band_ranges:
            black, white = np.transpose(self.band_ranges)
            levels = (values.reshape(*values.shape[:3], -1) - black) / (white - black)
            return self._in_network_units(torch.from_numpy(levels).float().clamp_(0, 1).permute(0, 3, 1, 2))
        black, white = self.value_range
        images = torch.from_numpy(np.array(values, np.float32, order="C")).reshape(*values.shape[:3], -1)
        return self._in_network_units(images.sub_(black).div_(white - black).permute(0, 3, 1, 2))

    def encode_batch(self, values: Tensor) -> Tensor:
        levels = values.reshape(-1, self.bands, *self.shape[1:]).float() / (255 if values.dtype == torch.uint8 else 1)
        return self._in_network_units(levels)

    def decode(self, output: Tensor) -> Tensor:
        levels = self.clip(output.float())
        if self.mixing:
            shifts, matrix = self._mixing.to(levels.device).split([1, self.bands])
            return (levels.movedim(1, -1) @ matrix + shifts).movedim(-1, 1).clamp(0.0, 1.0)
        if self.categories:
            table, shares = self._levels[0].to(levels.device), levels.movedim(1, -1)
            return _with_slope_of(shares @ table, table[shares.argmax(-1)]).movedim(-1, 1)
        if self.alpha:
            colours, opacity = levels[:, :-1], levels[:, -1:]
            shown = ((opacity - _HAZE) / (1 - 2 * _HAZE)).clamp(0.0, 1.0)
            levels = self._cleared(torch.cat([colours / opacity.clamp_min(_HAZE), shown], dim=1))
        for number, palette in enumerate(self.palettes):
            bands, matched = list(levels.unbind(1)), self._levels[number].to(levels.device)[self.places(levels, number)]
            for band, values in zip(palette.bands, matched.unbind(-1)):
                bands[band] = _with_slope_of(bands[band], values)
            levels = self._cleared(torch.stack(bands, dim=1))
        return levels

    def clip(self, output: Tensor) -> Tensor:
        output = output.clamp(0, 1)
        return torch.minimum(output, output[:, -1:]) if self.alpha else output

    def places(self, samples: Tensor, number: int = 0) -> Tensor:
        """Return each pixel's nearest place ``(n, h, w)`` among the values of the palette with this ``number``."""
        columns = zip(self.palettes[number].bands, self._levels[number].to(samples.device).unbind(1))
        return functools.reduce(torch.add, ((samples[:, b, ..., None] - own).abs() for b, own in columns)).argmin(-1)

    def to_pixels(self, samples: Tensor) -> np.ndarray:
        """Convert samples to ``(n, h, w, bands)`` in the data's own type and units."""
        black, white = np.transpose(self.band_ranges) if self.band_ranges else self.value_range
        values = black + (white - black) * samples.detach().movedim(1, -1).cpu().numpy()
        values = (values if self.dtype.startswith("float") else values.round()).astype(self.dtype)
        for number, palette in enumerate(self.palettes):  # so that no rounding leaves one of them
            places = torch.cat([self.places(part, number) for part in samples.cpu().split(8)])
            values[..., palette.bands] = np.array(palette.values, self.dtype)[places]
        return values

    def to_array(self, samples: Tensor) -> np.ndarray:
        values = self.to_pixels(samples)
        return np.moveaxis(values, 3, 1) if self.channels_first else values.reshape(-1, *self.row_shape)

    def describe(self) -> str:
        size, colours = f"{self.shape[2]}x{self.shape[1]}", self.bands - self.alpha
        if self.categories:
            return f"{len(self.categories.values)}-valued masks of {size}"
        kind = "grey" if colours == 1 else "colour" if colours == 3 else f"{colours}-band"
        few = self.palettes[-1] if self.palettes and len(self.palettes[-1].bands) == self.bands else None
        palette = f" with a palette of {len(few.values)}" if few else ""
        return f"{'transparent ' * self.alpha}{kind} images of {size}{palette}"

    def units(self) -> str:
        ranges = f"each band's own range, {self.band_ranges}" if self.band_ranges else str(self.value_range)
        return f"from 0 to 1, which in the data's units is {ranges}"

    def suits(self, samples: Samples) -> bool:
        form = ("row_shape", "dtype", "value_range", "channels_first", "alpha")
        found = self.of_form(samples)
        return all(getattr(self, name) == getattr(found, name) for name in form)

    def enlarged(self, factor: int) -> Self:
        """Return the codec of images that are ``factor`` times as high and as wide."""
        sides = [side * factor for side in self.shape[1:]]
        return replace(self, shape=[self.shape[0], *sides], row_shape=[*sides, *self.row_shape[2:]])

    def matched_to(self, draw: Callable[[int], Tensor], rough: bool) -> Self:
        if not self.moments:
            return self
        mean, *covariance = torch.tensor(self.moments, dtype=torch.float64)
        own = Moments.of([self.clip(draw(max(64, self._measured // (16 if rough else 1))).nan_to_num())])
        return replace(self, mixing=own.map_to(Moments(mean, torch.stack(covariance))).tolist())

    def prepare(self) -> None:
        _ = self._levels, self._mixing

    def as_header(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value or name == "channels_first"}

    @classmethod
    def from_header(cls, stored: dict[str, Any]) -> Self:
        return replace(cls(**stored), palettes=[Palette(**each) for each in stored.get("palettes", [])])

    def check(self, classes: list[str]) -> None:
        super().check(classes)
        require(len(self.shape) == 3 and len(self.value_range) == 2 and self.bands > self.alpha, CONTRADICTION)
        require_array_form(self.row_shape, self.dtype, self.bands * math.prod(self.shape[1:]))
        require_finite(value_range=self.value_range, band_ranges=[end for each in self.band_ranges for end in each])
        require(np.shape(self.band_ranges) in ((0,), (self.bands, 2)), CONTRADICTION)
        require(all(black < white for black, white in self.band_ranges), CONTRADICTION)
        require(self.stored_as in ("", "png", "tiff", "pages") and isinstance(self.background, str), CONTRADICTION)
        require(sum(len(each.bands) for each in self.palettes) <= self.bands + 1, CONTRADICTION)
        require(len(bytes(list(self.colour_table))) in range(0, 769, 3), CONTRADICTION)
        for rows in (self.moments, self.mixing):
            require(
                np.shape(rows) in ((0,), (self.bands + 1, self.bands)) and not (rows and self.palettes), CONTRADICTION
            )
            require_finite(moments=[value for row in rows for value in row])
        for each in self.palettes:
            require_finite(palettes=[value for row in each.values for value in row])
            require(0 < len(each.values) <= MOST_COLOURS and np.shape(each.values)[1] == len(each.bands), CONTRADICTION)
            require(
                each.bands and all(type(band) is int and 0 <= band < self.bands for band in each.bands), CONTRADICTION
            )
            require(not each.one_hot or (len(self.palettes), len(each.values)) == (1, self.shape[0]), CONTRADICTION)

    @property
    def _measured(self) -> int:
        """How many pictures their moments are taken from."""
        return min(4096, max(64, _MEASURED_NUMBERS // math.prod(self.shape)))

    @functools.cached_property
    def _mixing(self) -> Tensor:
        return torch.tensor(self.mixing, dtype=torch.float32, device="cpu")

    @functools.cached_property
    def _levels(self) -> list[Tensor]:
        """The values of each palette, in a sample's units."""
        ends = self.ends
        levels = ((each.values - ends[each.bands, 0]) / np.ptp(ends[each.bands], axis=1) for each in self.palettes)
        return [torch.from_numpy(each.clip(0, 1)).float() for each in levels]

    def _in_network_units(self, samples: Tensor) -> Tensor:
        if self.categories:
            return torch.nn.functional.one_hot(self.places(samples), self.shape[0]).float().permute(0, 3, 1, 2)
        return torch.cat([samples[:, :-1] * samples[:, -1:], samples[:, -1:]], dim=1) if self.alpha else samples

    def _cleared(self, samples: Tensor) -> Tensor:
        return samples * (samples[:, -1:] > 0) if self.alpha else samples


def _with_slope_of(smooth: Tensor, exact: Tensor) -> Tensor:
    """Return the values of ``exact``, with the gradient of ``smooth``."""
    return exact + (smooth - smooth.detach())


def stream(samples: Samples, rows: np.ndarray, size: int = 128) -> Iterator[Tensor]:
    """Yield some rows of a set of images in network units, ``size`` at a time, before the set has a `Dataset`."""
    codec, values = ImageCodec.of_form(samples), np.asarray(samples.values)
    return (codec.encode(values[rows[start : start + size]]) for start in range(0, len(rows), size))
