"""Bringing one picture to the size that is trained at."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image, ImageOps

Size = tuple[int, int]  # height and width


@dataclass(frozen=True)
class Frame:
    """The size that pictures are brought to, and how.

    Args:
        method: ``crop`` scales a picture to cover the frame, and keeps its centre. ``contain`` scales it to fit inside,
            and ``pad`` does so only if it is too large. Both fill the rest with the commonest value of its border.
        exact_bands: Those that take the nearest pixel's value, since a blend of two would be one that never occurs.
    """

    size: Size
    method: Literal["crop", "contain", "pad"] = "crop"
    exact_bands: tuple[int, ...] = ()

    def scale(self, own: Size) -> float:
        """Return the factor by which a picture of some size is enlarged."""
        factors = self.size[0] / own[0], self.size[1] / own[1]
        return max(factors) if self.method == "crop" else min(*factors, 1 if self.method == "pad" else np.inf)

    def resized(self, image: Image.Image, is_exact: bool) -> Image.Image:
        """Scale a picture, and crop it if that is the method."""
        if image.size == self.size[::-1]:
            return image
        blend = Image.Resampling.NEAREST if is_exact else Image.Resampling.LANCZOS
        if self.method == "crop":
            return ImageOps.fit(image, self.size[::-1], blend)
        scale = self.scale((image.height, image.width))
        return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))), blend)

    def padded(self, pixels: np.ndarray, fill: tuple[float, ...] | None = None) -> np.ndarray:
        """Centre resized pixels ``(h, w, c)`` in the frame, on ``fill`` if that is given."""
        if pixels.shape[:2] == self.size:
            return pixels
        border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
        values, counts = np.unique(border, axis=0, return_counts=True)
        framed = np.full((*self.size, pixels.shape[2]), values[counts.argmax()] if fill is None else fill, pixels.dtype)
        top, left = ((whole - own) // 2 for whole, own in zip(self.size, pixels.shape))
        framed[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return framed

    def of_levels(self, levels: np.ndarray, fill: tuple[float, ...] | None = None) -> np.ndarray:
        """Frame a picture of floats ``(h, w, c)``, band by band."""
        planes = (Image.fromarray(np.ascontiguousarray(plane, np.float32)) for plane in np.moveaxis(levels, 2, 0))
        resized = [np.asarray(self.resized(plane, band in self.exact_bands)) for band, plane in enumerate(planes)]
        return self.padded(np.stack(resized, axis=2), fill)

    def of_bands(self, values: np.ndarray, alpha: bool) -> np.ndarray:
        """Frame a picture ``(h, w, c)`` of any type, and keep that type and each band's range."""
        if values.shape[:2] == self.size:
            return cleared(values) if alpha else values
        if not alpha:
            framed = self.of_levels(values).clip(values.min((0, 1)), values.max((0, 1)))
        else:  # what is hidden must not bleed into what is seen
            opacity = values[..., -1:].astype(np.float32)
            framed = self.of_levels(np.concatenate([values[..., :-1] * opacity, opacity], 2), (0,) * values.shape[2])
            framed[..., :-1] /= framed[..., -1:].clip(1e-12)
            framed = framed.clip(values.min((0, 1)).clip(None, 0), values.max((0, 1)))
        framed = (framed if values.dtype.kind == "f" else framed.round()).astype(values.dtype)
        return cleared(framed) if alpha else framed


def cleared(pixels: np.ndarray) -> np.ndarray:
    """Return pixels whose last band is alpha, with all bands 0 wherever that is."""
    return pixels * (pixels[..., -1:] > 0)
