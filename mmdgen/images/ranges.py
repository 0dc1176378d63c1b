"""Which values of a set of images are black and white."""

import numpy as np

from mmdgen.errors import InputError
from mmdgen.samples import chunks

USUAL_RANGES = [(0.0, 1.0), (-1.0, 1.0), (0.0, 255.0)]

_DIMMEST = 1 / 16  # of a usual range. A band that spans less is not on that scale
_NO_DATA = (-999, -9999, -99999, -32767, -32768, -(2**31))
_RARE = 0.01  # of the pictures: so few may have a hot pixel, or a mark for missing data


def value_range(images: np.ndarray) -> tuple[float, float]:
    """Return black and white for all bands together: one of the `USUAL_RANGES`, or else the data's own extremes."""
    if images.dtype == np.uint8:
        return 0.0, 255.0
    low, high = float(images.min()), float(images.max())
    if images.dtype.kind != "f":  # masks, bytes in a wider type, or a scanner's own range
        return (0.0, 1.0 if high <= 1 else 255.0) if low >= 0 and high <= 255 else (low, high)
    for black, white in USUAL_RANGES:
        slack = 1e-3 * (white - black)
        too_dark = white > 1 and high < white * _DIMMEST
        if black - slack <= low and high <= white + slack and not too_dark:
            return black, white
    return low, high


def band_ranges(images: np.ndarray, joint: tuple[float, float], alpha: bool) -> list[list[float]]:
    """Return black and white for each band of images ``(n, h, w, c)``, or nothing if the ``joint`` range suits all."""
    is_viewable = images.shape[3] - alpha in (1, 3)
    if is_viewable and images.dtype == np.uint8:
        return []
    extremes = [(part.min(1).min(1), part.max(1).max(1)) for _, part in chunks(images)]
    lows, highs = (np.concatenate(side).astype(float) for side in zip(*extremes))
    low, high = np.quantile(lows, _RARE, 0, method="lower"), np.quantile(highs, 1 - _RARE, 0, method="higher")
    is_stretched = (high > low) & (highs.max(0) - lows.min(0) > 2 * (high - low))
    low, high = np.where(is_stretched, low, lows.min(0)), np.where(is_stretched, high, highs.max(0))
    if alpha:
        low[-1] = 0
    least_share = _DIMMEST if joint in USUAL_RANGES else 0.5
    if (
        is_viewable
        and (high - low >= least_share * (joint[1] - joint[0])).all()
        and (not alpha or high[-1] == joint[1])
    ):
        return []
    return np.stack([low, np.where(high > low, high, low + np.maximum(1, abs(low)))], axis=1).tolist()


def refuse_missing_data(images: np.ndarray, blacks: np.ndarray) -> None:
    """Raise an `InputError` if the black of a band is a usual mark for missing data, far below its other values."""
    for band in np.flatnonzero(np.isin(blacks, _NO_DATA) | (blacks < -1e30)):
        parts = (part[..., band].astype(float) for _, part in chunks(images))
        if min(part.min(initial=np.inf, where=part > blacks[band]) for part in parts) > blacks[band] / 2:
            raise InputError(
                f"many pictures hold {blacks[band]:g}, far below all other values, which usually stands for missing "
                "data. Fill in those pixels, or leave out those pictures."
            )
