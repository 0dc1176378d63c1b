import os
import zlib

import numpy as np
from PIL import Image

from mmdgen.data import ImageDataModule


def save(path, image=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(zlib.crc32(os.fsencode(path.name))).integers(256, size=(16, 16, 3), dtype=np.uint8)
    (image or Image.fromarray(noise)).save(path, **options)
    return path


def read(folder, **options):
    return ImageDataModule(folder, **options).prepared().samples
