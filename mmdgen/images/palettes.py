"""Masks and pixel art: finding the few values that some bands take, so that samples take no others."""

from dataclasses import dataclass, replace

import numpy as np

from mmdgen.samples import chunks, row_keys

MOST_LEVELS, MOST_COLOURS, MOST_CATEGORIES = 64, 256, 32
_FLAT, _PATCHY = 0.75, 0.4  # shares of neighbouring pixels that are equal
_SHADED = 0.7  # of the others, the share that differ by one level
_FIRST_PICTURES = 16  # which are enough to rule out a photograph


@dataclass(frozen=True)
class Palette:
    """The values that some bands take together.

    Args:
        bands: Their numbers, counted from 0.
        values: A row for each value that occurs, in the data's units.
        one_hot: Whether the values are categories. The generator then has a channel for each, so that no third value
            appears along the border between two others.
    """

    bands: list[int]
    values: list[list[float]]
    one_hot: bool = False


def find_palettes(pictures: np.ndarray, alpha: bool, are_masks: bool = False) -> list[Palette]:
    """Return the palettes of pictures ``(n, h, w, c)``, in the order in which a pixel is to be matched with them.

    That is one for all bands if they have few colours, or else one for each band that has few levels. Transparent
    pictures have colours only if every pixel is clear or opaque. Few values are categories if the user says that
    the pictures ``are_masks``, or if they look so.
    """
    count = pictures.shape[3]
    single = [Palette([band], found) for band in range(count) if (found := _values(pictures, [band], MOST_LEVELS))]
    if alpha and not (single := [each for each in single if each.bands == [count - 1] and len(each.values) <= 2]):
        return []
    bands = list(range(count))
    found = _values(pictures, bands, MOST_COLOURS) if count > 1 else single[0].values if single else []
    if not found:
        return single
    joint = Palette(bands, found)
    if alpha:
        return [*single, joint]
    are_masks = are_masks or _look_like_masks(pictures[:: max(1, len(pictures) // 64)])
    return [replace(joint, one_hot=are_masks and 2 < len(found) <= MOST_CATEGORIES)]


def _look_like_masks(pictures: np.ndarray) -> bool:
    """Masks are made of regions. Shades can be too, but they mostly change to the next lighter or darker one."""
    ranks = np.unique(pictures.astype(float) @ np.pi ** np.arange(pictures.shape[3]), return_inverse=True)[1]
    steps = np.abs(np.diff(ranks.reshape(pictures.shape[:3]), axis=2))
    equal, to_the_next = (steps == 0).mean(), (steps == 1).sum() / max(1, np.count_nonzero(steps))
    return bool(equal >= _FLAT or (equal >= _PATCHY and to_the_next < _SHADED))


def has_only(pictures: np.ndarray, palette: Palette) -> bool:
    """Return whether pictures ``(n, h, w, c)`` take no value that is not in a palette of all their bands."""
    known = row_keys(np.array(palette.values))
    return all(np.isin(row_keys(part.reshape(-1, part.shape[3])), known).all() for _, part in chunks(pictures))


def _values(pictures: np.ndarray, bands: list[int], most: int) -> list[list[float]]:
    """Return the values of some bands, if there are at most so many and most of them recur. Otherwise, return none."""
    values, seen_in = dict[int, list[float]](), dict[int, int]()
    for part in (pictures[:1], pictures[1:_FIRST_PICTURES], pictures[_FIRST_PICTURES:]):
        for _, chunk in chunks(part, 2**20) if len(part) else ():
            pixels = chunk[..., bands].reshape(len(chunk), -1, len(bands))
            starts = np.pad((pixels[:, 1:] != pixels[:, :-1]).any(2), [(0, 0), (1, 0)], constant_values=True)
            owners, pixels = starts.nonzero()[0], pixels[starts]  # the first pixel of each run stands for it
            keys, first, places = np.unique(row_keys(pixels), return_index=True, return_inverse=True)
            if len(values.keys() | set(keys[: most + 1].tolist())) > most:
                return []
            counts = np.bincount(np.unique(owners * len(keys) + places) % len(keys))
            for key, value, count in zip(keys.tolist(), pixels[first].astype(float).tolist(), counts.tolist()):
                values[key], seen_in[key] = value, seen_in.get(key, 0) + count
    recurs = 2 * sum(count > 1 for count in seen_in.values()) > len(values)
    return sorted(values.values()) if recurs else []
