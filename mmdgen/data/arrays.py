"""Reading and checking arrays of points or images."""

from pathlib import Path

import numpy as np
from PIL import Image

from mmdgen.data.decoding import fit_picture
from mmdgen.data.samples import chunks
from mmdgen.errors import InputError


def read_npy(path: Path) -> np.ndarray:
    """Map a ``.npy`` file into memory. Nothing is ever unpickled."""
    if not path.is_file():
        raise InputError(f"there is no file '{path}'.")
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        if "Python objects" in str(error):
            raise InputError(
                f"'{path}' is an object array: from row 0 on it holds pickled Python objects, which are never "
                "loaded. Save rows of equal length as numbers, with np.save(path, np.array(rows, dtype=float))."
            ) from None
        raise InputError(f"'{path}' is not a whole .npy file ({error}). Write it with np.save.") from None


def check_values(values: np.ndarray, source: str) -> None:
    """Raise an `InputError` unless ``values`` are at least two finite points or images."""
    if values.dtype.kind not in "fiub":
        raise InputError(f"{source} holds {values.dtype} values from row 0 on. Give an array of real numbers.")
    if not 1 <= values.ndim <= 4 or 0 in values.shape[1:]:
        raise InputError(
            f"{source} has shape {values.shape}. Points are (n,) or (n, d); images are (n, h, w) or (n, h, w, c)."
        )
    if values.ndim == 4 and values.shape[3] not in (1, 3, 4):
        raise InputError(
            f"{source} has shape {values.shape}, but images are (n, h, w, c) with 1, 3 or 4 channels last. "
            "If the channels come first, save array.transpose(0, 2, 3, 1)."
        )
    if len(values) < 2:
        raise InputError(f"{source} has {len(values)} row(s), and a distribution needs at least 2.")
    images = values.ndim > 2
    if images and values.dtype.kind != "f" and values.dtype != np.uint8:
        raise InputError(f"{source} holds {values.dtype} images. Save them as uint8, or as floats in [0, 1].")
    if images and min(values.shape[1:3]) < 8:
        raise InputError(
            f"{source} has shape {values.shape}, which is read as images, but those need 8 pixels a side. "
            "To treat each row as a point, save array.reshape(len(array), -1)."
        )
    if values.dtype.kind == "f":
        for start, chunk in chunks(values):
            rows = chunk.reshape(len(chunk), -1)
            if (bad := ~np.isfinite(rows).all(1)).any():
                raise InputError(f"{source} has NaN or infinity, first in row {start + bad.argmax()}. Drop such rows.")
            if images and (bad := ((rows < -1e-3) | (rows > 1 + 1e-3)).any(1)).any():
                raise InputError(
                    f"{source} holds float images, which must lie in [0, 1], but row {start + bad.argmax()} spans "
                    f"{rows[bad.argmax()].min():g} to {rows[bad.argmax()].max():g}. Rescale them, or save uint8."
                )


def fit_images(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Images at ``size`` (height, width) and without transparency. Unchanged if they already are."""
    if values.shape[1:3] == size and values.shape[3:] != (4,):
        return values
    colour = values.shape[3:] in ((3,), (4,))
    out = np.empty((len(values), *size, 3 if colour else 1), np.uint8)
    for i, image in enumerate(values):
        pixels = image if image.dtype == np.uint8 else (image * 255).round().astype(np.uint8)
        picture = Image.fromarray(pixels if colour else pixels.reshape(image.shape[:2]))
        out[i] = fit_picture(picture, size)[..., : out.shape[3]]
    return out
