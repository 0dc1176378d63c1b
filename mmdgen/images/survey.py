"""Deciding from a few of a folder's files how all of them are to be decoded."""

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mmdgen.errors import InputError
from mmdgen.images import decoding
from mmdgen.images.decoding import Decoding, Header, Opener
from mmdgen.images.fitting import MAX_OWN_SIZE, MIN_SIZE, ImageFit
from mmdgen.images.framing import Frame, Size
from mmdgen.images.palettes import MOST_COLOURS, find_palettes
from mmdgen.images.stacks import Layout, opaque

_HEADERS, _PICTURES = 101, 32  # how many files are looked at
_NEARLY_ALL, _ENOUGH_TRANSPARENT = 0.9, 0.1  # shares of those
_SURELY_A_SPRITE = 32  # pixels a side. Larger opaque pictures with many colours may be small photographs
_COMPARED_PIXELS = 2**14  # of each picture, when looking for a palette


class Survey:
    """What some files, which are drawn at random but always the same, show of a set."""

    def __init__(self, names: list[str], opener: Callable[[str], Opener]) -> None:
        order = np.random.default_rng(0).permutation(len(names))  # every so many could fall in step with the names
        self.names, self.opener = [names[i] for i in order], opener

    def decoding(self, fit: ImageFit) -> Decoding:
        """Return how to decode the files, to suit ``fit`` and keep all that they hold."""
        layout, usual = self._layout, self._usual_size(0.5)
        if fit.alpha is None and fit.model and fit.model.bands == 4 and not fit.model.alpha:
            fit = replace(fit, alpha=False)  # the model has learned a fourth band
        has_alpha = self._is_transparent if fit.alpha is None else fit.alpha
        is_flattened = bool(fit.background) or (fit.model is not None and not fit.model.alpha)
        if layout and fit.alpha and layout.bands in (1, 3) and not fit.model:
            raise InputError(f"alpha is true, but the files have {layout}, none of which can be opacity.")
        if layout and layout.alpha and fit.alpha is None and not has_alpha:  # it is opaque throughout
            layout = layout._replace(bands=layout.bands - 1, alpha=False)
        elif layout and layout.alpha and has_alpha and is_flattened and layout.bands in (2, 4):
            layout = None
        elif layout:
            layout = layout._replace(alpha=has_alpha)
        elif fit.alpha is False and self._is_transparent and (fit.model is None or fit.model.bands == 4):
            layout = Layout(4, "uint8", False, "tiff")
        palettes = self._palettes if fit.wants_palettes else []
        if canvas := self._canvas(has_alpha or bool(self._palettes)):
            frame = Frame(fit.size or canvas, "pad", tuple(palettes))
        else:
            frame = Frame(fit.size_for(usual), "contain" if has_alpha else "crop", tuple(palettes))
        keeps_alpha = fit.model.alpha if fit.model else has_alpha and not is_flattened
        return Decoding(frame, None if keeps_alpha else fit.colour, layout)

    @property
    def colour_table(self) -> list[int]:
        """The colours of the files, if they are all indexed pictures with the same ones."""
        tables = {header.colour_table for header in self._headers.values()}
        return list(tables.pop()) if len(tables) == 1 else []

    @functools.cached_property
    def _headers(self) -> dict[str, Header]:
        headers = {name: decoding.read_header(self.opener(name)) for name in self.names[:_HEADERS]}
        return {name: header for name, header in headers.items() if header}

    def _usual_size(self, share: float) -> Size | None:
        """Return the size that over some ``share`` of the pictures have, if there is one."""
        sizes = Counter(header.size for header in self._headers.values())
        return next((size for size, count in sizes.items() if count > share * sizes.total()), None)

    @functools.cached_property
    def _layout(self) -> Layout | None:
        """The layout of the files, unless they are ordinary pictures or are mixed with many of those."""
        layouts = Counter(header.layout for header in self._headers.values() if header.layout)
        ordinary = len(self._headers) - layouts.total()
        if all(each.bands - each.alpha in (1, 3) and each.stored_as != "pages" for each in layouts):
            counts = Counter(each.dtype for each in layouts.elements())
            usual = [each for each in layouts if counts[each.dtype] > _NEARLY_ALL * len(self._headers)]
            return max(usual, key=lambda each: (each.bands - each.alpha, each.alpha), default=None)  # it holds the rest
        commonest, count = layouts.most_common(1)[0]
        return commonest if count >= ordinary else None

    @functools.cached_property
    def _is_transparent(self) -> bool:
        headers = list(self._headers.items())[:_PICTURES]
        pictures = (decoding.own_pixels(self.opener(name)) for name, header in headers if header.may_be_transparent)
        count = sum(each is not None and (each[..., -1] < 0.98 * opaque(each.dtype)).mean() > 0.01 for each in pictures)
        return bool(count > max(1, _ENOUGH_TRANSPARENT * len(headers)))  # not for a stray logo among photographs

    @functools.cached_property
    def _palettes(self) -> list[int]:
        """The bands that take only a few values."""
        strips: list[np.ndarray] = []
        for name, header in list(self._headers.items())[:_PICTURES]:
            is_telling = not header.is_lossy and bool(header.layout) == bool(self._layout)
            pixels = decoding.own_pixels(self.opener(name)) if is_telling else None
            if pixels is None or (strips and pixels.shape[2] != strips[0].shape[2]):
                continue
            places = np.linspace(0, pixels[..., 0].size - 1, _COMPARED_PIXELS).astype(int)
            strips.append(pixels.reshape(1, -1, pixels.shape[2])[:, places])
            if not self._layout and len(np.unique(strips[-1].view(np.uint32))) > MOST_COLOURS:
                return []
        if 2 * len(strips) <= min(len(self._headers), _PICTURES):
            return []
        pictures = np.stack(strips)
        if self._layout:
            return sorted({band for each in find_palettes(pictures, self._layout.alpha) for band in each.bands})
        is_grey = (pictures[..., :3] == pictures[..., :1]).all()
        pictures = pictures if self._is_transparent else pictures[..., : 1 if is_grey else 3]
        found = find_palettes(pictures, self._is_transparent)
        return [0, 1, 2, 3] if found and len(found[-1].bands) == pictures.shape[3] else []

    def _canvas(self, is_drawn: bool) -> Size | None:
        """Return the size that holds every picture, if they are small sprites of several sizes."""
        largest, sizes = MAX_OWN_SIZE if is_drawn else _SURELY_A_SPRITE, [h.size for h in self._headers.values()]
        if sum(max(size) <= largest for size in sizes) <= _NEARLY_ALL * len(sizes):
            return None
        if not is_drawn and (usual := self._usual_size(_NEARLY_ALL)) and min(usual) >= MIN_SIZE:
            return None
        every = {size for size in self._all_sizes if max(size) <= MAX_OWN_SIZE}
        height, width = (max(MIN_SIZE, *sides) for sides in zip(*every))
        return None if every == {(height, width)} else (height, width)

    @functools.cached_property
    def _all_sizes(self) -> set[Size]:
        return {header.size for name in self.names if (header := decoding.read_header(self.opener(name)))}
